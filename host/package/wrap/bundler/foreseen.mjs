// What a server's code shows that some call may want, and that the sandbox lacks.

import { existsSync } from "node:fs";
import { join } from "node:path";

/** Many libraries can start a program and seldom do, so only the server's own imports count. */
const RUNS_PROGRAMS = /^((node:)?child_process|cross-spawn|execa|nano-spawn|node-pty|shelljs|simple-git|tinyexec|zx)$/;
const DRIVES_BROWSER =
  /^((playwright|patchright|puppeteer)(-core|-extra)?|chrome-(launcher|remote-interface)|selenium-webdriver|webdriverio|open)$/;

/** `bundled` is what `bundle` found. */
export function foreseen(tree, server, bundled) {
  const name = (dir) => (dir === server.dir ? String(server.manifest.name ?? "the server") : tree.nameOf(dir));
  const imports = bundled.imports.filter(({ importer }) => bundled.used.has(importer));
  const importers = (wanted) => imports.filter(wanted).map(({ importer }) => tree.packageOf(importer));
  const isOwn = (file) => tree.packageOf(file) === server.dir;
  const used = [...new Set([...bundled.used].map((file) => tree.packageOf(file)))];
  const addOns = [
    ...importers(({ specifier }) => specifier.endsWith(".node")),
    ...used.filter((dir) => existsSync(join(dir, "binding.gyp"))),
  ];
  const isWanted = (dir) => !tree.isOptional(dir) || name(dir) in (server.manifest.optionalDependencies ?? {});
  const found = {
    subprocess: importers(({ importer, specifier }) => isOwn(importer) && RUNS_PROGRAMS.test(specifier)),
    browser: importers(({ specifier }) => DRIVES_BROWSER.test(specifier)),
    "add-on": addOns.filter(isWanted),
  };
  return Object.entries(found)
    .filter(([, dirs]) => dirs.length > 0)
    .map(([kind, dirs]) => ({ kind, packages: [...new Set(dirs.map(name))].sort() }));
}
