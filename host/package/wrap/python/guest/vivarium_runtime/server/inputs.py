"""Keeps the snapshot true to the start that follows it.

A library can read a variable, an argument, a file or random bytes as it is imported, and keep what it found. This notes
what each one read. If that is different at start, the library and those that import it are imported again.
"""

import builtins
import os
import random
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from .. import files
from ..net import sockets
from ..patching import patch

_PACKAGES = f"{files.ROOT}/packages/"
# This many hexadecimal digits at the end of a random UUID are as they were drawn.
_UUID_ENDING = 12
# Finding one of these tells a library nothing about how its server was started.
_ALWAYS_THERE = {".", "/", "/home", "/home/server", "/tmp", os.devnull}
_Environ: Any = type(os.environ)


class Arguments(list[str]):
    """`sys.argv`, of a class that can be changed for one that watches."""


def _importing() -> str | None:
    """The library whose module is now being imported. The standard library's own reads count for nobody."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame and frame.f_code.co_filename.startswith(_PACKAGES):
        return _top(frame.f_globals.get("__name__", ""))
    return None


def _top(module: str) -> str:
    return module.partition(".")[0]


def _names(module: object) -> dict[str, object]:
    # Asking a lazy module for an attribute would load it.
    return object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}


def _keeps_uuid(library: str | None, endings: set[str]) -> bool:
    """A UUID that is kept as it is names the process. One inside a longer name only keeps that name from clashing."""
    modules = (module for name, module in sys.modules.items() if _top(name) == library)
    texts = (str(value) for module in modules for value in _names(module).values() if type(value) in (str, uuid.UUID))
    return any(len(text.replace("-", "")) == 32 and text[-_UUID_ENDING:] in endings for text in texts)


def _settings_variables() -> Iterator[tuple[str, str]]:
    """Each variable that a class of pydantic-settings takes, in lower case, and the library of that class."""
    base: Any = _names(sys.modules.get("pydantic_settings")).get("BaseSettings")
    pending = base.__subclasses__() if base else []
    while pending:
        settings = pending.pop()
        pending += settings.__subclasses__()
        for name, field in settings.model_fields.items():
            aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
            for variable in (settings.model_config.get("env_prefix", "") + name, *aliases):
                yield str(variable).lower(), _top(settings.__module__)


class Inputs:
    def __init__(self) -> None:
        self._snapshot: dict[str, str] = {}
        self._set: dict[str, str] = {}
        # These give the libraries that read each variable, or that looked for each file.
        self._variables: dict[str, set[str | None]] = defaultdict(set)
        self._paths: dict[str, set[str | None]] = defaultdict(set)
        self._read_all_variables: set[str | None] = set()
        self._settings: set[tuple[str, str]] = set()
        self._read_arguments: set[str | None] = set()
        self._never_valid: set[str | None] = set()
        self._uuid_endings: dict[str | None, set[str]] = defaultdict(set)
        self._importers: dict[str, set[str]] = defaultdict(set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        inputs, real_import, real_urandom = self, builtins.__import__, os.urandom
        self._snapshot, chance = dict(os.environ), random.getstate()

        class Environ(_Environ):  # type: ignore[misc]
            def __getitem__(self, name: str) -> object:
                inputs._variables[name].add(_importing())
                return super().__getitem__(name)

            def __iter__(self) -> object:
                inputs._read_all_variables.add(_importing())
                return super().__iter__()

            def __setitem__(self, name: str, value: str) -> None:
                # What a library sets, it would set again at start.
                inputs._set[name] = value
                super().__setitem__(name, value)

        class WatchedArguments(Arguments):
            def __getitem__(self, index: Any) -> Any:  # noqa: ANN401
                inputs._read_arguments.add(None if index == 0 else _importing())
                return super().__getitem__(index)

            def __contains__(self, word: object) -> bool:
                inputs._read_arguments.add(_importing())
                return super().__contains__(word)

        def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> object:  # noqa: ANN401
            if globals and not level:
                inputs._importers[_top(name)].add(_top(globals.get("__name__") or ""))
            importer = _importing()
            note_draws(importer)
            try:
                return real_import(name, globals, locals, fromlist, level)
            finally:
                note_draws(importer if level else _top(name))

        def note_draws(library: str | None) -> None:
            """Blames the library whose code has run since the last look, if `random` has moved on."""
            nonlocal chance
            if is_watching and chance != (chance := random.getstate()):
                inputs._never_valid.add(library)

        def urandom(size: int, /) -> bytes:
            drawn = real_urandom(size)
            if is_watching and sys._getframe(1).f_globals is vars(uuid):
                inputs._uuid_endings[_importing()].add(drawn.hex()[-_UUID_ENDING:])
            elif is_watching:
                inputs._never_valid.add(_importing())
            return drawn

        is_watching = True
        os.environ.__class__, sys.argv.__class__ = Environ, WatchedArguments
        patch(builtins, __import__=import_)
        patch(os, urandom=staticmethod(urandom))
        patch(random, _urandom=urandom)
        files.observers.append(lambda path: self._paths[path].add(_importing()))
        sockets.observers.append(lambda: self._never_valid.add(_importing()))
        # There is no folder yet for `tempfile` to find.
        tempfile.tempdir = os.environ["TMPDIR"]
        try:
            yield
        finally:
            is_watching, tempfile.tempdir = False, None
            os.environ.__class__, sys.argv.__class__ = _Environ, Arguments
            patch(builtins, __import__=real_import)
            patch(os, urandom=real_urandom)
            patch(random, _urandom=real_urandom)
            files.observers.clear()
            sockets.observers.clear()
            self._settings = {it for it in _settings_variables() if it[1] in self._read_all_variables}
            self._never_valid.update(it for it, endings in self._uuid_endings.items() if _keeps_uuid(it, endings))

    def forget_outdated_libraries(self) -> None:
        outdated = self._outdated()
        for name, value in self._set.items():
            os.environ.setdefault(name, value)
        pending = list(outdated)
        while pending:
            importers = self._importers.get(pending.pop(), set()) - outdated
            outdated |= importers
            pending += importers
        if not outdated:
            return
        origins = {name: str(_names(module).get("__file__")) for name, module in sys.modules.items()}
        outdated &= {_top(name) for name, origin in origins.items() if origin.startswith(_PACKAGES)}
        # A native module cannot be initialised twice, and keeps hold of the modules around it.
        outdated -= {_top(name) for name, origin in origins.items() if origin.endswith(".so")}
        for name in origins:
            if _top(name) in outdated:
                del sys.modules[name]

    def _outdated(self) -> set[str]:
        now, outdated = dict(os.environ), set(self._never_valid)
        for name in now.keys() | self._snapshot.keys():
            if now.get(name) != self._snapshot.get(name):
                outdated |= self._variables.get(name, set())
                # Settings classes copy all variables, and use those that begin with their library's name.
                outdated |= {it for it in self._read_all_variables if it and name.lower().startswith(it.lower())}
                outdated |= {it for known, it in self._settings if known in (name.lower(), name.lower().split("__")[0])}
        if len(sys.argv) > 1:
            outdated |= self._read_arguments
        for path, libraries in self._paths.items():
            if any(libraries) and path not in _ALWAYS_THERE and os.path.exists(path):
                outdated |= libraries
        return {library for library in outdated if library}
