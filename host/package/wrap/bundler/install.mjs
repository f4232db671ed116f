// Gets a package and its dependencies into the tree, without running anything of theirs.

import { spawnSync } from "node:child_process";
import { cpSync, existsSync, lstatSync, readFileSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";

import { Refusal, readJson } from "./tree.mjs";

/** Variables, since they outrank any .npmrc. */
const SETTINGS = {
  NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} --import=${new URL("childless.mjs", import.meta.url)}`,
  npm_config_ignore_scripts: "true",
  npm_config_install_links: "false",
  npm_config_bin_links: "false",
  npm_config_package_lock: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_update_notifier: "false",
  npm_config_loglevel: "error",
};

function npm(tree, command, ...rest) {
  const ran = spawnSync("npm", [command, "--prefix", tree.dir, ...rest], {
    cwd: tree.dir,
    env: { ...process.env, ...SETTINGS },
    encoding: "utf8",
    maxBuffer: 1 << 28,
  });
  if (ran.error) throw new Refusal(`cannot run npm, which comes with Node.js: ${ran.error.message}`);
  if (ran.status === 0) return ran.stdout;
  const code = ran.stderr.match(/^npm (?:error|ERR!) code (\w+)/m)?.[1];
  if (code === "E404" || code === "ETARGET") {
    const spec =
      ran.stderr
        .match(/'([^'\s]+@[^'\n]*)'|found for (.*)\.$/m)
        ?.slice(1)
        .find(Boolean) ?? "a package";
    const what = code === "E404" ? spec.replace(/(?<=.)@[^@]*$/, "") : `the version ${spec}`;
    throw new Refusal(`${what} was not found in the npm registry`);
  }
  if (/^VIVARIUM_REFUSED_SPAWN$|^npm (error|ERR!) .*\bgit\b/m.test(ran.stderr)) {
    throw new Refusal(
      "it has a dependency from git, or one that must be built, which would run its code outside the sandbox",
    );
  }
  throw new Refusal(`npm could not ${command} it:\n${ran.stderr.replace(/^npm (error|ERR!)/gm, " ").trimEnd()}`);
}

const REMOTE = /^(https?|git(\+ssh|\+https)?|npm|github|gitlab|bitbucket):/;

/** The paths that a lock file has npm copy from. A link is no copy, and is caught where it is followed. */
function* copied(entry) {
  if (!(entry instanceof Object) || entry.link === true) return;
  const { resolved, version } = entry;
  // With no address npm goes by the version, which can be a path too.
  const source = resolved || (/^[.~]|[/:\\]/.test(version) && version);
  if (typeof source === "string" && !REMOTE.test(source)) yield source.replace(/^file:/, "");
  for (const inner of Object.values(entry)) yield* copied(inner);
}

function copiedBy(dir, lock) {
  const sources = existsSync(join(dir, lock)) ? [...copied(readJson(join(dir, lock)))] : [];
  return sources.map((source) => ({ source, path: resolve(dir, source) }));
}

function install(tree, ...rest) {
  // Read first, since npm rewrites these, and leaves some paths out of its own record.
  const own = ["npm-shrinkwrap.json", "package-lock.json"].flatMap((lock) => copiedBy(tree.dir, lock));
  npm(tree, "install", "--prefer-offline", "--omit=dev", ...rest);
  const theirs = Object.keys(tree.installed).flatMap((dir) => copiedBy(join(tree.dir, dir), "npm-shrinkwrap.json"));
  for (const { source, path } of [...own, ...theirs, ...copiedBy(tree.dir, "node_modules/.package-lock.json")]) {
    // npm gives these characters a meaning, and so would have read another path.
    if (/^~|[%#?:\\\t\r\n]/.test(source) || !existsSync(path) || !tree.holds(path))
      throw new Refusal(`it depends on ${path}, which is outside the package`);
  }
}

export function fromRegistry(tree, spec) {
  writeFileSync(join(tree.dir, "package.json"), "{}");
  install(tree, "--", spec);
  const [name] = Object.keys(readJson(join(tree.dir, "package.json")).dependencies);
  const dir = join(tree.dir, "node_modules", name);
  return { dir, manifest: readJson(join(dir, "package.json")) };
}

/** Works on a copy without links or dot-files, so that no .npmrc, .env or file from elsewhere takes part. */
export function fromFolder(tree, folder) {
  if (lstatSync(join(folder, "package.json"), { throwIfNoEntry: false })?.isSymbolicLink())
    throw new Refusal("its package.json is a link, and no link is followed");
  const manifest = readJson(join(folder, "package.json"));
  const plain = (stats) => stats.isFile() || stats.isDirectory();
  // npm would take addresses from a yarn.lock too.
  const isLeftOut = (path) => /^(\.(?!(git|npm)ignore$)|(node_modules|yarn\.lock)$)/i.test(basename(path));
  const filter = (path) => path === folder || (!isLeftOut(path) && plain(lstatSync(path)));
  cpSync(folder, tree.dir, { recursive: true, filter });
  const copy = join(tree.dir, "package.json");
  writeFileSync(
    copy,
    JSON.stringify({ name: "server", version: "0.0.0", ...manifest, scripts: {}, devDependencies: {} }),
  );
  install(tree);
  // What the author keeps out of git is not for a plugin file either.
  const ignored = [".npmignore", ".gitignore"].map((name) => join(folder, name)).find(existsSync);
  if (ignored) writeFileSync(join(tree.dir, ".npmignore"), readFileSync(ignored));
  const [packed] = Object.values(JSON.parse(npm(tree, "pack", "--dry-run", "--json")));
  writeFileSync(copy, JSON.stringify(manifest));
  return { dir: tree.dir, manifest, published: new Set(packed.files.map(({ path }) => join(tree.dir, path))) };
}

/** The script that `npx` would run, or else the package's main module. */
export function entryOf(tree, { dir, manifest }, chosen) {
  const own = basename(String(manifest.name));
  const bins = typeof manifest.bin === "string" ? { [own]: manifest.bin } : { ...manifest.bin };
  const names = Object.keys(bins);
  const name = chosen ?? (new Set(Object.values(bins)).size === 1 ? names[0] : own);
  if (!Object.hasOwn(bins, name) && (chosen || names.length > 0)) {
    throw new Refusal(`name one of its programs with --bin. It has: ${names.join(", ") || "none"}`);
  }
  const script = String(Object.hasOwn(bins, name) ? bins[name] : (manifest.main ?? "index.js"));
  const path = [join(dir, script), join(dir, `${script}.js`)].find(
    (file) => existsSync(file) && statSync(file).isFile(),
  );
  if (!path)
    throw new Refusal(`it has no ${script}\n  Vivarium runs no build script. If the package has one, run it first.`);
  if (!tree.holds(path)) throw new Refusal(`its program ${script} is outside the package`);
  const bytes = readFileSync(path);
  if (bytes.subarray(0, 64).includes(0) || /^#!(?!.*\b(node|bun|tsx)\b)/.test(bytes.toString("utf8", 0, 200))) {
    throw new Refusal(`its program ${script} is not JavaScript, and the sandbox has no subprocesses`);
  }
  return realpathSync(path);
}
