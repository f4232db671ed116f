// Stands in for the native module beneath the skeleton's `node:fs`, whose names and results these are. So every
// function there sees true modes, the packaged files and the standard streams.

import * as system from "vivarium:files";
import { wait_for_input, write_log, write_output } from "vivarium:host";

import { absolute, describe, EEXIST, EINVAL, EISDIR, ENOENT, EPERM } from "./faults.js";

const [WRITE_ONLY, CREATE, TRUNCATE, APPEND] = [0o1, 0o100, 0o1000, 0o2000];
const CHUNK_BYTES = 1 << 20;
const NULL = 3;
const DEVICES = { __proto__: null, "/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2, "/dev/null": NULL };
const DEVICE = {
  ...{ dev: 0, ino: 0, mode: 0o20666, nlink: 1, uid: 0, gid: 0, rdev: 0, size: 0, blksize: 4096, blocks: 0 },
  ...{ atimeMs: 0, mtimeMs: 0, ctimeMs: 0, birthtimeMs: 0, isFile: false, isDirectory: false, isSymlink: false },
};

const isDevice = (fd) => fd >= 0 && fd <= NULL;
const encode = (text) => Buffer.from(text);
const place = (position) => (typeof position === "bigint" || typeof position === "number" ? Number(position) : null);

/** A call that gives an error or nothing. Its first `paths` arguments name the files. */
const action =
  (syscall, paths, act) =>
  (...given) => {
    try {
      return void act(...given);
    } catch (fault) {
      return describe(fault, syscall, ...given.slice(0, paths));
    }
  };

/** A call that gives an object, perhaps with an error in it. */
const question = (syscall, ask) => (first, second, third, fourth, fifth) => {
  try {
    return ask(first, second, third, fourth, fifth);
  } catch (fault) {
    return { error: describe(fault, syscall, typeof first === "string" ? first : undefined) };
  }
};

const open = (path, flags, mode) => DEVICES[path] ?? system.open_file(absolute(path), flags, mode);
const close = (fd) => isDevice(fd) || system.close(fd);
const status = (path, follow) => (path in DEVICES ? DEVICE : system.status(absolute(path), follow));

function read(fd, length, position) {
  if (!isDevice(fd)) return system.read(fd, length, place(position));
  return fd === 0 ? wait_for_input(length) : new Uint8Array();
}

function write(fd, bytes, position) {
  if (!isDevice(fd)) system.write(fd, bytes, place(position));
  if (fd === 1) write_output(bytes);
  if (fd === 2) write_log(bytes);
  return { bytesWritten: bytes.length };
}

function withFile(path, flags, mode, act) {
  const fd = open(path, flags, mode);
  try {
    return act(fd);
  } finally {
    close(fd);
  }
}

function makeFolders(path, mode) {
  try {
    system.make_folder(path, mode);
  } catch (fault) {
    if (fault === EEXIST && status(path, true).isDirectory) return;
    if (fault !== ENOENT) throw fault;
    makeFolders(path.replace(/\/+[^/]+\/*$/, "") || "/", mode);
    if (!system.exists(path)) system.make_folder(path, mode);
  }
}

function removeAll(path, isFolder) {
  if (isFolder) {
    const [names, kinds] = system.list(path);
    names.forEach((name, index) => removeAll(`${path}/${name}`, kinds[index] === 2));
  }
  system.remove(path, isFolder);
}

function copy(from, to) {
  const { dev, ino, mode, isDirectory } = status(from, true);
  if (isDirectory) throw EISDIR;
  const old = fs_exists(to) && status(to, true);
  if (old && old.dev === dev && old.ino === ino) return;
  withFile(from, 0, 0, (source) =>
    withFile(to, WRITE_ONLY | CREATE | TRUNCATE, mode & 0o777, (target) => {
      for (let bytes; (bytes = read(source, CHUNK_BYTES)).length > 0;) write(target, bytes);
    }),
  );
}

function setMode(fd, mode) {
  const number = typeof mode === "string" ? parseInt(mode, 8) : mode;
  if (!(number >= 0)) throw EINVAL;
  system.set_mode(fd, number);
}

/** The server sees the host's user as user 0, and can give a file to no other. */
function own(found, user, group) {
  if ([user, group].some((id) => id !== found.uid && id >>> 0 !== -1 >>> 0)) throw EPERM;
}

export const fs_stat = question("stat", (path) => ({ stat: status(path, true) }));
export const fs_lstat = question("lstat", (path) => ({ stat: status(path, false) }));
export const fs_fstat = question("fstat", (fd) => ({ stat: isDevice(fd) ? DEVICE : system.file_status(fd) }));
export const fs_exists = (path) => path in DEVICES || (path !== "" && system.exists(absolute(path)));
export const fs_access = action("access", 1, (path, mode) => path in DEVICES || system.access(absolute(path), mode));
export const fs_readlink = question("readlink", (path) => ({ result: system.read_link(absolute(path)) }));
export const fs_realpath = question("realpath", (path) => ({ result: system.real_path(absolute(path)) }));
export { fs_realpath as fs_loader_realpath, fs_realpath as fs_esm_loader_realpath };

export const fs_readdir = question("scandir", (path, withTypes) => {
  const [names, kinds] = system.list(absolute(path));
  return { entries: withTypes ? names.map((name, index) => ({ name, fileType: kinds[index] })) : names };
});

export function fs_read_file(path, _most, isText) {
  try {
    if (path in DEVICES) {
      const buffer = globalThis.require("node:fs").readFileSync(DEVICES[path]);
      return isText ? { text: buffer.toString() } : { buffer };
    }
    const contents = system.read_file(absolute(path), isText);
    return isText ? { text: contents } : { buffer: contents };
  } catch (fault) {
    return { error: fault === EISDIR ? describe(fault, "read") : describe(fault, "open", path) };
  }
}

export const fs_open = question("open", (path, flags, mode) => ({ fd: open(path, flags, mode) }));
export const fs_close = action("close", 0, close);
export const fs_read = question("read", (fd, length, position) => {
  const buffer = read(fd, length, position);
  return { buffer, bytesRead: buffer.length };
});
export const fs_write_buffer = question("write", (fd, bytes, offset, length, position) =>
  write(fd, bytes.subarray(offset, offset + length), position),
);
export const fs_write_string = question("write", (fd, text, position) => write(fd, encode(text), position));
export const fs_append_file = action("open", 1, (path, bytes) =>
  withFile(path, WRITE_ONLY | CREATE | APPEND, 0o666, (fd) => write(fd, bytes)),
);
export const fs_append_file_string = (path, text) => fs_append_file(path, encode(text));
export const fs_fsync = action("fsync", 0, (fd) => isDevice(fd) || system.sync(fd));
export { fs_fsync as fs_fdatasync };
export const fs_ftruncate = action("ftruncate", 0, system.set_size);
export const fs_truncate = action("open", 1, (path, size) =>
  withFile(path, WRITE_ONLY, 0, (fd) => system.set_size(fd, size)),
);
export const fs_copy_file = action("copyfile", 2, copy);

export const fs_fchmod = action("fchmod", 0, setMode);
export const fs_chmod = action("chmod", 1, (path, mode) => withFile(path, 0, 0, (fd) => setMode(fd, mode)));
export const fs_chown = action("chown", 1, (path, user, group) => own(status(path, true), user, group));
export const fs_lchown = action("lchown", 1, (path, user, group) => own(status(path, false), user, group));
export const fs_fchown = action("fchown", 0, (fd, user, group) => own(system.file_status(fd), user, group));
export const fs_futimes = action("futime", 0, system.set_times);
export const fs_utimes = action("utime", 1, (path, ...times) => system.set_times_at(absolute(path), true, ...times));
export const fs_lutimes = action("lutime", 1, (path, ...times) => system.set_times_at(absolute(path), false, ...times));

export const fs_mkdir = action("mkdir", 1, (path, recursive, mode) =>
  (recursive ? makeFolders : system.make_folder)(absolute(path), mode),
);
export const fs_mkdtemp = question("mkdtemp", (prefix) => {
  const result = prefix + crypto.randomUUID().slice(0, 6);
  system.make_folder(absolute(result), 0o700);
  return { result };
});
export const fs_rmdir = action("rmdir", 1, (path) => system.remove(absolute(path), true));
export const unlink = action("unlink", 1, (path) => system.remove(absolute(path), false));
export const rename = action("rename", 2, (from, to) => system.rename(absolute(from), absolute(to)));
export const fs_link = action("link", 2, (from, to) => system.link(absolute(from), absolute(to)));
export const fs_symlink = action("symlink", 2, (target, path) => system.symbolic_link(target, absolute(path)));

export function fs_rm(path, recursive, force) {
  const { stat, error } = fs_lstat(path);
  if (error) return force && error.code === "ENOENT" ? undefined : error;
  if (stat.isDirectory && !recursive) return describe(EISDIR, "rm", path);
  return action("rm", 1, () => removeAll(absolute(path), stat.isDirectory))(path);
}
