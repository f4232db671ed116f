/** The runtime's own `require`, which has only its built-in modules. */
export const runtime = globalThis.require;

/** The runtime's own modules `connections`, `host`, `sqlite` and `zstd`, once it has launched this script. */
/** @type {Record<string, any>} */
export const native = {};

/** A buffer for a string, or over the bytes of an array buffer or any view of one. */
export function bytesOf(data) {
  return ArrayBuffer.isView(data) ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : Buffer.from(data);
}

/** A copy of a module with some members replaced. */
export function extend(module, members) {
  return Object.defineProperties(
    {},
    { ...Object.getOwnPropertyDescriptors(module), ...Object.getOwnPropertyDescriptors(members) },
  );
}

/** An error with a `code`, as Node's have. */
export function coded(code, message) {
  return Object.assign(new Error(message), { code });
}

/** Adds a global that few servers use, and makes it when it is first read. */
export function addLazyGlobal(name, make) {
  const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true })[name];
  Object.defineProperty(globalThis, name, { configurable: true, get: () => set(make()), set });
}
