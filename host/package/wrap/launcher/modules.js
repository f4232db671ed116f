// What the bundle calls `__vivarium`: its way to built-in modules, to each file's own place, and to the loader.

import { builtin, isBuiltin } from "./builtins.js";
import { Loader, missing, native } from "./loader.js";
import { Resolver } from "./resolver.js";
import { addLazyGlobal, runtime } from "./runtime.js";
import { workerThreads } from "./workers.js";

/** polywasm translates a module to JavaScript. It lacks two classes of error, which loaders name. */
function webAssembly({ WebAssembly }) {
  return {
    ...WebAssembly,
    LinkError: class LinkError extends Error {},
    RuntimeError: class RuntimeError extends Error {},
  };
}

/** `script` gives the bytes of one of the attachment's scripts, by name. */
export function loader(host, entry, script) {
  const libraries = new Map();
  function library(name) {
    if (!libraries.has(name)) libraries.set(name, host.evaluate(name, script(name)));
    return libraries.get(name);
  }
  addLazyGlobal("WebAssembly", () => webAssembly(library("polywasm")));
  let resolver;
  const platform = {
    entry,
    builtin,
    isBuiltin,
    evaluate: host.evaluate,
    parser: () => library("acorn"),
    get resolver() {
      return (resolver ??= new Resolver(builtin("fs"), runtime("path"), () => library("resolve.exports")));
    },
  };
  let threads;
  const main = new Loader(platform, undefined, {
    get worker_threads() {
      return (threads ??= workerThreads(platform));
    },
  });
  const require = main.createRequire(entry);
  process.dlopen = (_module, file) => native(file);
  process.getBuiltinModule = (name) => (runtime("module").isBuiltin(name) ? main.builtin(name) : undefined);
  return {
    require,
    missing,
    missingImport: (specifier) => missing(specifier, "import"),
    native,
    builtin: (name) => main.builtin(name),
    offer: (file, makers) => main.offered.set(file, new Map(makers)),
    share: (file, isModule, load) => main.bundled.set(file, { isModule, load }),
    here(filename) {
      const here = main.here(filename);
      // A file may call something of its own `require`. Only the bundle's is bound to the wrong place.
      return Object.assign(here, { own: (given) => (given === require ? here.require : given) });
    },
    /** An add-on that the server cannot do without loading, and may never use. */
    dormant(file) {
      function use() {
        native(file);
      }
      const isProtocol = (name) => typeof name === "symbol" || name === "then" || name === "__esModule";
      return new Proxy(use, { get: (_, name) => (name in use || isProtocol(name) ? use[name] : use) });
    },
  };
}
