// `worker_threads`. A worker has its own modules, timers and `process`, and shares the server's thread and globals.

import { waitingAsync } from "./atomics.js";
import { Loader } from "./loader.js";
import { MessageChannel, MessagePort, clone } from "./ports.js";
import { extend, runtime } from "./runtime.js";
import { EXITED, Thread } from "./threads.js";

const SHARE_ENV = Symbol.for("nodejs.worker_threads.SHARE_ENV");
/** A worker that has loaded one of these may be waiting for I/O that its thread cannot see. */
const DOES_IO = /^(https?|net|tls|undici)$/;

const environmentData = new Map();
let lastThreadId = 0;

/** `own` is what differs inside a worker. */
export function workerThreads(platform, own = {}) {
  class Worker extends runtime("events").EventEmitter {
    threadId = (lastThreadId += 1);
    stdin = null;
    #channel = new MessageChannel();
    #thread = new Thread({ failed: (error) => this.#fail(error), idle: () => this.#idle() });
    #process;
    #doesIo = false;
    #exitCode;

    constructor(script, options = {}) {
      super();
      const { PassThrough } = runtime("stream");
      [this.stdout, this.stderr] = [new PassThrough(), new PassThrough()];
      const { port1, port2 } = this.#channel;
      const soon = (task) => this.#thread.soon(task);
      for (const port of [port2, ...(options.transferList ?? [])]) {
        if (port instanceof MessagePort) MessagePort.move(port, soon);
      }
      port1.on("message", (message) => this.emit("message", message));
      const file = options.eval ? `${process.cwd()}/[worker eval]` : locate(script);
      this.#process = this.#ownProcess(file, options);
      const loader = this.#loader(clone(options.workerData));
      soon(() => {
        this.emit("online");
        const running = options.eval ? Promise.resolve(loader.run(script, file)) : loader.import(file, file);
        this.#thread.hold(running).catch((error) => error === EXITED || this.#fail(error));
      });
    }

    #loader(workerData) {
      const thread = this.#thread;
      const timers = thread.globals;
      const waitAsync = (...given) => {
        const waited = waitingAsync(timers)(...given);
        return waited.async ? { async: true, value: thread.hold(waited.value) } : waited;
      };
      const globals = {
        ...timers,
        process: this.#process,
        Atomics: extend(Atomics, { waitAsync }),
        fetch: (input, options) => thread.hold(fetch(input, options)),
      };
      const inside = { isMainThread: false, parentPort: this.#channel.port2, threadId: this.threadId, workerData };
      const builtin = (name) => {
        this.#doesIo ||= DOES_IO.test(name);
        return platform.builtin(name);
      };
      const sleep = (delay, value) => new Promise((resolve) => timers.setTimeout(resolve, delay, value));
      return new Loader(extend(platform, { builtin }), globals, {
        process: this.#process,
        timers: extend(runtime("timers"), timers),
        "timers/promises": extend(runtime("timers/promises"), { setTimeout: sleep }),
        worker_threads: workerThreads(platform, inside),
      });
    }

    /** The server's `process`, with listeners, arguments and an end of its own. */
    #ownProcess(file, options) {
      const { argv = [], env = process.env, stdout, stderr } = options;
      const members = {
        argv: [process.execPath, file, ...argv.map(String)],
        env: env === SHARE_ENV ? process.env : { ...env },
        stdout: stdout ? this.stdout : process.stdout,
        stderr: stderr ? this.stderr : process.stderr,
        exitCode: undefined,
        nextTick: (task, ...given) => process.nextTick(() => this.#thread.run(() => task(...given))),
        exit: (code) => {
          this.#exit(code ?? this.#process.exitCode ?? 0);
          throw EXITED;
        },
      };
      const listeners = new (runtime("events").EventEmitter)();
      return Object.create(process, Object.getOwnPropertyDescriptors({ ...listeners, ...members }));
    }

    #fail(error) {
      if (this.#process.listenerCount("uncaughtException") > 0) {
        try {
          return void this.#process.emit("uncaughtException", error);
        } catch (thrown) {
          if (thrown === EXITED) return;
        }
      }
      this.#exit(1, [error]);
    }

    #idle() {
      if (!this.#doesIo && !MessagePort.isListening(this.#channel.port2)) this.#exit(this.#process.exitCode ?? 0);
    }

    #exit(code, errors = []) {
      if (this.#exitCode !== undefined) return;
      this.#exitCode = code;
      this.#thread.run(() => this.#process.emit("exit", code));
      this.#end(errors);
    }

    #end(errors) {
      this.#thread.end();
      this.#channel.port2.close();
      setImmediate(() => {
        MessagePort.flush(this.#channel.port1);
        for (const stream of [this.stdout, this.stderr]) stream.end();
        for (const error of errors) this.emit("error", error);
        this.emit("exit", this.#exitCode);
      });
    }

    postMessage(value, transfers) {
      this.#channel.port1.postMessage(value, transfers);
    }

    async terminate() {
      if (this.#exitCode !== undefined) return undefined;
      this.#exitCode = 1;
      this.#end([]);
      return new Promise((resolve) => this.once("exit", resolve));
    }

    ref() {
      this.#thread.setReferenced(true);
    }

    unref() {
      this.#thread.setReferenced(false);
    }
  }

  return extend(runtime("worker_threads"), {
    Worker,
    MessageChannel,
    MessagePort,
    SHARE_ENV,
    receiveMessageOnPort: MessagePort.receive,
    getEnvironmentData: (key) => environmentData.get(key),
    setEnvironmentData: (key, value) => void environmentData.set(key, value),
    ...own,
  });
}

function locate(script) {
  return /^file:/.test(script) ? runtime("url").fileURLToPath(script) : runtime("path").resolve(String(script));
}
