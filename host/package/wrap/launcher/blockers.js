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

  dgram: () => ({
    createSocket() {
      throw blocked("UDP", "the server tried to open a datagram socket");
    },
  }),

  http2: () =>
    extend(runtime("http2"), {
      connect(authority) {
        throw blocked("HTTP/2 client", `the server tried to connect to ${authority}`);
      },
    }),
};

/** Not a certain blocker: most servers that listen can be told to use stdio. */
export function listening() {
  return coded("ENOSYS", "A wrapped server cannot listen on a port. Give it its option for stdio, after `--`");
}
