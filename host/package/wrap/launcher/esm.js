// Links and runs ES modules that `syntax.js` has rewritten.

const emptyNamespace = () => Object.create(null, { [Symbol.toStringTag]: { value: "Module" } });

function bind(target, name, get) {
  if (!(name in target)) Object.defineProperty(target, name, { get, enumerable: true });
}

/** CommonJS, JSON or a built-in module, as an `import` sees it. */
export class ForeignModule {
  namespace = emptyNamespace();
  #load;

  constructor(load) {
    this.#load = load;
  }

  evaluate() {
    const exports = this.#load();
    bind(this.namespace, "default", () => exports);
    if (Object(exports) !== exports) return;
    for (const name of Object.keys(exports)) bind(this.namespace, name, () => exports[name]);
  }
}

export class EsModule {
  namespace = emptyNamespace();
  #links = [];
  #body;
  #isAsync = false;
  #hasStarted = false;
  #hasRun = false;
  /** What `evaluate` threw, in a list, since that can be any value. */
  #thrown = [];
  #running;

  /**
   * `compile` takes the object that holds the module's imports, and gives its generator function. `find` gives the
   * module that a specifier names.
   */
  link({ requests, isAsync }, compile, find) {
    const imports = Object.create(null);
    this.#isAsync = isAsync;
    this.#body = compile(imports)((getters) => getters.forEach(([name, get]) => bind(this.namespace, name, get)));
    this.#body.next();
    for (const request of requests) {
      const module = find(request.specifier);
      const getter = (name) => (name === "*" ? () => module.namespace : () => module.namespace[name]);
      for (const [here, there] of request.imports) bind(imports, here, getter(there));
      for (const [here, there] of request.exports) bind(this.namespace, here, getter(there));
      this.#links.push({ ...request, module });
    }
    this.#exportAll();
  }

  /** Runs the module after those that it imports. Gives a promise only if one of them has a top-level `await`. */
  evaluate() {
    if (this.#thrown.length > 0) throw this.#thrown[0];
    if (this.#hasStarted) return this.#running;
    this.#hasStarted = true;
    try {
      const waits = this.#links.map(({ module }) => module.evaluate()).filter(Boolean);
      return (this.#running = waits.length > 0 ? Promise.all(waits).then(() => this.#run()) : this.#run());
    } catch (error) {
      this.#thrown = [error];
      throw error;
    }
  }

  #run() {
    this.#exportAll();
    for (const { module, specifier, imports } of this.#links) {
      const absent =
        #hasRun in module && module.#hasRun && imports.find(([, it]) => it !== "*" && !(it in module.namespace));
      if (absent) throw new SyntaxError(`The module '${specifier}' does not provide an export named '${absent[1]}'`);
    }
    const ran = this.#body.next();
    this.#hasRun = true;
    return this.#isAsync ? ran : undefined;
  }

  /** The names of CommonJS are known only once it has run, so this is done again then. */
  #exportAll() {
    for (const { module } of this.#links.filter((link) => link.exportsAll)) {
      const names = Object.keys(module.namespace).filter((name) => name !== "default");
      for (const name of names) bind(this.namespace, name, () => module.namespace[name]);
    }
  }
}
