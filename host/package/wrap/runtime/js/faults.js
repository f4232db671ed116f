// Node's codes and words for the numbers that `vivarium:files` throws.

const WAY = "Give the server a folder with --dir PATH:rw, and its own setting for where to write";

/** Each number that is not negative is a case of WASI's `error-code`. */
const FAULTS = {
  [-2]: ["EROFS", 30, `the path is outside the server's folders. ${WAY}`],
  [-1]: ["EROFS", 30, `the path is inside the plugin file, which is read-only. ${WAY}`],
  0: ["EACCES", 13, "permission denied"],
  1: ["EAGAIN", 11, "resource temporarily unavailable"],
  3: ["EBADF", 9, "bad file descriptor"],
  4: ["EBUSY", 16, "resource busy or locked"],
  6: ["EDQUOT", 122, "disk quota exceeded"],
  7: ["EEXIST", 17, "file already exists"],
  8: ["EFBIG", 27, "file too large"],
  9: ["EILSEQ", 84, "illegal byte sequence"],
  12: ["EINVAL", 22, "invalid argument"],
  13: ["EIO", 5, "i/o error"],
  14: ["EISDIR", 21, "illegal operation on a directory"],
  15: ["ELOOP", 40, "too many symbolic links encountered"],
  16: ["EMLINK", 31, "too many links"],
  18: ["ENAMETOOLONG", 36, "name too long"],
  20: ["ENOENT", 2, "no such file or directory"],
  22: ["ENOMEM", 12, "not enough memory"],
  23: ["ENOSPC", 28, "no space left on device"],
  24: ["ENOTDIR", 20, "not a directory"],
  25: ["ENOTEMPTY", 39, "directory not empty"],
  27: ["ENOTSUP", 95, "operation not supported"],
  31: ["EPERM", 1, "operation not permitted"],
  33: ["EROFS", 30, "read-only file system"],
  35: ["ETXTBSY", 26, "text file is busy"],
  36: ["EXDEV", 18, "cross-device link not permitted"],
};

export const [EEXIST, EINVAL, EISDIR, ENOENT, EPERM] = [7, 12, 14, 20, 31];
const EIO = 13;

/** What the skeleton makes an error of. Anything but a number is an error already, and is thrown again. */
export function describe(fault, syscall, path, dest) {
  if (typeof fault !== "number") throw fault;
  const [code, errno, message] = FAULTS[fault] ?? FAULTS[EIO];
  return { code, errno: -errno, message, syscall, path, dest };
}

export function errorOf(fault, syscall, path) {
  const { code, errno, message } = describe(fault, syscall, path);
  return Object.assign(new Error(`${code}: ${message}, ${syscall} '${path}'`), { errno, code, syscall, path });
}

/** A path as `vivarium:files` takes it. */
export function absolute(path) {
  if (path[0] === "/") return path;
  if (path === "") throw ENOENT;
  return `${process.cwd()}/${path}`;
}
