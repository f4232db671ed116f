// The plugin, its packages, the SDK and the web's globals as one module.

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { createRequire, isBuiltin } from "node:module";
import { basename, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { lineTable } from "./lines.js";

const SDK = fileURLToPath(new URL("../src/", import.meta.url));
const ENTRIES = ["src/index.ts", "src/index.js", "index.ts", "index.js"];
const TABLE = "/* lines */";
// esbuild's helper for `async` leaves a cycle of closures at each call, and collecting them costs more than the calls.
const OWN_ASYNC = "__async = globalThis.vivariumAsync; delete globalThis.vivariumAsync;";

function entryPoint() {
  const { main } = JSON.parse(readFileSync("package.json", "utf8").replace(/^\ufeff/, ""));
  const entry = [main ?? [], ENTRIES].flat().find(existsSync);
  if (!entry)
    throw new Error(`The plugin has no entry point. Write ${ENTRIES[0]}, or name a file as "main" in package.json.`);
  return resolve(entry);
}

/**
 * Says what to do about the errors that mean something particular in a plugin.
 * @param {import("esbuild").Message} message
 */
function advise(message) {
  const missing = /^Could not resolve "(.*)"$/.exec(message.text)?.[1];
  if (missing && isBuiltin(missing)) {
    const advice =
      "Use the web's APIs, the SDK's `files`, or a package made for browsers. " +
      "To run a server that was written for Node, use `vivarium wrap`.";
    return {
      ...message,
      text: `"${missing}" is part of Node, which a plugin does not have`,
      notes: [{ text: advice }],
    };
  }
  if (missing) return { ...message, notes: [{ text: "If it is a package, add it with `npm install`." }] };
  if (message.text.startsWith("Top-level await")) {
    return { ...message, text: "A plugin cannot await at the top level", notes: [{ text: "Await inside a handler." }] };
  }
  return message;
}

/**
 * A file's name as the plugin may hold it, with nothing of the folders around the project.
 * @param {string} path Relative to the project.
 */
function label(path) {
  const packaged = path.lastIndexOf("node_modules/");
  if (packaged >= 0) return path.slice(packaged);
  return path.includes("../") ? `../${basename(path)}` : path;
}

/**
 * @param {string} tools
 * @returns {Promise<{ code: string, explain(message: string): string }>} `explain` rewrites the engine's errors.
 */
export async function bundle(tools) {
  const load = createRequire(join(tools, "package.json"));
  /** @type {import("esbuild")} */
  const esbuild = load("esbuild");
  const [globals, plugin, exports] = [
    join(SDK, "runtime/globals.ts"),
    entryPoint(),
    join(SDK, "runtime/exports.ts"),
  ].map((path) => JSON.stringify(path));
  const report = (/** @type {import("esbuild").Message[]} */ messages, /** @type {"error" | "warning"} */ kind) =>
    esbuild.formatMessagesSync(messages.map(advise), { kind }).join("").trimEnd();

  const { outputFiles, metafile, warnings } = await esbuild
    .build({
      stdin: { contents: `import ${globals}; import ${plugin}; export * from ${exports};`, resolveDir: "." },
      bundle: true,
      format: "esm",
      platform: "browser",
      conditions: ["worker", "module"],
      target: "es2023",
      // The engine would never resume these. See ../src/runtime/loop.ts.
      supported: { "async-await": false, "async-generator": false, "for-await": false, "dynamic-import": false },
      define: { "process.env.NODE_ENV": '"production"' },
      // Always this copy, which matches the WIT.
      alias: { "vivarium-sdk": join(SDK, "index.ts") },
      external: ["vivarium:*", "wasi:*"],
      plugins: [polyfillsFrom(tools)],
      banner: { js: TABLE },
      footer: { js: OWN_ASYNC },
      outfile: "bundle.js",
      sourcemap: "external",
      sourcesContent: false,
      metafile: true,
      write: false,
      logLevel: "silent",
    })
    .catch((error) => {
      throw error.errors ? new Error(report(error.errors, "error")) : error;
    });
  if (warnings.length) console.error(report(warnings, "warning"));

  const [map, code] = outputFiles.map((file) => file.text);
  const { sources, mappings } = JSON.parse(map);
  const hidden = [realpathSync(tools), SDK];
  const isHidden = (/** @type {string} */ path) => hidden.some((folder) => resolve(path).startsWith(folder));
  const files = sources
    .map(decodeURIComponent)
    .map((/** @type {string} */ path) => (isHidden(path) ? null : label(path)));
  const table = lineTable(files, load("@jridgewell/sourcemap-codec").decode(mappings));
  // esbuild names each input in a comment, and a CommonJS one in a key too.
  const anonymous = code.replace(/^( *\/\/ | {2}")([^"\n]+)/gm, (whole, before, path) =>
    path in metafile.inputs ? before + label(path) : whole,
  );
  return { code: anonymous.replace(TABLE, () => table.declaration), explain: table.explain };
}

/**
 * Finds what the SDK imports among the tools, whatever versions the project has.
 * @param {string} tools
 * @returns {import("esbuild").Plugin}
 */
function polyfillsFrom(tools) {
  return {
    name: "polyfills",
    setup(build) {
      build.onResolve({ filter: /^(core-js|object-inspect|web-streams-polyfill)\b/ }, ({ path, importer, kind }) =>
        importer.startsWith(SDK) ? build.resolve(path, { resolveDir: tools, kind }) : undefined,
      );
    },
  };
}
