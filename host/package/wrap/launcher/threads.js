// The sandbox has one thread, so a worker is a set of tasks that take turns with the server's own. Its timers are kept
// here, so that they end with it, and so that they can run while the server blocks in `Atomics.wait`.

const { setTimeout: schedule, clearTimeout: unschedule } = globalThis;

/** Thrown through a worker's code by its `process.exit`, which must not return. */
export const EXITED = Symbol("the worker has exited");

/** @type {Set<Thread>} */
const threads = new Set();

class Timer {
  due = 0;
  #thread;
  #action;
  #delay;
  #repeats;
  #handle;
  #isReferenced = true;

  constructor(thread, action, delay, repeats) {
    [this.#thread, this.#action, this.#delay, this.#repeats] = [thread, action, delay, repeats];
    this.refresh();
  }

  refresh() {
    this.close();
    if (this.#thread.hasEnded) return this;
    this.due = performance.now() + this.#delay;
    this.#handle = schedule(() => this.fire(), this.#delay);
    this.#thread.timers.add(this);
    return this.follow();
  }

  fire() {
    if (this.#repeats) this.refresh();
    else this.close();
    this.#thread.run(this.#action);
  }

  close() {
    unschedule(this.#handle);
    this.#thread.timers.delete(this);
    return this;
  }

  /** Keeps the server alive only if both it and its thread should. */
  follow() {
    if (this.#isReferenced && this.#thread.isReferenced) this.#handle?.ref();
    else this.#handle?.unref();
    return this;
  }

  ref() {
    this.#isReferenced = true;
    return this.follow();
  }

  unref() {
    this.#isReferenced = false;
    return this.follow();
  }

  hasRef() {
    return this.#isReferenced;
  }
}

export class Thread {
  /** @type {Set<Timer>} */
  timers = new Set();
  isReferenced = true;
  hasEnded = false;
  #holds = 0;
  #events;

  /** `events.failed` hears of an error that a task throws, and `events.idle` that none is left. */
  constructor(events) {
    this.#events = events;
    threads.add(this);
  }

  /** Its own `setTimeout` and the like. */
  get globals() {
    const timer =
      (repeats) =>
      (action, delay, ...given) =>
        new Timer(this, () => action(...given), Math.max(Number(delay) || 0, 1), repeats);
    const clear = (handle) => void (handle instanceof Timer ? handle.close() : unschedule(handle));
    return {
      setTimeout: timer(false),
      setInterval: timer(true),
      setImmediate: (action, ...given) => this.soon(() => action(...given)),
      clearTimeout: clear,
      clearInterval: clear,
      clearImmediate: clear,
    };
  }

  soon(action, delay = 0) {
    return new Timer(this, action, delay, false);
  }

  run(action) {
    if (this.hasEnded) return;
    try {
      action();
    } catch (error) {
      if (error !== EXITED) this.#events.failed(error);
    }
    this.#checkIdle();
  }

  /** Counts the thread as busy until the promise settles. */
  hold(promise) {
    this.#holds += 1;
    return promise.finally(() => {
      this.#holds -= 1;
      this.#checkIdle();
    });
  }

  #isIdle() {
    return !this.hasEnded && this.#holds === 0 && ![...this.timers].some((timer) => timer.hasRef());
  }

  /** Looks again a turn later, since a promise may yet bring more work. */
  #checkIdle() {
    if (this.#isIdle()) schedule(() => this.#isIdle() && this.#events.idle(), 1);
  }

  setReferenced(isReferenced) {
    this.isReferenced = isReferenced;
    for (const timer of this.timers) timer.follow();
  }

  end() {
    this.hasEnded = true;
    threads.delete(this);
    for (const timer of this.timers) timer.close();
  }
}

/** The timer of any worker that is due first. */
export function nextTimer() {
  const timers = [...threads].flatMap((thread) => [...thread.timers]);
  return timers.reduce((first, timer) => (timer.due < first.due ? timer : first), timers[0]);
}

export const hasWorkers = () => threads.size > 0;
