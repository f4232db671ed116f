"""The permissions of files, which WASI neither shows nor sets. The host does both, for a path in a given folder."""

import errno
import os
import posix
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from componentize_py_types import Err
from wit_world.imports import metadata, preopens
from wit_world.imports import wasi_filesystem_types as types

from .. import files
from ..patching import patch

_CODES = {
    types.ErrorCode.ACCESS: errno.EACCES,
    types.ErrorCode.NO_ENTRY: errno.ENOENT,
    types.ErrorCode.NOT_DIRECTORY: errno.ENOTDIR,
    types.ErrorCode.READ_ONLY: errno.EROFS,
}
_MORE_FIELDS = ("st_atime", "st_mtime", "st_ctime", "st_atime_ns", "st_mtime_ns", "st_ctime_ns")
_Path = str | bytes | os.PathLike[str]

# Each folder's path ends with a slash. The longest come first, since one folder may lie in another.
_folders: list[tuple[str, types.Descriptor]] = []
# The C library does not say which file a descriptor is, so `fchmod` looks for it among these.
_recent: deque[str] = deque(maxlen=64)
_real_stat, _real_open = os.stat, os.open


def _locate(path: _Path) -> tuple[types.Descriptor, str] | None:
    whole = os.path.join(os.getcwd(), os.fsdecode(path), "")
    for top, folder in _folders:
        if whole.startswith(top):
            return folder, whole.removeprefix(top).strip("/") or "."
    return None


def is_writable(path: str) -> bool:
    if place := _locate(path):
        with suppress(Err):
            metadata.access_at(*place, metadata.Rights.WRITE)
            return True
    return False


def _with_mode(real: Callable[..., os.stat_result], follows: bool) -> Callable[..., os.stat_result]:
    def status(path: _Path | int, *, dir_fd: int | None = None, **options: bool) -> os.stat_result:
        found = real(path, dir_fd=dir_fd, **options)
        if isinstance(path, int) or dir_fd is not None or stat.S_IMODE(found.st_mode) or not (place := _locate(path)):
            return found
        try:
            mode = stat.S_IMODE(metadata.status_at(*place, options.get("follow_symlinks", follows)).mode)
        except Err:
            return found
        fields: Any = (found.st_mode | mode, *found[1:])
        return os.stat_result(fields, {name: getattr(found, name) for name in _MORE_FIELDS})

    return staticmethod(status)


def _chmod(path: _Path | int, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    if dir_fd is not None or not follow_symlinks:
        raise NotImplementedError("chmod: dir_fd and follow_symlinks unavailable on this platform")
    path = _path_of(path) if isinstance(path, int) else path
    code = errno.ENOENT
    if place := _locate(path):
        folder, inner = place
        try:
            how = types.PathFlags.SYMLINK_FOLLOW, inner, types.OpenFlags(0), types.DescriptorFlags.READ
            with folder.open_at(*how) as file:
                return metadata.set_mode(file, stat.S_IMODE(mode))
        except Err as failure:
            code = _CODES.get(failure.value, errno.EPERM)
    raise OSError(code, os.strerror(code), os.fspath(path))


def _path_of(descriptor: int) -> str:
    wanted = os.fstat(descriptor)
    for path in reversed(list(_recent)):
        with suppress(OSError):
            if os.path.samestat(wanted, _real_stat(path)):
                return path
    raise OSError(errno.ENOSYS, "the sandbox sets permissions by path, and no longer knows that of this descriptor")


def _open(path: _Path, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    """A new file gets the host's usual permissions, so only a wish for fewer needs anything done."""
    if dir_fd is not None:
        return _real_open(path, flags, mode, dir_fd=dir_fd)
    _recent.append(os.fsdecode(path))
    is_private = flags & os.O_CREAT and mode & 0o044 != 0o044 and not os.path.lexists(path)
    descriptor = _real_open(path, flags, mode)
    if is_private:
        with suppress(OSError):
            _chmod(path, mode)
    return descriptor


def install() -> None:
    # Like a builtin, a static method binds to no instance when a class keeps it.
    functions = {"chmod": staticmethod(_chmod), "fchmod": staticmethod(_chmod), "open": staticmethod(_open)}
    functions |= {"stat": _with_mode(os.stat, follows=True), "lstat": _with_mode(os.lstat, follows=False)}
    for owner in (posix, os):
        patch(owner, **functions)


def find_folders() -> list[str]:
    """Returns the paths of the folders that this instance was given."""
    found = {os.path.join("/", path, ""): folder for folder, path in preopens.get_directories()}
    _folders[:] = sorted(found.items(), key=lambda pair: -len(pair[0]))
    files.observers.append(_recent.append)
    return list(found)
