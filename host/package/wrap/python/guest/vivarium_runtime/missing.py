"""Modules of the standard library that WASI's Python lacks.

Many libraries import one for a feature that few of their users want. Where the importer is ready for an `ImportError`,
it gets one. Where the error would end it, it gets a placeholder, which fails by name when it is used.
"""

import dis
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NoReturn

from . import blockers

_MISSING = {
    *("_multiprocessing", "_posixshmem", "bz2", "compression.zstd", "concurrent.interpreters", "ctypes", "curses"),
    *("lzma", "mmap", "pty", "readline", "resource", "syslog", "termios", "tkinter", "tty"),
}
# Importers only name these until they are used. A placeholder keeps a library whole when it is itself optional.
_UNUSED_ON_IMPORT = {"concurrent.interpreters"}
# Libraries calculate with these as they are imported.
_CONSTANTS = {"mmap": {"PAGESIZE": 65536, "ALLOCATIONGRANULARITY": 65536}}


class _Unusable(type):
    """The class of whatever a placeholder holds. Those are classes themselves, so that they can be inherited from."""

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        raise blockers.blocked(f"module {cls.__module__.partition('.')[0]}", f"the program used {cls.__name__}")

    def __getattr__(cls, name: str) -> "_Unusable":
        return _member(cls.__module__, name)


def _member(module: str, name: str) -> _Unusable:
    if name.startswith("__"):
        raise AttributeError(name)
    # A name such as `termios.error` must be fit for an `except` clause.
    return _Unusable(name, (Exception,) if name.lower().endswith("error") else (), {"__module__": module})


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MISSING and name.rpartition(".")[0] not in _MISSING:
            return None
        if _would_be_caught(sys._getframe(1), looks_further=name not in _UNUSED_ON_IMPORT):
            raise ModuleNotFoundError(f"No module named {name!r}: Python in the sandbox lacks it", name=name)
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_CONSTANTS.get(module.__name__, {}))
        vars(module)["__getattr__"] = lambda name: _member(module.__name__, name)


def _would_be_caught(frame: FrameType | None, looks_further: bool) -> bool:
    """Whether the importer has a handler around the import. Looking further counts the modules that are importing it."""
    is_importer = True
    while frame:
        code = frame.f_code
        if "importlib" not in code.co_filename and "/vivarium_runtime/" not in code.co_filename:
            if not (is_importer or (looks_further and code.co_name == "<module>")):
                return False
            handlers = vars(dis)["_parse_exception_table"](code)
            if any(handler.start <= frame.f_lasti < handler.end for handler in handlers):
                return True
            is_importer = False
        frame = frame.f_back
    return False


def install() -> None:
    sys.meta_path.insert(0, _Finder())
