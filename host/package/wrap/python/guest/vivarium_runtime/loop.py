"""asyncio's selector loop on the scheduler, which can also turn it from inside a thread that waits."""

import asyncio
import math
import select
import selectors
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from . import blockers, descriptors, scheduler, system, threads
from .patching import patch

_Base: Any = asyncio.SelectorEventLoop
_Events = list[tuple[selectors.SelectorKey, int]]
_MASKS = ((selectors.EVENT_READ, select.POLLIN), (selectors.EVENT_WRITE, select.POLLOUT))


class _Selector(selectors.SelectSelector):
    def __init__(self, idle: Callable[[float | None], None]) -> None:
        super().__init__()
        self._idle, self._keys = idle, vars(self)["_fd_to_key"]

    def events(self, wakers: scheduler.Wakers) -> _Events:
        found = []
        for key in self._keys.values():
            events = sum(
                event for event, mask in _MASKS if key.events & event and descriptors.ready_events(key.fd, mask, wakers)
            )
            if events:
                found.append((key, events))
        return found

    def select(self, timeout: float | None = None) -> _Events:
        self._idle(timeout)
        return self.events(scheduler.Wakers()) if self._keys else []


class Loop(_Base):  # type: ignore[misc]
    _thread_id: int | None

    def __init__(self, selector: object = None) -> None:
        super().__init__(_Selector(self._idle))
        self._thread = scheduler.current
        self._is_completing = self._is_turned = False
        # What a callback raised during a turn, for the frames that run the loop to raise.
        self._escaped: BaseException | None = None

    def has_work(self, wakers: scheduler.Wakers) -> bool:
        if self.is_ending():
            return False
        is_due = self._scheduled and wakers.has_come(self._scheduled[0].when())
        return bool(self._ready or is_due or self._selector.events(wakers))

    def is_ending(self) -> bool:
        return self._stopping or self._escaped is not None

    def turn(self) -> None:
        scheduler.run_as(self._thread, self._turn)
        if self._thread.is_detached and self.is_ending():
            self._stopping, self._thread_id, self._escaped = False, None, None
            threads.end(self._thread)
        else:
            scheduler.idle_loops.append(self)

    def _turn(self) -> None:
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook)
        self._is_turned = True
        try:
            self._run_once()
        except BaseException as error:  # noqa: BLE001
            self._escaped = error
        finally:
            self._is_turned = False
            asyncio._set_running_loop(None)

    def _idle(self, timeout: float | None) -> None:
        if self._is_turned or (timeout == 0 and not scheduler.jobs and not scheduler.idle_loops):
            return
        scheduler.idle_loops.append(self)
        try:
            if timeout == 0:
                scheduler.share(self)
            else:
                scheduler.wait(self._is_wanted, math.inf, scheduler.Reason.OTHERS, self)
        finally:
            scheduler.idle_loops.remove(self)
        if self._escaped:
            error, self._escaped = self._escaped, None
            raise error

    def _is_wanted(self, wakers: scheduler.Wakers) -> bool:
        return self.is_ending() or self.has_work(wakers)

    def run_until_complete(self, future: Awaitable[object]) -> object:
        was_completing, self._is_completing = self._is_completing, True
        try:
            return super().run_until_complete(future)
        finally:
            self._is_completing = was_completing

    def run_forever(self) -> None:
        self._check_closed()
        self._check_running()
        self._thread = thread = scheduler.current
        if self._is_completing or not thread.may_run_forever:
            super().run_forever()
            return
        # A thread that only runs a loop needs no stack between turns, so it gives up its own.
        self._thread_id, thread.is_detached = thread.ident, True
        scheduler.idle_loops.append(self)
        raise scheduler.Unwind

    async def getaddrinfo(self, host: str, port: int, **options: int) -> object:
        """Looking up a name never waits, so it needs no thread."""
        return socket.getaddrinfo(host, port, **options)

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        self._executor_shutdown_called = True
        if self._default_executor:
            self._default_executor.shutdown(wait=False)

    async def _make_subprocess_transport(self, protocol: object, command: object, *_: object, **__: object) -> None:
        raise system.no_subprocess(command)

    async def connect_read_pipe(self, *_: object) -> None:
        raise blockers.blocked("pipes", "the program gave one to asyncio; read standard input in a thread instead")

    connect_write_pipe = connect_read_pipe

    def _do_nothing(self, *_: object) -> None:
        """No signal ever comes, and the scheduler sees for itself when another thread has given the loop work."""

    _make_self_pipe = _close_self_pipe = _write_to_self = add_signal_handler = remove_signal_handler = _do_nothing


def install(module: Any) -> None:  # noqa: ANN401
    for owner in (module, module.unix_events):
        patch(owner, SelectorEventLoop=Loop, EventLoop=Loop)
    patch(module.unix_events._DefaultEventLoopPolicy, _loop_factory=Loop)
