"""The descriptors that the C library does not know, and `select` over them."""

import errno
import os
import select
from collections.abc import Iterable
from typing import Any, Protocol

from . import scheduler
from .patching import patch

# The C library's own descriptors stay far below this, as the host limits a guest's handles.
_FIRST = 1 << 20


class Waitable(Protocol):
    def is_readable(self, wakers: scheduler.Wakers) -> bool: ...
    def is_writable(self, wakers: scheduler.Wakers) -> bool: ...


table: dict[int, Waitable] = {}
_last = _FIRST


def add(waitable: Waitable) -> int:
    global _last
    _last += 1
    table[_last] = waitable
    return _last


def ready_events(descriptor: int, wanted: int, wakers: scheduler.Wakers) -> int:
    """Says which of `POLLIN` and `POLLOUT` hold. As under POSIX, a file is always ready."""
    waitable = table.get(descriptor)
    if waitable is None:
        return select.POLLNVAL if descriptor >= _FIRST else wanted & (select.POLLIN | select.POLLOUT)
    is_readable = wanted & select.POLLIN and waitable.is_readable(wakers)
    is_writable = wanted & select.POLLOUT and waitable.is_writable(wakers)
    return (select.POLLIN if is_readable else 0) | (select.POLLOUT if is_writable else 0)


def _number(file: Any) -> int:  # noqa: ANN401
    number: int = file if isinstance(file, int) else file.fileno()
    if number < 0:
        raise ValueError(f"file descriptor cannot be a negative integer ({number})")
    return number


def _wait(wanted: list[tuple[int, int]], seconds: float | None) -> list[int]:
    def events(wakers: scheduler.Wakers) -> list[int]:
        return [ready_events(descriptor, mask, wakers) for descriptor, mask in wanted]

    scheduler.wait(lambda wakers: any(events(wakers)), scheduler.deadline_after(seconds), scheduler.Reason.IO)
    return events(scheduler.Wakers())


def _select(
    readers: Iterable[Any], writers: Iterable[Any], _: Iterable[Any], seconds: float | None = None, /
) -> tuple[list[Any], list[Any], list[Any]]:
    files = [*((file, select.POLLIN) for file in readers), *((file, select.POLLOUT) for file in writers)]
    events = _wait([(_number(file), mask) for file, mask in files], seconds)
    if select.POLLNVAL in events:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    ready = [pair for pair, event in zip(files, events, strict=True) if event]
    readable, writable = ([file for file, mask in ready if mask == kind] for kind in (select.POLLIN, select.POLLOUT))
    return readable, writable, []


class _Poll:
    """As `select.poll`."""

    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, file: object, mask: int = select.POLLIN | select.POLLOUT, /) -> None:
        self._wanted[_number(file)] = mask

    modify = register

    def unregister(self, file: object, /) -> None:
        del self._wanted[_number(file)]

    def poll(self, milliseconds: float | None = None, /) -> list[tuple[int, int]]:
        wanted = list(self._wanted.items())
        events = _wait(wanted, None if milliseconds is None or milliseconds < 0 else milliseconds / 1000)
        return [(descriptor, event) for (descriptor, _), event in zip(wanted, events, strict=True) if event]


def install() -> None:
    # As a static method it binds to no instance, which `selectors` counts on.
    patch(select, select=staticmethod(_select), poll=_Poll)
