// `process.nextTick`. The runtime's sets a timer in the host for every batch, and forgets an AsyncLocalStorage's store.

import { runtime } from "./runtime.js";

export function replaceTicks(host, fail) {
  const { _captureContext: capture, _restoreContext: restore } = runtime("async_hooks");
  let queue = [];
  let isAwaited = false;

  function drain() {
    let count = 0;
    while (queue.length > 0) {
      const batch = queue;
      queue = [];
      count += batch.length;
      for (const { task, given, context } of batch) {
        try {
          restore(context, task, undefined, given);
        } catch (error) {
          fail(error);
        }
      }
    }
    return count;
  }

  async function drainAfterJobs() {
    isAwaited = true;
    await host.after_jobs();
    isAwaited = false;
    drain();
  }

  process.nextTick = function nextTick(task, ...given) {
    if (typeof task !== "function") {
      const error = new TypeError('The "callback" argument must be of type function');
      throw Object.assign(error, { code: "ERR_INVALID_ARG_TYPE" });
    }
    queue.push({ task, given, context: capture() });
    if (!isAwaited) drainAfterJobs();
  };
  // The runtime calls this before and after each timer.
  globalThis.__wasm_rquickjs_drainNextTick = drain;
}
