// Mends the parts of the skeleton's `node:fs` that fall short of Node's, or are slow. `files.js` lies beneath them all.

import * as system from "vivarium:files";

import { absolute, errorOf } from "./faults.js";

const ENOTDIR = 24;

/** The skeleton's own asks the C library, which knows nothing of the package or the way to a folder. */
function keepWorkingFolder() {
  let current = "/";
  process.cwd = () => current;
  process.chdir = (path) => {
    try {
      if (!system.status(absolute(path), true).isDirectory) throw ENOTDIR;
      current = system.real_path(absolute(path));
    } catch (fault) {
      throw errorOf(fault, "chdir", path);
    }
  };
}

export function mendFs() {
  const fs = globalThis.require("node:fs");
  const { promises } = fs;
  const { appendFile, readFile } = promises;
  const { existsSync } = fs;
  const isHandle = (file) => file instanceof promises.FileHandle;

  // These ignore some of their options, which the blocking ones heed.
  for (const name of ["copyFile", "cp", "lutimes", "readdir", "readlink"]) {
    const blocking = fs[`${name}Sync`];
    promises[name] = async (...given) => blocking(...given);
  }
  const { appendFileSync, readFileSync, realpathSync } = fs;
  promises.appendFile = async (file, data, options) =>
    (isHandle(file) ? appendFile : appendFileSync)(file, data, options);
  promises.readFile = async (file, options) =>
    (isHandle(file) || options?.signal ? readFile : readFileSync)(file, options);
  promises.realpath = async (path, options) => {
    if (typeof path !== "string" || options !== undefined) return realpathSync.native(path, options);
    try {
      return system.real_path(absolute(path));
    } catch (fault) {
      throw errorOf(fault, "realpath", path);
    }
  };

  const { fileURLToPath } = globalThis.require("node:url");
  fs.existsSync = (path) => {
    if (path instanceof URL) return path.protocol === "file:" && existsSync(fileURLToPath(path));
    return existsSync(Buffer.isBuffer(path) ? path.toString() : path);
  };
  keepWorkingFolder();
}
