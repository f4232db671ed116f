// Stands in for the skeleton's `node:async_hooks`, which slows every promise of every server, and binds no store.

/** The store of each AsyncLocalStorage. A context never changes, so a task can keep the one that it was made in. */
let context = new Map();
let followsPromises = false;
let lastId = 1;

export const _captureContext = () => context;

export function _restoreContext(kept, task, self, given) {
  const outer = context;
  context = kept;
  try {
    return Reflect.apply(task, self, given);
  } finally {
    context = outer;
  }
}

function bound(task, kept = context) {
  if (typeof task !== "function") return task;
  return function (...given) {
    return _restoreContext(kept, task, this, given);
  };
}

/** `catch` and `finally` call `then`. `await` does not, so the bundler rewrites it for a server that needs this. */
function followPromises() {
  followsPromises = true;
  const { then } = Promise.prototype;
  const { queueMicrotask } = globalThis;
  Promise.prototype.then = function (fulfilled, rejected) {
    return then.call(this, bound(fulfilled), bound(rejected));
  };
  globalThis.queueMicrotask = (task) => queueMicrotask(bound(task));
}

function withStore(storage, store) {
  if (!followsPromises) followPromises();
  return new Map(context).set(storage, store);
}

export class AsyncLocalStorage {
  getStore() {
    return context.get(this);
  }

  run(store, task, ...given) {
    return _restoreContext(withStore(this, store), task, undefined, given);
  }

  exit(task, ...given) {
    return this.run(undefined, task, ...given);
  }

  enterWith(store) {
    context = withStore(this, store);
  }

  disable() {
    this.enterWith(undefined);
  }

  static bind(task) {
    return bound(task);
  }

  static snapshot() {
    return bound((task, ...given) => task(...given));
  }
}

export const _emitInit = () => ++lastId;

export class AsyncResource {
  #context = context;
  #id = _emitInit();

  runInAsyncScope(task, self, ...given) {
    return _restoreContext(this.#context, task, self, given);
  }

  bind(task, self) {
    const made = bound(self === undefined ? task : task.bind(self), this.#context);
    return Object.defineProperty(made, "length", { value: task.length });
  }

  asyncId() {
    return this.#id;
  }

  triggerAsyncId() {
    return triggerAsyncId();
  }

  emitDestroy() {
    return this;
  }

  static bind(task, _type, self) {
    return new AsyncResource().bind(task, self);
  }
}

// The engine reports nothing of its tasks, so no hook is ever called and all code runs as the top level.
const topLevel = {};
export const executionAsyncId = () => 1;
export const triggerAsyncId = () => 0;
export const executionAsyncResource = () => topLevel;

export function createHook() {
  const hook = { enable: () => hook, disable: () => hook };
  return hook;
}

export default {
  ...{ AsyncLocalStorage, AsyncResource, createHook, executionAsyncId, executionAsyncResource, triggerAsyncId },
  ...{ _captureContext, _emitInit, _restoreContext },
};
