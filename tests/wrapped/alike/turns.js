// The order of ticks, promises and timers, what an AsyncLocalStorage carries through them, and `Atomics`.

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

export const order = [];
await new Promise((resolve) => {
  setTimeout(() => {
    setImmediate(() => resolve(order.push("immediate")));
    Promise.resolve().then(() => {
      order.push("promise");
      process.nextTick(() => order.push("later tick"));
      queueMicrotask(() => order.push("later promise"));
    });
    process.nextTick((name) => order.push(name), "tick");
  });
});

const storage = new AsyncLocalStorage();
export const store = await new Promise((resolve) => {
  storage.run("kept", () => process.nextTick(() => resolve(storage.getStore())));
});

export const bound = [
  storage.run("bound", () => AsyncLocalStorage.bind(() => storage.getStore())),
  storage.run("resource", () => AsyncResource.bind(() => storage.getStore())),
  () => storage.getStore() ?? "none",
].map((task) => task());

const words = new Int32Array(new SharedArrayBuffer(8));
export const atomics = [
  Atomics.store(words, 0, 5),
  Atomics.add(words, 0, 2),
  Atomics.compareExchange(words, 0, 7, -1),
  Atomics.xor(words, 0, 1),
  Atomics.load(words, 0),
  Atomics.wait(words, 1, 0, 1),
  Atomics.notify(words, 1),
];
