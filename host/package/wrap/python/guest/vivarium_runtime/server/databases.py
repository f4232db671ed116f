"""Makes `sqlite3` take turns with other programs.

WASI's SQLite locks a database by making a folder beside it, which no other program heeds and which outlives a server
that is stopped. So a host's lock on SQLite's usual bytes is taken before each statement, and kept while that folder is
there. Whoever gets the host's lock knows that a folder which it finds is stale.
"""

import _sqlite3
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from componentize_py_types import Err
from wit_world.imports import locks

from .. import files, scheduler
from ..patching import patch
from . import modes, overlay

# https://www.sqlite.org/lockingv3.html
_FIRST_BYTE, _LENGTH = 1 << 30, 512
_SECONDS_BETWEEN_TRIES = 0.01
_BUSY = 5
_STATEMENTS = ("execute", "executemany", "executescript")
_native: Any = _sqlite3

# Closing a database's stack releases its lock.
_held: dict[str, ExitStack] = {}


def _try_lock(path: str, mode: locks.Mode) -> bool:
    with ExitStack() as stack:
        try:
            if not stack.enter_context(locks.open(path, mode)).try_lock(_FIRST_BYTE, _LENGTH, mode):
                return False
        except Err as failure:
            raise _native.OperationalError(f"cannot lock the database: {failure.value.message}") from None
        _held[path] = stack.pop_all()
    if mode is locks.Mode.EXCLUSIVE:
        with suppress(FileNotFoundError):
            os.rmdir(f"{path}.lock")
    return True


def _release_unused() -> None:
    for path in [path for path in _held if not os.path.isdir(f"{path}.lock")]:
        _held.pop(path).close()


def _copy_of_shipped(database: object) -> str | None:
    """SQLite cannot see the plugin's own files, so a database among them is read from the temporary folder."""
    text = os.fsdecode(database) if isinstance(database, (str, os.PathLike)) else ""
    path = os.path.normpath(unquote(urlsplit(text).path) if text.startswith("file:") else text)
    if not files.exists(path):
        return None
    if not os.path.exists(copy := f"/tmp{path}"):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with open(path, "rb") as shipped, open(copy, "wb") as file:
            file.write(shipped.read())
    return copy


class Cursor(_native.Cursor):  # type: ignore[misc]
    pass


class Connection(_native.Connection):  # type: ignore[misc]
    _host_path = ""

    def __init__(self, database: object, timeout: float = 5.0, *more: object, **options: object) -> None:
        if copy := _copy_of_shipped(database):
            super().__init__(f"file:{quote(copy)}?mode=ro&nolock=1", timeout, *more, **options | {"uri": True})
            return
        super().__init__(overlay.moved(database, is_written=True), timeout, *more, **options)
        path = super().execute("PRAGMA database_list").fetchall()[0][2]
        self._host_path, self._host_timeout, self._host_mode = path, timeout, locks.Mode.EXCLUSIVE
        if path and not modes.is_writable(os.path.dirname(path)):
            # SQLite could not make its folder here, and would then refuse even to read.
            self._host_mode = locks.Mode.SHARED
            super().__init__(f"file:{quote(path)}?mode=ro&nolock=1", timeout, *more, **options | {"uri": True})

    def cursor(self, factory: object = Cursor) -> object:
        return super().cursor(factory)

    def backup(self, target: "Connection", **options: object) -> None:
        self._host_lock()
        target._host_lock()
        super().backup(target, **options)

    def _host_lock(self) -> None:
        deadline = scheduler.deadline_after(self._host_timeout) if self._host_path else 0
        while self._host_path and self._host_path not in _held and not _try_lock(self._host_path, self._host_mode):
            if time.monotonic() >= deadline:
                error = _native.OperationalError("database is locked")
                error.sqlite_errorcode, error.sqlite_errorname = _BUSY, "SQLITE_BUSY"
                raise error
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _locking(owner: type, name: str, connection_of: Callable[[Any], Connection]) -> None:
    real = getattr(owner, name)

    def method(self: object, *arguments: object, **keywords: object) -> object:
        connection_of(self)._host_lock()
        return real(self, *arguments, **keywords)

    setattr(owner, name, method)


def _on_new_cursor(name: str) -> None:
    """The native method would make a native cursor, whose later statements would take no lock."""
    setattr(Connection, name, lambda self, *arguments: getattr(Connection.cursor(self), name)(*arguments))


def install(dbapi2: ModuleType) -> None:
    def connect(*arguments: object, factory: Any = Connection, **options: object) -> object:  # noqa: ANN401
        return factory(*arguments, **options)

    for name in _STATEMENTS:
        _locking(Cursor, name, lambda cursor: cursor.connection)
        _on_new_cursor(name)
    for name in ("blobopen", "serialize"):
        _locking(Connection, name, lambda connection: connection)
    patch(dbapi2, connect=connect, Connection=Connection, Cursor=Cursor)
    scheduler.before_idling.append(_release_unused)
