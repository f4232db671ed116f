import { existsSync, mkdirSync, readFileSync, realpathSync } from "node:fs";
import { basename, join, relative } from "node:path";

/** Where a server finds its package. `runtime/files/tree.rs` knows this too. */
export const ROOT = "/wrapped";

/** Why a package cannot be wrapped, for the user. */
export class Refusal extends Error {}

/** The folder that holds the package and its dependencies. Nothing outside it goes into a plugin. */
export class Tree {
  /** @type {Record<string, {optional?: boolean}> | undefined} */
  #installed;

  /** @param {string} dir */
  constructor(dir) {
    mkdirSync(dir);
    this.dir = realpathSync(dir);
  }

  holds(path) {
    return `${realpathSync(path)}/`.startsWith(`${this.dir}/`);
  }

  /** Where the server finds this file in the sandbox. */
  inside(path) {
    return ROOT + path.slice(this.dir.length);
  }

  /** What npm says that it installed, by folder. */
  get installed() {
    const record = join(this.dir, "node_modules/.package-lock.json");
    return (this.#installed ??= existsSync(record) ? readJson(record).packages : {});
  }

  isOptional(dir) {
    return this.installed[relative(this.dir, dir)]?.optional === true;
  }

  /** The name by which the package in this folder is imported. */
  nameOf(dir) {
    return dir.split("/node_modules/").at(-1);
  }

  /** The folder of the package that has this file. */
  packageOf(path) {
    return this.dir + (path.slice(this.dir.length).match(/^.*\/node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? "");
  }
}

export function readJson(path) {
  try {
    return { ...JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, "")) };
  } catch (error) {
    throw new Refusal(`its ${basename(path)} cannot be read: ${error.message}`);
  }
}
