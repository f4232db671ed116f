// What no server can do in the sandbox. Each attempt is named in the log, since the server may swallow the error.

import { coded, extend, runtime } from "./runtime.js";

const told = new Set();

/** `vivarium wrap` looks for these first words in the log of its trial run. */
export function blocked(kind, detail) {
  const message = `The sandbox has no ${kind}: ${detail}`;
  if (!told.has(message) && told.size < 100) console.error(message);
  told.add(message);
  return coded("ENOSYS", message);
}

const subprocess = (command) => blocked("subprocesses", `the server tried to run ${command}`);

function rawSocket(target, host) {
  const {
    path,
    port,
    host: named,
  } = typeof target === "object" ? (target?.[0] ?? target ?? {}) : { port: target, host };
  return blocked(
    "raw sockets",
    `the server tried to connect to ${path ?? `${typeof named === "string" ? named : "localhost"}:${port}`}`,
  );
}

/** Fails as a program that cannot be started does: later, by an event. */
function spawn(command) {
  const { PassThrough } = runtime("stream");
  const [stdin, stdout, stderr] = [0, 1, 2].map(() => new PassThrough());
  const child = new (runtime("events").EventEmitter)();
  const error = subprocess(command);
  process.nextTick(() => {
    child.emit("error", error);
    for (const stream of [stdout, stderr]) stream.end();
    child.emit("close", -1, null);
  });
  return Object.assign(child, { stdin, stdout, stderr, kill: () => false, ref() {}, unref() {} });
}

function exec(command, ...rest) {
  const callback = rest.findLast((argument) => typeof argument === "function");
  return spawn(command).on("error", (error) => callback?.(error, "", ""));
}

function execSync(command) {
  throw subprocess(command);
}

function connect(...target) {
  return new (runtime("net").Socket)().connect(...target);
}

export const blockers = {
  child_process: () => ({
    spawn,
    fork: spawn,
    exec,
    execFile: exec,
    execSync,
    execFileSync: execSync,
    spawnSync: (command) => ({ error: subprocess(command), status: null, signal: null, stdout: "", stderr: "" }),
    ChildProcess: class ChildProcess extends runtime("events").EventEmitter {},
  }),

  net() {
    const net = runtime("net");
    net.Socket.prototype.connect = function (...target) {
      process.nextTick((error) => this.destroy(error), rawSocket(...target));
      return this;
    };
    net.Server.prototype.listen = function () {
      process.nextTick((error) => this.emit("error", error), listening());
      return this;
    };
    return extend(net, { connect, createConnection: connect });
  },

  tls() {
    blockers.net();
    return extend(runtime("tls"), { connect, createSecureContext: () => ({}) });
  },

  dgram: () => ({
    createSocket() {
      throw blocked("raw sockets", "the server tried to use UDP");
    },
  }),

  http2: () =>
    extend(runtime("http2"), {
      connect(authority) {
        throw blocked("raw sockets", `the server tried to speak HTTP/2 to ${authority}`);
      },
    }),
};

/** Not a certain blocker: most servers that listen can be told to use stdio. */
export function listening() {
  return coded("ENOSYS", "A wrapped server cannot listen on a port. Give it its option for stdio, after `--`");
}
