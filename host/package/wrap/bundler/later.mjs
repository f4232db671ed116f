// Chooses the modules that a server may load at run time, whose source must travel with its bundle: the scripts of
// workers, packages that are named by a string, and the server's own plug-ins.

import * as fs from "node:fs";
import { isBuiltin } from "node:module";
import * as path from "node:path";

import { Resolver } from "../launcher/resolver.js";
import { SCRIPT, walk } from "./assets.mjs";
import { readJson } from "./tree.mjs";

/** A name in a string is only a hint, so what it brings along is bounded. */
const MAX_BYTES_EACH = 12 << 20;
const MAX_BYTES = 32 << 20;
const IMPORTS = /\b(from|import\s*\(?|require\s*\()\s*["']([^"'\n]+)["']/g;
const STRINGS = /["'`]([@\w./-]{2,120})["'`]/g;
const RESOLVES = /(?:require\w*|import\.meta)\.resolve\(\s*["']([^"'\n]+)["']/g;
const NOT_FOR_RUNNING = /\/(__)?(tests?|examples?|scripts|benchmarks?|fixtures)(__)?\/|\.(test|spec|config)\.\w+$/;

const read = (file) => fs.readFileSync(file, "utf8");

/**
 * `bundled` is what `bundle` found. Gives the files that travel, and the bundled modules that the server's own
 * plug-ins import, which must be the same instances as the bundle's.
 */
export function loadedLater(tree, server, bundled, maps) {
  const resolver = new Resolver(
    { ...fs, existsSync: (file) => fs.existsSync(file) && tree.holds(file) },
    path,
    () => maps,
  );
  const [sources, shared] = [new Set(), new Set()];
  let total = 0;

  function locate(specifier, from, kind) {
    try {
      const found = isBuiltin(specifier) ? undefined : resolver.resolve(specifier, from, kind);
      return found && !found.endsWith(".node") && isPublished(found) ? found : undefined;
    } catch {
      // A package whose package.json cannot be read would not load under Node either.
      return undefined;
    }
  }

  function isPublished(file) {
    return !server.published || tree.packageOf(file) !== server.dir || server.published.has(file);
  }

  /** Takes a file and all that it imports, unless that is too much. It stops at what `isShared` accepts. */
  function take(seed, isShared) {
    const [found, met] = [new Set([seed]), []];
    let bytes = 0;
    for (const file of found) {
      if (sources.has(file)) continue;
      bytes += fs.statSync(file).size;
      if (bytes > MAX_BYTES_EACH || total + bytes > MAX_BYTES) return;
      for (const [, word, specifier] of SCRIPT.test(file) ? read(file).matchAll(IMPORTS) : []) {
        const next = locate(specifier, file, word.startsWith("require") ? "require" : "import");
        if (next && isShared?.(next)) met.push(next);
        else if (next) found.add(next);
      }
    }
    total += bytes;
    for (const file of found) sources.add(file);
    for (const file of met) shared.add(file);
  }

  const scriptsOf = (dir) =>
    [...walk(dir)].filter(
      (file) => SCRIPT.test(file) && !NOT_FOR_RUNNING.test(file.slice(dir.length)) && isPublished(file),
    );
  const computing = new Set([...bundled.computing].map((file) => tree.packageOf(file)));
  const threading = new Set([...bundled.threading].map((file) => tree.packageOf(file)));
  const dependencies = memoized((dir) => {
    const manifest = fs.existsSync(`${dir}/package.json`) ? readJson(`${dir}/package.json`) : {};
    return { ...manifest.dependencies, ...manifest.optionalDependencies, ...manifest.peerDependencies };
  });
  const startsThreads = (dir) =>
    threading.has(dir) || [...threading].some((other) => tree.nameOf(other) in dependencies(dir));
  const scripts = memoized(scriptsOf);

  /** What a bundled file names in strings: its package's dependencies, and scripts beside it. */
  function* named(file) {
    const [dir, source] = [tree.packageOf(file), read(file)];
    for (const [, specifier] of source.matchAll(RESOLVES)) yield locate(specifier, file, "require");
    if (bundled.threading.has(file) && source.includes("isMainThread")) yield file;
    const mayNamePackages = computing.has(dir) || (dir === server.dir && threading.size > 0);
    const mayNameScripts = bundled.located.has(file) && startsThreads(dir);
    if (!mayNamePackages && !mayNameScripts) return;
    const strings = new Set([...source.replace(IMPORTS, "").matchAll(STRINGS)].map((match) => match[1]));
    for (const text of strings) {
      if (mayNamePackages && Object.hasOwn(dependencies(dir), text.match(/^(@[^/]+\/)?[^/]*/)[0])) {
        yield* [locate(text, file, "require"), locate(text, file, "import")];
      } else if (mayNameScripts && SCRIPT.test(text)) {
        yield* scripts(dir).filter((script) => path.basename(script) === path.basename(text));
      }
    }
  }

  const code = [...bundled.used].filter((file) => !file.endsWith(".json"));
  for (const seed of new Set(code.flatMap((file) => [...named(file)]))) if (seed) take(seed);
  const listsPlugIns = (file) =>
    tree.packageOf(file) === server.dir ||
    (tree.nameOf(tree.packageOf(file)) in dependencies(server.dir) && read(file).includes("readdir"));
  if ([...bundled.computing].some(listsPlugIns)) {
    const isShared = (file) => bundled.inputs.has(file) && file !== bundled.entry;
    for (const file of scripts(server.dir)) if (!bundled.inputs.has(file)) take(file, isShared);
  }

  // The loader finds a package, and the kind of its files, by its package.json.
  for (const file of [...sources, ...shared]) {
    const manifests = [resolver.scope(file)?.dir, tree.packageOf(file)].map((dir) => `${dir}/package.json`);
    for (const manifest of manifests) if (fs.existsSync(manifest) && tree.holds(manifest)) sources.add(manifest);
  }
  return { sources, shared };
}

function memoized(compute) {
  const known = new Map();
  return (key) => (known.has(key) ? known : known.set(key, compute(key))).get(key);
}
