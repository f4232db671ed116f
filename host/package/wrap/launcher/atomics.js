// `Atomics`, which the engine leaves out where there are no threads. With one thread, every plain operation is atomic.

import { blocked } from "./blockers.js";
import { hasWorkers, nextTimer } from "./threads.js";

/** Those who wait, by buffer. Each has the offset of its word, and a function that wakes it. */
const waiting = new WeakMap();
let isBlocked = false;

function checked(array, index) {
  if (!/^(Big)?(Int|Uint)\d+Array$/.test(array?.[Symbol.toStringTag]))
    throw new TypeError("not an integer typed array");
  const at = Math.trunc(Number(index)) || 0;
  if (at < 0 || at >= array.length) throw new RangeError("Invalid atomic access index");
  return at;
}

const integer = (array, value) => (typeof array[0] === "bigint" ? BigInt(value) : Math.trunc(Number(value)) || 0);
/** The value as the array would hold it. */
const held = (array, value) => new globalThis[array[Symbol.toStringTag]]([integer(array, value)])[0];
const offsetOf = (array, at) => array.byteOffset + at * array.BYTES_PER_ELEMENT;

const updating = (combine) => (array, index, value, other) => {
  const at = checked(array, index);
  const old = array[at];
  array[at] = combine(old, integer(array, value), array, other);
  return old;
};

/** Lines up at a word, unless it differs from `value`. Gives the way to leave the line. */
function lineUp(array, index, value, wake) {
  const at = checked(array, index);
  if (!(array.buffer instanceof SharedArrayBuffer)) throw new TypeError("not a shared typed array");
  if (array[at] !== held(array, value)) return undefined;
  if (!waiting.has(array.buffer)) waiting.set(array.buffer, new Set());
  const waiter = { offset: offsetOf(array, at), wake };
  waiting.get(array.buffer).add(waiter);
  return () => waiting.get(array.buffer).delete(waiter);
}

const limit = (timeout) => (Number.isNaN(Number(timeout)) ? Infinity : Math.max(Number(timeout), 0));

/** `waitAsync` for a thread that has these timers. */
export const waitingAsync = (timers) => (array, index, value, timeout) => {
  const { promise, resolve } = Promise.withResolvers();
  let timer;
  function finish(outcome) {
    leave();
    timers.clearTimeout(timer);
    resolve(outcome);
  }
  const leave = lineUp(array, index, value, () => finish("ok"));
  if (!leave) return { async: false, value: "not-equal" };
  if (limit(timeout) === 0) {
    leave();
    return { async: false, value: "timed-out" };
  }
  if (limit(timeout) < 2 ** 31) timer = timers.setTimeout(() => finish("timed-out"), limit(timeout));
  return { async: true, value: promise };
};

/** Gives the workers their turns until `isOver`, or until the deadline. */
function block(host, isOver, deadline) {
  const mayRun = hasWorkers() && !isBlocked;
  const wasBlocked = isBlocked;
  isBlocked = true;
  try {
    while (!isOver() && performance.now() < deadline) {
      if (mayRun && globalThis.__wasm_rquickjs_drainNextTick() + Number(host.run_jobs()) > 0) continue;
      const timer = mayRun ? nextTimer() : undefined;
      const until = Math.min(timer?.due ?? Infinity, deadline);
      if (until === Infinity) throw blocked("threads", "the server waits in Atomics.wait, and nothing else can run");
      if (until > performance.now()) host.sleep(until - performance.now());
      else if (until < deadline) timer.fire();
    }
  } finally {
    isBlocked = wasBlocked;
  }
}

export function atomics(host) {
  const operations = {
    add: updating((old, value) => old + value),
    sub: updating((old, value) => old - value),
    and: updating((old, value) => old & value),
    or: updating((old, value) => old | value),
    xor: updating((old, value) => old ^ value),
    exchange: updating((_old, value) => value),
    compareExchange: updating((old, expected, array, value) => (old === held(array, expected) ? value : old)),
    isLockFree: (size) => [1, 2, 4, 8].includes(size),
    load: (array, index) => array[checked(array, index)],
    store: (array, index, value) => (array[checked(array, index)] = integer(array, value)),
    notify(array, index, count) {
      const offset = offsetOf(array, checked(array, index));
      const line = waiting.get(array.buffer) ?? new Set();
      const woken = [...line].filter((waiter) => waiter.offset === offset).slice(0, limit(count));
      for (const waiter of woken) {
        line.delete(waiter);
        waiter.wake();
      }
      return woken.length;
    },
    wait(array, index, value, timeout) {
      let isWoken = false;
      const leave = lineUp(array, index, value, () => (isWoken = true));
      if (!leave) return "not-equal";
      try {
        block(host, () => isWoken, performance.now() + limit(timeout));
      } finally {
        leave();
      }
      return isWoken ? "ok" : "timed-out";
    },
    waitAsync: waitingAsync(globalThis),
  };
  return Object.defineProperty(operations, Symbol.toStringTag, { value: "Atomics" });
}
