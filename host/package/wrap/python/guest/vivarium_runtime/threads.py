"""`threading` on the scheduler: a thread is a job that begins when the one that started it next waits."""

import contextvars
import math
import threading
import time
import weakref
from typing import Any, Self

from . import locks, pools, scheduler
from .patching import after_import, patch

_private: Any = threading
_started: list[scheduler.Thread] = []


class Local:
    """As `threading.local`. An object's `__dict__` is that of the thread that last used it."""

    __slots__ = ("__dict__", "__weakref__", "_local_arguments", "_local_dicts", "_local_user")

    def __new__(cls, /, *arguments: object, **keywords: object) -> Self:
        self = object.__new__(cls)
        dicts = weakref.WeakKeyDictionary({scheduler.current: _get(self, "__dict__")})
        _set(self, "_local_arguments", (arguments, keywords))
        _set(self, "_local_dicts", dicts)
        _set(self, "_local_user", scheduler.current)
        return self

    def __getattribute__(self, name: str) -> Any:  # noqa: ANN401
        return _get(_for_this_thread(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        _set(_for_this_thread(self), name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(_for_this_thread(self), name)


_get, _set = object.__getattribute__, object.__setattr__


def _for_this_thread(local: Local) -> Local:
    thread = scheduler.current
    if _get(local, "_local_user") is not thread:
        dicts = _get(local, "_local_dicts")
        is_new = thread not in dicts
        _set(local, "_local_user", thread)
        _set(local, "__dict__", dicts.setdefault(thread, {}))
        if is_new:
            arguments, keywords = _get(local, "_local_arguments")
            type(local).__init__(local, *arguments, **keywords)
    return local


class _Handle:
    """What `threading.Thread` asks whether its thread is over."""

    def __init__(self, thread: scheduler.Thread) -> None:
        self._thread = thread

    def is_done(self) -> bool:
        return self._thread.is_over

    def join(self, timeout: float | None = None) -> None:
        scheduler.wait(lambda _: self.is_done(), scheduler.deadline_after(timeout), scheduler.Reason.OTHERS)


def _start(self: Any) -> None:  # noqa: ANN401
    if self._started.is_set():
        raise RuntimeError("threads can only be started once")
    thread = scheduler.Thread(scheduler.Kind.DAEMON if self.daemon else scheduler.Kind.THREAD, self.name)
    self._ident, self._os_thread_handle = thread.ident, _Handle(thread)
    _private._active[thread.ident] = self
    _started.append(thread)
    self._started.set()

    def run() -> None:
        try:
            (self._context or contextvars.Context()).run(self.run)
        except scheduler.Unwind:
            pass
        except BaseException:  # noqa: BLE001
            if not thread.is_detached:
                self._invoke_excepthook(self)
        if not thread.is_detached:
            end(thread)

    scheduler.jobs.append(scheduler.Job(run, thread, _when_due(self) if type(self) is threading.Timer else None))


def _when_due(timer: threading.Timer) -> scheduler.Check:
    """A timer that waited on the stack would be in the way, so it stays in the queue for its interval."""
    due, timer.interval = scheduler.deadline_after(timer.interval), 0
    return lambda wakers: timer.finished.is_set() or wakers.has_come(due)


def end(thread: scheduler.Thread) -> None:
    thread.is_over = True
    _started.remove(thread)
    del _private._active[thread.ident]


def _sleep(seconds: float, /) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    deadline = scheduler.deadline_after(seconds)
    if scheduler.current.locks_held <= 0:
        # However short it is, a sleep lets another thread begin.
        scheduler.run_job(scheduler.Wakers(), scheduler.Reason.SLEEP)
    scheduler.wait(lambda _: False, deadline, scheduler.Reason.SLEEP)


def install() -> None:
    """Enough for pools, whose jobs somebody waits for. `Thread.start` still fails until `allow` is called."""
    patch(threading, Lock=locks.Lock, _CRLock=locks.RLock, _allocate_lock=locks.Signal, local=Local)
    patch(threading, get_ident=lambda: scheduler.current.ident)
    # Like a builtin, a static method binds to no instance when a class keeps it.
    patch(time, sleep=staticmethod(_sleep))
    after_import("queue", lambda queue: patch(queue, SimpleQueue=queue._PySimpleQueue))


def allow() -> None:
    patch(threading.Thread, start=_start)


def finish() -> None:
    """Waits for every thread that is no daemon and for the jobs of executors, as CPython does before it exits."""

    def is_over(_: object) -> bool:
        return not pools.awaited_at_exit and all(thread.kind is scheduler.Kind.DAEMON for thread in _started)

    scheduler.wait(is_over, math.inf, scheduler.Reason.OTHERS)
