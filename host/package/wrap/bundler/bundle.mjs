// Turns the server into one script, a function of the launcher's module loader.

import { readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, extname, join } from "node:path";

import { HIDES_IMPORT } from "../launcher/syntax.js";
import { redirectComputed } from "./computed.mjs";
import { Refusal } from "./tree.mjs";
import { withOwnRequire } from "./umd.mjs";

const LOADERS = {
  "": "js",
  ".js": "js",
  ".cjs": "js",
  ".mjs": "js",
  ".json": "json",
  ".ts": "ts",
  ".mts": "ts",
  ".cts": "ts",
};
const ASKS_WHERE = /__dirname|__filename|import\.meta|require\.resolve/;
const STARTS_WORKER = /\bnew\s+[\w$.]*Worker\w*\s*\(/;
/** A call to something that `createRequire` may have made, which esbuild does not follow. */
const REQUIRES = /(?:require\w*|createRequire\([^()]*\))\(\s*["']([^"'\n]+)["']\s*\)/gi;

const quote = JSON.stringify;
/** A module that the launcher provides when it is first asked for. */
const provided = (method, argument) => ({ contents: `module.exports = __vivarium.${method}(${quote(argument)});` });

/**
 * `shared` maps the modules that the launcher's loader must be able to take from the bundle to whether each is an ES
 * module. With the code come the files that were read (`inputs`), those of which anything is left (`used`), and those
 * that ask where they are (`located`), compute a module's name (`computing`) or start a worker (`threading`).
 */
export async function bundle({ esbuild, acorn }, tree, entry, shared = new Map()) {
  const [inputs, located, computing, threading] = [new Set(), new Set(), new Set(), new Set()];
  const imports = [];

  /** Whether the server may be ready for this file's add-on to fail as it loads. If not, it fails when it is used. */
  function hasFallback(file) {
    return tree.isOptional(tree.packageOf(file)) || /\btry\b/.test(readFileSync(file, "utf8"));
  }

  /** A package that is absent fails when it is used, as under Node: many are optional. */
  async function resolve(build, { path, kind, resolveDir, importer, pluginData }) {
    if (pluginData === resolve) return undefined;
    imports.push({ importer, specifier: path });
    if (isBuiltin(path) || /^(node:|undici$)/.test(path)) return { path, namespace: "builtin" };
    if (path.endsWith(".node")) return { path, namespace: hasFallback(importer) ? "native" : "dormant" };
    const found = await build.resolve(path, { kind, resolveDir, importer, pluginData: resolve });
    const absent = found.errors.length > 0 || found.external || (found.namespace === "file" && !tree.holds(found.path));
    // A package may declare that it has no side effects, and forget that its program has.
    const sideEffects = found.sideEffects || tree.packageOf(found.path) === tree.packageOf(entry);
    if (!absent) return { path: found.path, namespace: found.namespace, sideEffects };
    if (kind === "import-statement")
      return { errors: [{ text: `Cannot find ${path} in the package or its dependencies` }] };
    return { path, namespace: kind === "dynamic-import" ? "missingImport" : "missing" };
  }

  function load({ path }) {
    // A pattern such as require(`../${name}`) comes here without being resolved above.
    if (!tree.holds(path)) return { errors: [{ text: "This reaches a file outside the package" }] };
    const [inside, loader] = [tree.inside(path), LOADERS[extname(path)]];
    if (!loader) return provided(path.endsWith(".node") ? "native" : "missing", inside);
    inputs.add(path);
    const text = readFileSync(path, "utf8").replace(/^\uFEFF?(#!.*)?/, "");
    if (loader === "json") return { contents: text, loader };
    const source = withOwnRequire(acorn, text);
    const [redirected, hidesImport] = [redirectComputed(acorn, source), HIDES_IMPORT.test(source)];
    if (redirected || hidesImport) computing.add(path);
    if (ASKS_WHERE.test(source)) located.add(path);
    if (source.includes("worker_threads") && STARTS_WORKER.test(source)) threading.add(path);
    let prelude = "";
    if (located.has(path) || computing.has(path)) {
      prelude += `var __here = /* @__PURE__ */ __vivarium.here(${quote(inside)});`;
    }
    if (hidesImport) prelude += "var Function = __here.Function;";
    if (source.includes("import.meta") && source.includes("createRequire") && /\bimport\b[^;]*\bfrom\b/.test(source)) {
      prelude += `import ${quote(`requires:${path}`)};`;
    } else if (path === entry && source.includes("require.main")) {
      prelude += "__vivarium.main = module;";
    }
    return { contents: prelude + (redirected ?? source), loader };
  }

  function offer({ path }) {
    const names = new Set([...readFileSync(path, "utf8").matchAll(REQUIRES)].map((match) => match[1]));
    const makers = [...names]
      .filter((name) => !isBuiltin(name))
      .map((name) => `[${quote(name)}, () => require(${quote(name)})]`);
    return { contents: `__vivarium.offer(${quote(tree.inside(path))}, [${makers}]);`, resolveDir: dirname(path) };
  }

  const plugin = {
    name: "vivarium",
    setup(build) {
      build.onResolve({ filter: /^requires:/ }, ({ path, importer }) =>
        path === `requires:${importer}` ? { path: importer, namespace: "requires" } : undefined,
      );
      build.onResolve({ filter: /^shared:$/ }, () => ({ path: "modules", namespace: "shared" }));
      build.onLoad({ filter: /./, namespace: "shared" }, () => ({ contents: sharing.join(""), resolveDir: tree.dir }));
      build.onResolve({ filter: /./ }, (request) => resolve(build, request));
      build.onLoad({ filter: /./, namespace: "file" }, load);
      build.onLoad({ filter: /./, namespace: "requires" }, offer);
      for (const namespace of ["builtin", "dormant", "missing", "missingImport", "native"]) {
        build.onLoad({ filter: /./, namespace }, ({ path }) => provided(namespace, path));
      }
    },
  };
  const sharing = [...shared].map(
    ([file, isModule]) => `__vivarium.share(${quote(tree.inside(file))}, ${isModule}, () => require(${quote(file)}));`,
  );
  const compact = { minifyWhitespace: true, lineLimit: 500, legalComments: "none", logLevel: "silent" };
  try {
    const built = await esbuild.build({
      ...compact,
      stdin: { contents: `import "shared:"; import ${quote(entry)};`, resolveDir: tree.dir },
      absWorkingDir: tree.dir,
      plugins: [plugin],
      bundle: true,
      write: false,
      metafile: true,
      platform: "node",
      format: "esm",
      target: "es2024",
      supported: { "dynamic-import": false },
      keepNames: true,
      tsconfigRaw: {},
      define: {
        "import.meta": "__here.meta",
        __dirname: "__here.dirname",
        __filename: "__here.filename",
        "require.resolve": "__here.require.resolve",
        "require.main": "__vivarium.main",
      },
    });
    let code = `(async function (__vivarium, require) {"use strict";${built.outputFiles[0].text}\n})`;
    // The runtime carries an AsyncLocalStorage's store through `then`, but not through `await`.
    if (code.includes("AsyncLocalStorage")) code = await withoutAwait(esbuild, code, compact);
    const filesWhere = (records, wanted) =>
      new Set(Object.keys(records).flatMap((name) => (wanted(records[name]) ? [join(tree.dir, name)] : [])));
    const left = filesWhere(Object.values(built.metafile.outputs)[0].inputs, (file) => file.bytesInOutput > 0);
    const used = new Set([...inputs].filter((file) => left.has(file) || file === entry));
    const modules = filesWhere(built.metafile.inputs, (file) => file.format === "esm");
    for (const files of [computing, threading]) for (const file of files) if (!used.has(file)) files.delete(file);
    return { code: Buffer.from(code), entry, inputs, used, modules, located, computing, threading, imports };
  } catch (error) {
    if (!error.errors) throw error;
    const lines = error.errors
      .slice(0, 5)
      .map(({ location, text }) => `\n  ${location?.file}:${location?.line}: ${text}`);
    throw new Refusal(`its code cannot be bundled:${lines.join("")}`);
  }
}

/** Rewrites async functions on promises. An empty one stays, since code writes it only to reach its prototype. */
async function withoutAwait(esbuild, code, options) {
  const empty = /\basync\s+function\s*(\*?)\s*\(\s*\)\s*\{\s*\}/g;
  const marked = code.replace(empty, (_, star) => `(__emptyAsync${star ? "Generator" : "Function"})`);
  const supported = { "async-await": false, "async-generator": false, "for-await": false };
  const lowered = (await esbuild.transform(marked, { ...options, supported })).code;
  return lowered
    .replaceAll("__emptyAsyncGenerator", " (async function*(){})")
    .replaceAll("__emptyAsyncFunction", " (async function(){})");
}
