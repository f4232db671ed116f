// Makes the attachment of a wrapped server:  node main.mjs TOOLS_PREFIX npm|folder SOURCE [BIN]
//
// Works in the current folder, which is empty. Leaves `attachment` there, and prints a report in JSON.
// This runs outside the sandbox, so it reads the package's code and never runs it.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { assets } from "./assets.mjs";
import { bundle } from "./bundle.mjs";
import { foreseen } from "./foreseen.mjs";
import { entryOf, fromFolder, fromRegistry } from "./install.mjs";
import { loadedLater } from "./later.mjs";
import { Refusal, ROOT, Tree } from "./tree.mjs";

const [prefix, kind, source, bin] = process.argv.slice(2);
const tool = createRequire(join(prefix, "package.json"));
const [esbuild, acorn] = [tool("esbuild"), tool("acorn")];
/** What the launcher evaluates only once it loads a module at run time, or WebAssembly is used. */
const LIBRARIES = ["acorn", "polywasm", "resolve.exports"];

async function library(name) {
  const entryPoints = [tool.resolve(name)];
  const built = await esbuild.build({ entryPoints, bundle: true, minify: true, globalName: "library", write: false });
  return Buffer.from(`(() => {${built.outputFiles[0].text}return library;})()`);
}

/** The bundle, and the files of the modules that may be loaded beside it. */
async function code(tree, server, entry) {
  const bundled = await bundle({ esbuild, acorn }, tree, entry);
  const { sources, shared } = loadedLater(tree, server, bundled, tool("resolve.exports"));
  if (shared.size === 0) return { bundled, sources };
  try {
    const kinds = new Map([...shared].map((file) => [file, bundled.modules.has(file)]));
    return { bundled: await bundle({ esbuild, acorn }, tree, entry, kinds), sources };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    // esbuild cannot share a module that has a top-level `await`, so the loader gets copies instead.
    return {
      bundled,
      sources: loadedLater(tree, server, { ...bundled, inputs: new Set() }, tool("resolve.exports")).sources,
    };
  }
}

async function launcher() {
  const entryPoints = [fileURLToPath(new URL("../launcher/main.js", import.meta.url))];
  const built = await esbuild.build({ entryPoints, bundle: true, minify: true, globalName: "main", write: false });
  return Buffer.from(`(() => {${built.outputFiles[0].text}return main.launch;})()\0`);
}

async function wrap() {
  const tree = new Tree("tree");
  const server = kind === "npm" ? fromRegistry(tree, source) : fromFolder(tree, source);
  const entry = entryOf(tree, server, bin);
  const { bundled, sources } = await code(tree, server, entry);
  const notes = new Set();
  const blobs = [];
  let length = 0;
  function keep(bytes) {
    blobs.push(bytes);
    length += bytes.length;
    return [length - bytes.length, bytes.length];
  }
  const index = { entry: tree.inside(entry), bundle: keep(bundled.code), scripts: {}, files: {} };
  // A server compares its own path with `process.argv`, even if it has no use for its source.
  index.files[tree.inside(entry)] = keep(Buffer.alloc(0));
  for (const file of assets(tree, server, bundled, sources, notes)) {
    index.files[tree.inside(file)] = keep(readFileSync(file));
  }
  for (const name of LIBRARIES) {
    index.scripts[name] = keep(await library(name));
    const dir = join(prefix, "node_modules", name);
    const licence = readdirSync(dir).find((file) => /^licen[cs]e/i.test(file));
    index.files[`${ROOT}/.launcher/${name}/${licence}`] = keep(readFileSync(join(dir, licence)));
  }
  writeFileSync("attachment", Buffer.concat([await launcher(), Buffer.from(`${JSON.stringify(index)}\0`), ...blobs]));
  const text = (value) => (typeof value === "string" ? value : "");
  const { name, version, description } = server.manifest;
  const about = { name: text(name), version: text(version), description: text(description) };
  return { ...about, notes: [...notes], foreseen: foreseen(tree, server, bundled) };
}

try {
  console.log(JSON.stringify({ wrapped: await wrap() }));
} catch (error) {
  if (!(error instanceof Refusal)) throw error;
  console.log(JSON.stringify({ refused: error.message }));
}
