"""Changing other modules, at once or whenever they are imported, so that a plugin pays only for what it uses."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

# A cure reaches into the private parts of a module, which have no published types.
Cure = Callable[[Any], None]

_cures: dict[str, list[Cure]] = {}


def patch(owner: object, **values: object) -> None:
    for name, value in values.items():
        setattr(owner, name, value)


def after_import(name: str, cure: Cure) -> None:
    _cures.setdefault(name, []).append(cure)
    if name in sys.modules:
        cure(sys.modules[name])


def installer(name: str) -> Cure:
    """Gives the `install` of a module that is not imported until it is needed."""
    return lambda target: importlib.import_module(name).install(target)


def install() -> None:
    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        execute(loader, module)
        for cure in _cures.get(loader.name, ()):
            cure(module)

    # Tracebacks and warnings skip the frames of the import system, which they know by this name.
    exec_module.__code__ = exec_module.__code__.replace(co_filename="<frozen importlib._bootstrap_external>")
    patch(SourceFileLoader, exec_module=exec_module)
