import { isMainThread, parentPort, workerData } from "node:worker_threads";

import { registered } from "./registry.js";

const { job, shared } = workerData;
if (job === "throw") throw new RangeError("out of crickets");
if (job === "exit") process.exit(3);
if (job === "wake") {
  setTimeout(() => {
    Atomics.store(new Int32Array(shared), 0, 42);
    Atomics.notify(new Int32Array(shared), 0);
  }, 5);
}
if (job === "answer") {
  parentPort.once("message", (numbers) => parentPort.postMessage({ isMainThread, registered, size: numbers.size }));
}
