// Finds the file that a module's name means, by Node's rules. The bundler uses this too, so the files that travel in a
// plugin are the ones that are looked for in it.

const ENDINGS = ["", ".js", ".json", ".node"];

const parent = (path) => path.slice(0, path.lastIndexOf("/")) || "/";

function* upFrom(dir) {
  for (; dir !== "/"; dir = parent(dir)) yield dir;
  yield "";
}

export class Resolver {
  #fs;
  #path;
  #maps;
  #manifests = new Map();

  /** `maps` gives the library that reads the `exports` and `imports` of a package.json. */
  constructor(fs, path, maps) {
    [this.#fs, this.#path, this.#maps] = [fs, path, maps];
  }

  /**
   * @param {string} specifier
   * @param {string} from The file that names it.
   * @param {"import" | "require"} kind
   * @returns {string | undefined} Its real path.
   */
  resolve(specifier, from, kind) {
    const dir = parent(from);
    let found;
    if (/^(\.\.?(\/|$)|\/)/.test(specifier)) found = this.#fileOrFolder(this.#path.resolve(dir, specifier));
    else if (specifier.startsWith("#")) found = this.#imported(specifier, from, kind);
    else found = this.#inPackage(specifier, from, kind);
    return found && this.#fs.realpathSync(found);
  }

  /** The nearest package.json above a file within its package, and its folder. */
  scope(file) {
    for (const dir of upFrom(parent(file))) {
      if (dir.endsWith("/node_modules")) break;
      const manifest = this.#manifest(dir);
      if (manifest) return { dir, manifest };
    }
    return undefined;
  }

  #manifest(dir) {
    const file = `${dir}/package.json`;
    if (!this.#manifests.has(dir) && this.#isFile(file)) {
      this.#manifests.set(dir, JSON.parse(this.#fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "")));
    }
    return this.#manifests.get(dir);
  }

  #isFile(path) {
    return this.#fs.existsSync(path) && this.#fs.statSync(path).isFile();
  }

  #file(base) {
    return ENDINGS.map((ending) => base + ending).find((path) => this.#isFile(path));
  }

  #fileOrFolder(base) {
    const file = this.#file(base);
    if (file) return file;
    const main = this.#manifest(base)?.main;
    const start = typeof main === "string" && this.#path.join(base, main);
    return (start && (this.#file(start) ?? this.#file(`${start}/index`))) || this.#file(`${base}/index`);
  }

  /** The library throws if the map has no such entry. */
  #mapped(map, manifest, entry, kind) {
    try {
      return this.#maps()[map](manifest, entry, { require: kind === "require" })?.[0];
    } catch {
      return undefined;
    }
  }

  #imported(specifier, from, kind) {
    const scope = this.scope(from);
    const target = scope && this.#mapped("imports", scope.manifest, specifier, kind);
    return target && this.resolve(target, `${scope.dir}/package.json`, kind);
  }

  #inPackage(specifier, from, kind) {
    const [, name, rest] = specifier.match(/^((?:@[^/]+\/)?[^/]*)(.*)$/s);
    const own = this.scope(from);
    const folders = [...upFrom(parent(from))].map((dir) => `${dir}/node_modules/${name}`);
    if (own?.manifest.name === name && own.manifest.exports) folders.unshift(own.dir);
    for (const dir of folders) {
      const manifest = this.#manifest(dir);
      if (manifest?.exports) {
        const target = this.#mapped("exports", manifest, `.${rest}`, kind);
        return target && this.#file(this.#path.join(dir, target));
      }
      const found = this.#fileOrFolder(dir + rest);
      if (found) return found;
    }
    return undefined;
  }
}
