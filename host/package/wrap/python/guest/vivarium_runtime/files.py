"""Read-only files in the plugin file itself, under `/.plugin`.

The folders that a plugin is built from are gone when it runs. These files let it still import a module late, find a
codec, read a package's data and show source in a traceback, all through Python's ordinary machinery.
"""

import builtins
import errno
import io
import marshal
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import attachment

ROOT = "/.plugin"
_STDLIB = "/python"
# These cannot work without a screen, a process or a terminal.
_USELESS = {
    "curses",
    "ensurepip",
    "idlelib",
    "pydoc_data",
    "test",
    "tkinter",
    "turtle.py",
    "turtledemo",
    "venv",
    "_pyrepl",
}
_BUILD_FILES = ("__pycache__", "config-3", "site-packages")

# Each file's size and place, and each folder's names.
_files: dict[str, tuple[int, attachment.Place]] = {}
_folders: dict[str, list[str]] = {ROOT: []}
# Folders that lead to those that the sandbox was given, and that WASI does not show.
_ancestors: set[str] = {"/"}
# This is told each path outside `ROOT` that is asked about.
observers: list[Callable[[str], None]] = []


def install(*, runtime: str, index: str) -> None:
    """The index lists what the builder has put in the attachment. Its paths begin with `packages`, `src` or `sdk`."""
    _take(_STDLIB, f"{ROOT}/python", _USELESS)
    _take(runtime, f"{ROOT}/runtime", set())
    with open(index, "rb") as file:
        for path, entry in marshal.load(file).items():
            _add(f"{ROOT}/{path}", entry)
    for module in list(sys.modules.values()):
        if isinstance(path := vars(module).get("__path__"), list):
            path[:] = [ROOT + folder if folder.startswith(f"{_STDLIB}/") else folder for folder in path]
    # The bindings are all imported before the snapshot is taken.
    ours = (f"{ROOT}/{name}" for name in ("sdk", "src", "runtime/standins", "python", "packages"))
    sys.path[:] = [*filter(_folders.__contains__, ours), "/world", "/bundled"]
    for owners, name, function in (
        ((builtins, io), "open", _open),
        ((sys.modules["_io"], io), "open_code", _open_code),
        ((posix, os), "stat", _stat),
        ((posix, os), "lstat", _stat),
        ((posix, os), "access", _access),
        ((posix, os), "listdir", _listdir),
        ((posix, os), "scandir", _scandir),
    ):
        both = _Either(function, getattr(owners[0], name))
        for owner in owners:
            setattr(owner, name, both)


def exists(path: str) -> bool:
    return path in _files


def has(path: str) -> bool:
    """Whether this is one of the plugin's files or folders."""
    return path in _files or path in _folders


def size(path: str) -> int:
    return _files[path][0]


def show_ancestors(folders: Iterable[str]) -> None:
    """Lets a program walk down to these folders from `/`, as resolving a path does."""
    given = {os.path.normpath(os.path.join("/", folder)) for folder in folders}
    for folder in given:
        while (folder := os.path.dirname(folder)).strip("/"):
            _ancestors.add(folder)
    _ancestors.difference_update([path for path in _ancestors if any(_is_within(path, top) for top in given)])


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _take(real: str, path: str, skipped: set[str]) -> None:
    for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
        if entry.name in skipped or entry.name.startswith(_BUILD_FILES):
            continue
        if entry.is_dir():
            _take(entry.path, f"{path}/{entry.name}", set())
        else:
            with open(entry.path, "rb") as file:
                data = file.read()
            _add(f"{path}/{entry.name}", (len(data), attachment.add(data, 3)))


def _add(path: str, entry: tuple[int, attachment.Place]) -> None:
    _files[path] = entry
    is_new = True
    while is_new:
        path, _, name = path.rpartition("/")
        is_new = path not in _folders
        _folders.setdefault(path, []).append(name)


class _Either:
    """Calls one function for a path under `ROOT`, and another for the rest. Like a builtin, it binds to no instance."""

    def __init__(self, ours: Callable[..., Any], real: Callable[..., Any]) -> None:
        self._ours, self._real, self.__name__ = ours, real, real.__name__

    def __call__(self, *arguments: Any, **keywords: Any) -> object:  # noqa: ANN401
        path = arguments[0] if arguments else keywords.get("file", keywords.get("path"))
        if isinstance(path, (str, bytes, os.PathLike)):
            path = os.path.normpath(os.fsdecode(path))
            if path == ROOT or path.startswith(f"{ROOT}/") or self._is_made_up(path, keywords):
                keywords.pop("file", keywords.pop("path", None))
                return self._ours(path, *arguments[1:], **keywords)
            for observer in observers:
                observer(path)
        return self._real(*arguments, **keywords)

    def _is_made_up(self, path: str, keywords: dict[str, Any]) -> bool:
        if self._ours is _open:
            return path == os.devnull
        is_current = path == "." and keywords.get("dir_fd") is None
        return self._ours is _stat and (os.getcwd() if is_current else path) in _ancestors


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class _Null(io.BytesIO):
    def write(self, data: Any, /) -> int:  # noqa: ANN401
        return len(data)


def _open(
    path: str,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *_: object,
    **__: object,
) -> io.IOBase:
    if path == os.devnull:
        file: io.BytesIO = _Null()
    elif set(mode) & set("wax+"):
        raise _error(errno.EROFS, path)
    elif path in _files:
        file = io.BytesIO(attachment.read(_files[path][1]))
    else:
        raise _error(errno.EISDIR if path in _folders else errno.ENOENT, path)
    file.name = path
    return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)


def _open_code(path: str) -> io.IOBase:
    return _open(path, "rb")


def _stat(path: str, **_: object) -> os.stat_result:
    if path.startswith(ROOT) and not _access(path, os.F_OK):
        raise _error(errno.ENOENT, path)
    mode, length = (stat.S_IFREG | 0o444, size(path)) if path in _files else (stat.S_IFDIR | 0o555, 0)
    times = {"st_atime_ns": 0, "st_mtime_ns": 0, "st_ctime_ns": 0}
    return os.stat_result((mode, hash(path), 0, 1, 0, 0, length, 0, 0, 0), times)


def _access(path: str, mode: int, **_: object) -> bool:
    return has(path) and not mode & os.W_OK


def _listdir(path: str) -> list[str]:
    if path not in _folders:
        raise _error(errno.ENOTDIR if path in _files else errno.ENOENT, path)
    return list(_folders[path])


class _Entry:
    """As `os.DirEntry`."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, f"{folder}/{name}"

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, **_: object) -> bool:
        return self.path in _folders

    def is_file(self, **_: object) -> bool:
        return self.path in _files

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, **_: object) -> os.stat_result:
        return _stat(self.path)


def _scandir(path: str) -> "Listing":
    return Listing([_Entry(path, name) for name in _listdir(path)])


class Listing(Iterator[_Entry]):
    """What `os.scandir` gives."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Iterator[_Entry]:
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close
