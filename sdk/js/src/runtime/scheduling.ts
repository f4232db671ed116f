// What the polyfills must find, or find missing, when they load.

import { console } from "../web/console.js";
import { clearTimer, queueMicrotask, setImmediate, setTimer } from "./loop.js";
import { Promise, runAsync } from "./promise.js";

Object.assign(globalThis, {
  self: globalThis,
  console,
  Promise,
  queueMicrotask,
  setImmediate,
  setTimeout: setTimer.bind(null, false),
  setInterval: setTimer.bind(null, true),
  clearImmediate: clearTimer,
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  // Until the bundle's last line takes it.
  vivariumAsync: runAsync,
});

// These would queue jobs that the engine never runs.
Reflect.deleteProperty(globalThis, "AsyncDisposableStack");
Reflect.deleteProperty(Array, "fromAsync");

// The SDK's own frames count too, though they are not shown.
Object.assign(Error, { stackTraceLimit: 40 });
