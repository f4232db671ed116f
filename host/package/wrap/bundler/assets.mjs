// Chooses the files that a server may read at run time, which must travel with its bundle.

import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";

const MAX_FILE_BYTES = 96 << 20;
const MAX_BYTES = 128 << 20;
const USELESS = /\.(map|d\.[cm]?ts|tsbuildinfo|node|exe|dll|so|dylib)$/;
const CODE = /\.[cm]?[jt]sx?$|\/(readme|changelog|history)[^/]*$/i;

export const SCRIPT = /\.[cm]?js$/;

export function* walk(dir, hasDotFiles = false) {
  for (const entry of readdirSync(dir, { withFileTypes: true })) {
    if ((entry.name.startsWith(".") && !hasDotFiles) || entry.name === "node_modules") continue;
    if (entry.isDirectory()) yield* walk(join(dir, entry.name), hasDotFiles);
    if (entry.isFile()) yield join(dir, entry.name);
  }
}

/**
 * The server's own files, the data of each dependency that asks where it is (`located`), the modules that may be loaded
 * at run time (`sources`), and the package.json and licence of all whose code travels.
 */
export function assets(tree, server, { inputs, located }, sources, notes) {
  const wanted = [...walk(server.dir, !server.published)].filter((file) => server.published?.has(file) ?? true);
  const asking = new Set([...located].map((file) => tree.packageOf(file)));
  for (const dir of new Set([...inputs, ...sources].map((file) => tree.packageOf(file)))) {
    if (dir === server.dir || !existsSync(join(dir, "package.json"))) continue;
    const kept = (file) =>
      asking.has(dir) ? !CODE.test(file) : /^\/(package\.json|licen[cs]e[^/]*)$/i.test(file.slice(dir.length));
    wanted.push(...[...walk(dir)].filter(kept));
  }
  let total = 0;
  const useful = wanted.filter((file) => !USELESS.test(file) && !(inputs.has(file) && CODE.test(file)));
  return [...new Set([...useful, ...sources])]
    .map((file) => ({ file, size: statSync(file).size }))
    .sort((a, b) => a.size - b.size)
    .filter(({ file, size }) => {
      const fits = size <= MAX_FILE_BYTES && (total += size) <= MAX_BYTES;
      if (!fits)
        notes.add(`${tree.inside(file)} is too large to travel in the plugin (${Math.ceil(size / 2 ** 20)} MiB)`);
      return fits;
    })
    .map(({ file }) => file);
}
