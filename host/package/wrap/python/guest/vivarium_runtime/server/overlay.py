"""Lets a server keep files beside its own code, as many do with logs and caches.

The packages' folders are read-only, so a path in them that is none of their files leads to a folder in the home.
"""

import builtins
import errno
import io
import os
from collections.abc import Callable
from typing import Any

from .. import files, scheduler
from ..patching import patch

_PACKAGES = f"{files.ROOT}/packages"
_BESIDE = "/home/server/.packages"
# For each function, how many of its first arguments are paths.
_READERS = {"access": 1, "listdir": 1, "lstat": 1, "scandir": 1, "stat": 1}
_WRITERS = {"chmod": 1, "mkdir": 1, "remove": 1, "rename": 2, "replace": 2, "rmdir": 1, "unlink": 1, "utime": 1}


def moved(path: object, is_written: bool) -> object:
    if not (isinstance(path, (str, os.PathLike)) and (text := os.fsdecode(path)).startswith(_PACKAGES)):
        return path
    text = os.path.normpath(text)
    if not (scheduler.is_live and text.startswith(f"{_PACKAGES}/")) or files.has(text):
        return path
    inner = _BESIDE + text.removeprefix(_PACKAGES)
    if is_written and files.has(os.path.dirname(text)):
        os.makedirs(os.path.dirname(inner), exist_ok=True)
    return inner


def _redirect(owner: object, name: str, count: int, writes: Callable[..., object]) -> None:
    """`writes` gets the arguments that follow the paths, and says whether the call may make a file."""
    real = getattr(owner, name)

    def call(*arguments: object, **keywords: object) -> object:
        paths, rest = arguments[:count], arguments[count:]
        is_written = bool(writes(*rest, **keywords))
        return real(*(moved(path, is_written) for path in paths), *rest, **keywords)

    call.__name__ = name
    # Like a builtin, a static method binds to no instance when a class keeps it.
    patch(owner, **{name: staticmethod(call)})


def _merged(real: Callable[..., Any], join: Callable[[list[Any]], object]) -> object:
    """Makes a function that lists a folder of the packages together with what the server has added to it."""

    def call(path: Any = ".") -> object:  # noqa: ANN401
        text = os.path.normpath(os.fsdecode(path)) if isinstance(path, (str, os.PathLike)) else ""
        twin = _BESIDE + text.removeprefix(_PACKAGES)
        if not (scheduler.is_live and text.startswith(f"{_PACKAGES}/") and files.has(text) and os.path.isdir(twin)):
            return real(path)
        added = [it for it in real(twin) if not files.has(f"{text}/{getattr(it, 'name', it)}")]
        return join([*real(path), *added])

    return staticmethod(call)


def _always(*_: object, **__: object) -> bool:
    return True


def _never(*_: object, **__: object) -> bool:
    return False


def install() -> None:
    make_folder = os.mkdir

    def mkdir(path: Any, *arguments: Any, **keywords: Any) -> None:  # noqa: ANN401
        if files.has(os.path.normpath(path)):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        make_folder(path, *arguments, **keywords)

    patch(os, mkdir=mkdir, listdir=_merged(os.listdir, list), scandir=_merged(os.scandir, files.Listing))
    for functions, writes in ((_READERS, _never), (_WRITERS, _always)):
        for name, count in functions.items():
            _redirect(os, name, count, writes)
    _redirect(os, "open", 1, lambda flags=0, *_, **__: flags & os.O_CREAT)
    for owner in (builtins, io):
        _redirect(owner, "open", 1, lambda mode="r", *_, **__: set(mode) & set("wax"))
