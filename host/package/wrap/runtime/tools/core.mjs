// Runs the core module of the runtime's component under Node. It gets no way to reach anything.

/** Node's types leave this out. @type {any} */
const WebAssembly = Reflect.get(globalThis, "WebAssembly");
const [CORE_MODULE, HEADER_BYTES] = [1, 8];

export function readNumber(bytes, start) {
  let [value, end] = [0, start];
  do value += (bytes[end] & 0x7f) * 128 ** (end - start);
  while (bytes[end++] & 0x80);
  return [value, end];
}

/** The id and contents of each section of a module or a component. */
export function sectionsOf(bytes) {
  const sections = [];
  for (let at = HEADER_BYTES; at < bytes.length;) {
    const [length, start] = readNumber(bytes, at + 1);
    sections.push({ id: bytes[at], contents: bytes.subarray(start, start + length) });
    at = start + length;
  }
  return { header: bytes.subarray(0, HEADER_BYTES), sections };
}

/** The runtime's own module comes before those that adapt it. */
export const coreOf = ({ sections }) => sections.find(({ id }) => id === CORE_MODULE);

export const compiled = (bytes) => new WebAssembly.Module(bytes);

/** `answers` has a function for each import that may be called, by its interface and name. */
export function instantiate(module, answers = {}) {
  const imports = {};
  for (const { module: from, name } of WebAssembly.Module.imports(module)) {
    const whole = `${from.replace(/@.*/, "")} ${name}`;
    (imports[from] ??= {})[name] = (...given) => {
      if (!answers[whole]) throw new Error(`The runtime called ${whole} outside the sandbox`);
      return answers[whole](...given);
    };
  }
  const { exports } = new WebAssembly.Instance(module, imports);
  const memory = () => Buffer.from(exports.memory.buffer);
  /** Copies something into the module, followed by a NUL, and gives its address. */
  function put(contents) {
    const bytes = Buffer.concat([Buffer.from(contents), Buffer.of(0)]);
    const address = exports.cabi_realloc(0, 0, 4, bytes.length) >>> 0;
    memory().set(bytes, address);
    return address;
  }
  return { exports, memory, put };
}
