// Message ports. The runtime's copy shared memory, and drop what arrives before there is a listener.

import { runtime } from "./runtime.js";

/** A structured clone in which shared memory and ports stay what they are. */
export function clone(value, seen = new Map()) {
  if (Object(value) !== value || typeof value === "function") return structuredClone(value);
  if (value instanceof MessagePort || value instanceof SharedArrayBuffer) return value;
  if (ArrayBuffer.isView(value) && value.buffer instanceof SharedArrayBuffer) return value;
  if (seen.has(value)) return seen.get(value);
  const kept = (copy) => seen.set(value, copy).get(value);
  const inner = (part) => clone(part, seen);
  if (value instanceof Map) {
    const copy = kept(new Map());
    for (const [key, part] of value) copy.set(inner(key), inner(part));
    return copy;
  }
  if (value instanceof Set) {
    const copy = kept(new Set());
    for (const part of value) copy.add(inner(part));
    return copy;
  }
  const isPlain = Array.isArray(value) || Object.prototype.toString.call(value) === "[object Object]";
  if (!isPlain) return kept(structuredClone(value));
  const copy = kept(Array.isArray(value) ? new Array(value.length) : {});
  for (const [key, part] of Object.entries(value)) {
    Object.defineProperty(copy, key, { value: inner(part), writable: true, enumerable: true, configurable: true });
  }
  return copy;
}

export class MessagePort extends runtime("events").EventEmitter {
  /** The port at the other end, until either closes. */
  #peer;
  #queue = [];
  #adapters = new Map();
  #onmessage = null;
  #isReferenced = true;
  /** Runs a task later, on the thread that has this port. */
  #soon = (task) => void setImmediate(task);

  constructor() {
    super();
    this.on("newListener", (name) => name === "message" && this.start());
  }

  static entangle(one, other) {
    [one.#peer, other.#peer] = [other, one];
  }

  /** Hands a port to a worker's thread. */
  static move(port, soon) {
    port.#soon = soon;
  }

  /** Takes the oldest message without waiting. */
  static receive(port) {
    return port.#queue.length > 0 ? { message: port.#queue.shift() } : undefined;
  }

  /** Delivers what has arrived, if anyone listens. */
  static flush(port) {
    while (port.#queue.length > 0 && port.listenerCount("message") > 0) port.emit("message", port.#queue.shift());
  }

  static isListening(port) {
    return port.hasRef() && port.listenerCount("message") > 0;
  }

  postMessage(value, options) {
    const message = clone(value);
    const transfers = Array.isArray(options) ? options : (options?.transfer ?? []);
    const peer = this.#peer;
    if (!peer) return;
    for (const moved of transfers) if (moved instanceof MessagePort) moved.#soon = peer.#soon;
    peer.#queue.push(message);
    peer.start();
  }

  start() {
    this.#soon(() => MessagePort.flush(this));
  }

  close() {
    for (const port of this.#peer ? [this, this.#peer] : []) {
      port.#peer = undefined;
      port.#soon(() => port.emit("close"));
    }
  }

  addEventListener(type, listener, options) {
    const adapter = (data) => listener.call(this, { type, data, target: this });
    this.#adapters.set(listener, adapter);
    this[options?.once ? "once" : "on"](type, adapter);
  }

  removeEventListener(type, listener) {
    if (this.#adapters.has(listener)) this.off(type, this.#adapters.get(listener));
    this.#adapters.delete(listener);
  }

  get onmessage() {
    return this.#onmessage;
  }

  set onmessage(listener) {
    this.removeEventListener("message", this.#onmessage);
    this.#onmessage = listener;
    if (listener) this.addEventListener("message", listener);
  }

  ref() {
    this.#isReferenced = true;
  }

  unref() {
    this.#isReferenced = false;
  }

  hasRef() {
    return this.#isReferenced && this.#peer !== undefined;
  }
}

export class MessageChannel {
  port1 = new MessagePort();
  port2 = new MessagePort();

  constructor() {
    MessagePort.entangle(this.port1, this.port2);
  }
}
