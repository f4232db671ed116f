// `Promise`, with its jobs in ./loop.ts. Every `await` comes through here, and core-js's is several times slower.

import { queueMicrotask, runJobs, setImmediate, turn } from "./loop.js";

type Settler = (value?: unknown) => void;
type Executor = (resolve: Settler, reject: Settler) => void;
type Callback = ((value: unknown) => unknown) | null;

const [PENDING, FULFILLED, REJECTED] = [0, 1, 2];

/** The executor of a promise that `then` settles itself. */
const DERIVED: Executor = () => {};

/** The value, or what it resolves to once the loop has run that far. */
export let settle: <T>(value: T | PromiseLike<T>) => T;

/** Runs an `async` function, whose body the bundler has made a generator. */
export let runAsync: (self: unknown, args: IArguments | null, body: () => Generator) => Promise;

export class Promise {
  #state = PENDING;
  #value: unknown;
  #reactions: (() => void)[] | undefined;
  #isHandled = false;

  // Here they can use a promise's state, which costs far less than an executor or `then`.
  static {
    settle = <T>(value: T | PromiseLike<T>) => {
      if (typeof (value as PromiseLike<T> | undefined)?.then !== "function") return value as T;
      const promise = Promise.resolve(value);
      promise.#isHandled = true;
      for (runJobs(); promise.#state === PENDING; runJobs()) turn();
      if (promise.#state === REJECTED) throw promise.#value;
      return promise.#value as T;
    };
    runAsync = (self, args, body) => {
      const promise = new Promise(DERIVED);
      try {
        promise.#resume(body.apply(self, args as never), FULFILLED, undefined);
      } catch (error) {
        // From a parameter's default or pattern.
        promise.#settle(REJECTED, error);
      }
      return promise;
    };
  }

  constructor(executor: Executor) {
    if (typeof executor !== "function") throw new TypeError("A promise needs a function");
    if (executor !== DERIVED) this.#run(executor);
  }

  then(onFulfilled?: Callback, onRejected?: Callback): Promise {
    const next = new Promise(DERIVED);
    this.#whenSettled(() => {
      const callback = this.#state === FULFILLED ? onFulfilled : onRejected;
      if (typeof callback !== "function") return next.#settle(this.#state, this.#value);
      try {
        next.#resolve(callback(this.#value));
      } catch (error) {
        next.#settle(REJECTED, error);
      }
    });
    return next;
  }

  catch(onRejected?: Callback): Promise {
    return this.then(null, onRejected);
  }

  finally(run?: () => unknown): Promise {
    if (typeof run !== "function") return this.then();
    return this.then(
      (value) => Promise.resolve(run()).then(() => value),
      (error) => Promise.resolve(run()).then(() => Promise.reject(error)),
    );
  }

  get [Symbol.toStringTag](): string {
    return "Promise";
  }

  #whenSettled(react: () => void): void {
    this.#isHandled = true;
    if (this.#state === PENDING) (this.#reactions ??= []).push(react);
    else queueMicrotask(react);
  }

  /** Runs an `async` function's body as far as its next `await`, given how the last one ended. */
  #resume(body: Generator, state: number, outcome: unknown): void {
    try {
      const { done, value } = state === FULFILLED ? body.next(outcome) : body.throw(outcome);
      if (done) return this.#resolve(value);
      const awaited = Promise.resolve(value);
      awaited.#whenSettled(() => this.#resume(body, awaited.#state, awaited.#value));
    } catch (error) {
      this.#settle(REJECTED, error);
    }
  }

  /** Only the first of the executor's calls, or its exception, counts. */
  #run(executor: Executor): void {
    let isOpen = true;
    const reject = (error: unknown) => {
      if (!isOpen) return;
      isOpen = false;
      this.#settle(REJECTED, error);
    };
    try {
      executor((value) => {
        if (!isOpen) return;
        isOpen = false;
        this.#resolve(value);
      }, reject);
    } catch (error) {
      reject(error);
    }
  }

  #resolve(value: unknown): void {
    if (value === this) return this.#settle(REJECTED, new TypeError("A promise cannot resolve to itself"));
    let then;
    try {
      then = (typeof value === "object" || typeof value === "function") && (value as Promise | null)?.then;
    } catch (error) {
      return this.#settle(REJECTED, error);
    }
    if (typeof then !== "function") return this.#settle(FULFILLED, value);
    queueMicrotask(() => this.#run((resolve, reject) => then.call(value, resolve, reject)));
  }

  #settle(state: number, value: unknown): void {
    this.#state = state;
    this.#value = value;
    this.#reactions?.forEach(queueMicrotask);
    this.#reactions = undefined;
    if (state === REJECTED && !this.#isHandled) {
      setImmediate(() => this.#isHandled || console.error("Unhandled promise rejection", value));
    }
  }

  static resolve(value?: unknown): Promise {
    if (value instanceof Promise && value.constructor === Promise) return value;
    const promise = new Promise(DERIVED);
    promise.#resolve(value);
    return promise;
  }

  static reject(error: unknown): Promise {
    return new Promise((_, reject) => reject(error));
  }

  static try(run: (...args: unknown[]) => unknown, ...args: unknown[]): Promise {
    return new Promise((resolve) => resolve(run(...args)));
  }

  static withResolvers() {
    let settlers!: { resolve: Settler; reject: Settler };
    const promise = new Promise((resolve, reject) => (settlers = { resolve, reject }));
    return { promise, ...settlers };
  }

  static race(items: Iterable<unknown>): Promise {
    return new Promise((resolve, reject) => {
      for (const item of items) Promise.resolve(item).then(resolve, reject);
    });
  }

  static all(items: Iterable<unknown>): Promise {
    return new Promise((resolve, reject) => gather(items, resolve, (item, keep) => item.then(keep, reject)));
  }

  static allSettled(items: Iterable<unknown>): Promise {
    return new Promise((resolve) =>
      gather(items, resolve, (item, keep) =>
        item.then(
          (value) => keep({ status: "fulfilled", value }),
          (reason) => keep({ status: "rejected", reason }),
        ),
      ),
    );
  }

  static any(items: Iterable<unknown>): Promise {
    return new Promise((resolve, reject) => {
      const fail = (errors: unknown[]) => reject(new AggregateError(errors, "All promises were rejected"));
      gather(items, fail, (item, keep) => item.then(resolve, keep));
    });
  }
}

/** Calls `done` once something has been kept for each item. */
function gather(
  items: Iterable<unknown>,
  done: (kept: unknown[]) => void,
  watch: (item: Promise, keep: Settler) => void,
) {
  const kept = [...items];
  let left = kept.length;
  if (!left) done(kept);
  kept.forEach((item, index) =>
    watch(Promise.resolve(item), (value) => {
      kept[index] = value;
      if (!--left) done(kept);
    }),
  );
}
