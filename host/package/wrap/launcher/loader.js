// `require` and `import()` at run time, from the plugin's own files and the folders that the host gives.

import { blocked } from "./blockers.js";
import { EsModule, ForeignModule } from "./esm.js";
import { coded, extend, runtime } from "./runtime.js";
import { HIDES_IMPORT, fromCommonJs, fromModule } from "./syntax.js";

export function missing(specifier, kind = "require") {
  throw coded(kind === "import" ? "ERR_MODULE_NOT_FOUND" : "MODULE_NOT_FOUND", `Cannot find module '${specifier}'`);
}

export function native(file) {
  throw blocked("native add-ons", `the server tried to load ${file}`);
}

const toPath = (location) => (/^file:/.test(location) ? runtime("url").fileURLToPath(location) : String(location));
const toUrl = (path) => runtime("url").pathToFileURL(path).href;

/** The modules of one thread. */
export class Loader {
  /** For each file that makes its own `require`, what the bundler found that it may ask for. */
  offered = new Map();
  /** The modules in the bundle that files outside it import, by path. */
  bundled = new Map();
  #cache = Object.create(null);
  #imported = new Map();
  #platform;
  #globals;
  #builtins;

  /**
   * `platform` is what all threads share. `globals` and `builtins` are this thread's own, in place of the usual ones.
   */
  constructor(platform, globals = {}, builtins = {}) {
    [this.#platform, this.#globals, this.#builtins] = [platform, globals, builtins];
  }

  builtin(specifier) {
    const name = specifier.replace(/^node:/, "");
    if (name === "module") this.#builtins.module ??= this.#nodeModule();
    return Object.hasOwn(this.#builtins, name) ? this.#builtins[name] : this.#platform.builtin(name);
  }

  #nodeModule() {
    const module = extend(runtime("module"), {
      createRequire: (location) => this.createRequire(location),
      _cache: this.#cache,
      _resolveFilename: (specifier, parent) => this.createRequire(parent?.filename).resolve(specifier),
      Module: undefined,
    });
    return Object.assign(module, { Module: module });
  }

  /** What a file knows of its own place. */
  here(filename) {
    const dirname = runtime("path").dirname(filename);
    const resolve = (specifier) => {
      if (/^\.{0,2}\//.test(specifier)) return new URL(specifier, toUrl(filename)).href;
      if (this.#platform.isBuiltin(specifier)) return specifier.replace(/^(node:)?/, "node:");
      return toUrl(this.#locate(specifier, filename, "import"));
    };
    const here = {
      filename,
      dirname,
      meta: { url: toUrl(filename), filename, dirname, main: filename === this.#platform.entry, resolve },
      require: this.createRequire(filename),
      import: (specifier) => this.import(String(specifier), filename),
      Function: new Proxy(Function, {
        apply: (_target, _this, parts) => this.#function(here, parts),
        construct: (_target, parts) => this.#function(here, parts),
      }),
    };
    return here;
  }

  #function(here, parts) {
    const source = `return function anonymous(${parts.slice(0, -1)}) {${parts.at(-1) ?? ""}\n}`;
    return new Function("__here", fromCommonJs(this.#platform.parser, source))(here);
  }

  createRequire(location) {
    // A stack frame in the bundle has no path, and some libraries look for modules beside their caller's.
    const from = toPath(location).startsWith("/") ? toPath(location) : this.#platform.entry;
    const require = (specifier) => {
      if (this.#platform.isBuiltin(specifier)) return this.builtin(specifier);
      if (specifier.endsWith(".node")) return native(specifier);
      const make = this.offered.get(from)?.get(specifier);
      return make ? make() : this.#require(this.#locate(specifier, from, "require"));
    };
    const resolve = (specifier, { paths = [] } = {}) => {
      if (this.#platform.isBuiltin(specifier)) return specifier;
      const found = paths.map((dir) => this.#platform.resolver.resolve(specifier, `${dir}/`, "require"));
      return found.find(Boolean) ?? this.#locate(specifier, from, "require");
    };
    return Object.assign(require, { cache: this.#cache, extensions: {}, resolve });
  }

  async import(specifier, from) {
    // As under Node, the importer's own code ends before the module's begins.
    await undefined;
    const module = this.#find(specifier, from);
    await module.evaluate();
    return module.namespace;
  }

  /** Runs source as if it were CommonJS in this file. */
  run(source, file) {
    const module = { exports: {} };
    this.#compileCommonJs(source, file)(module);
    return module.exports;
  }

  #locate(specifier, from, kind) {
    return this.#platform.resolver.resolve(toPath(specifier), from, kind) ?? missing(specifier, kind);
  }

  /** A query makes another instance of an ES module, which is how tools read a changed file again. */
  #find(specifier, from) {
    if (this.#platform.isBuiltin(specifier)) return new ForeignModule(() => this.builtin(specifier));
    const url = /^(\.{0,2}\/|file:)/.test(specifier) ? new URL(specifier, toUrl(from)) : undefined;
    const file = this.#locate(url?.href ?? specifier, from, "import");
    const bundled = this.bundled.get(file);
    if (bundled?.isModule) return { namespace: bundled.load(), evaluate() {} };
    const key = file + (url ? url.search + url.hash : "");
    if (this.#imported.has(key)) return this.#imported.get(key);
    return !bundled && this.#isModule(file) ? this.#link(file, key) : new ForeignModule(() => this.#require(file));
  }

  #link(file, key) {
    const [source, module] = [this.#read(file), new EsModule()];
    const rewritten = naming(file, () => fromModule(this.#platform.parser, source));
    const compile = (imports) =>
      this.#compile(file, source, { __imports: imports }, `with (__imports) return ${rewritten.code}`)();
    this.#imported.set(key, module);
    try {
      module.link(rewritten, compile, (specifier) => this.#find(specifier, file));
    } catch (error) {
      this.#imported.delete(key);
      throw error;
    }
    return module;
  }

  /** A file whose package names no type is a module if it has a module's syntax, as from Node 22. */
  #isModule(file) {
    if (/\.[cm]?tsx?$/.test(file))
      throw coded("ERR_UNKNOWN_FILE_EXTENSION", `Cannot load TypeScript at run time: ${file}`);
    if (/\.(mjs|cjs|json|node)$/.test(file)) return file.endsWith(".mjs");
    const type = this.#platform.resolver.scope(file)?.manifest.type;
    if (type) return type === "module";
    const source = this.#read(file);
    if (!/(^|[;}])\s*(import\s*[\w{*"']|export\s*[\w{*])/m.test(source)) return false;
    try {
      new Function(source);
      return false;
    } catch {
      return true;
    }
  }

  #require(file) {
    if (this.#cache[file]) return this.#cache[file].exports;
    if (this.bundled.has(file)) return this.bundled.get(file).load();
    if (file.endsWith(".node")) return native(file);
    if (this.#isModule(file)) return this.#requireModule(file);
    const path = runtime("path").dirname(file);
    const module = { id: file, filename: file, path, exports: {}, loaded: false, children: [], paths: [] };
    this.#cache[file] = module;
    try {
      if (file.endsWith(".json")) module.exports = naming(file, () => JSON.parse(this.#read(file)));
      else this.#compileCommonJs(this.#read(file), file)(module);
    } catch (error) {
      delete this.#cache[file];
      throw error;
    }
    module.loaded = true;
    return module.exports;
  }

  #requireModule(file) {
    const module = this.#imported.get(file) ?? this.#link(file, file);
    if (module.evaluate()) throw coded("ERR_REQUIRE_ASYNC_MODULE", `${file} has a top-level await: use import()`);
    const { namespace } = module;
    if ("module.exports" in namespace) return namespace["module.exports"];
    return "default" in namespace ? extend(namespace, { __esModule: true }) : namespace;
  }

  #read(file) {
    const source = this.#platform.builtin("fs").readFileSync(file, "utf8");
    return source.replace(/^\uFEFF?(#!.*)?/, "");
  }

  #compileCommonJs(source, file) {
    const body = naming(file, () => fromCommonJs(this.#platform.parser, source));
    const code = `return function (exports, require, module, __filename, __dirname) {${body}\n}`;
    const run = this.#compile(file, source, {}, code)();
    return (module) => {
      module.require = this.createRequire(file);
      run.call(module.exports, module.exports, module.require, module, file, runtime("path").dirname(file));
    };
  }

  /** A function with this body, which sees the thread's globals, the file's place and `names`. */
  #compile(file, source, names, body) {
    const here = this.here(file);
    const scope = {
      ...this.#globals,
      ...names,
      __here: here,
      ...(HIDES_IMPORT.test(source) && { Function: here.Function }),
    };
    const script = Buffer.from(`(function (${Object.keys(scope)}) {${body}})`);
    return () => this.#platform.evaluate(file, script)(...Object.values(scope));
  }
}

/** Parsers do not know which file they read. */
function naming(file, parse) {
  try {
    return parse();
  } catch (error) {
    throw Object.assign(error, { message: `${file}: ${error.message}` });
  }
}
