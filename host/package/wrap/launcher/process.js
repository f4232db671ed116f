// The runtime's `process` has no standard input, cannot exit, and lets a fatal error pass.

import { atomics } from "./atomics.js";
import { MessageChannel, MessagePort } from "./ports.js";
import { runtime } from "./runtime.js";
import { input, output } from "./stdio.js";
import { EXITED } from "./threads.js";
import { replaceTicks } from "./ticks.js";
import { report, watched } from "./variables.js";

/** Servers check this before they use `node:sqlite`, Zstandard or `require` of an ES module. */
const NODE_VERSION = "22.20.0";

/** Reports an error that nothing caught, and ends the server as Node would. */
export function fail(error) {
  if (error === EXITED) return;
  if (process.listenerCount("uncaughtException") > 0) return void process.emit("uncaughtException", error);
  console.error(error);
  process.exit(1);
}

export function adapt(host, entry) {
  const process = runtime("process");
  replaceTicks(host, fail);
  let hasInputEnded = false;
  function ended() {
    hasInputEnded = true;
    // `vivarium wrap` sets this variable, to hear what even a server that started has looked for.
    if (process.env.VIVARIUM_TRIAL) report();
  }
  process.stdin = input(host, ended, fail);
  process.stdout = output(host.write_output, 1);
  process.stderr = output(host.write_log, 2);
  process.argv = [process.execPath, entry, ...process.argv.slice(1)];
  // Libraries refuse a platform that they do not know.
  process.platform = "linux";
  process.versions.node = NODE_VERSION;
  process.version = `v${NODE_VERSION}`;
  process.exit = (code = process.exitCode ?? 0) => {
    process.exit = () => {
      if (!hasInputEnded) report();
      host.exit(Number(code));
    };
    try {
      process.emit("exit", code);
    } catch (error) {
      console.error(error);
    }
    process.exit();
  };
  process.env = watched(process.env);
  Object.assign(globalThis, { Atomics: atomics(host), MessageChannel, MessagePort });
  // The runtime calls this for an exception or a rejection that nothing handles.
  globalThis.__wasm_rquickjs_child_uncaught = fail;
}
