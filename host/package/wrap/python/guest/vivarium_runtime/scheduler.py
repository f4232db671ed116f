"""Runs threads and event loops on the one stack that WebAssembly gives.

Whatever blocks calls `wait`. While it waits, that starts queued jobs and turns idle event loops, on top of the waiter's
own frames. So a waiter goes on only when all that began after it has ended. A job that would never end is unwound.
"""

import _thread
import enum
import itertools
import math
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

from wit_world.imports import monotonic_clock, poll

from . import blockers

# Each waiter keeps its frames on WebAssembly's stack, which is small.
_MOST_WAITERS = 16
_LONGEST_POLL = 86400.0
_real_sleep = time.sleep

# Whether this is an instance under a host, and not the build that ends in the snapshot.
is_live = False


class Kind(enum.Enum):
    MAIN = enum.auto()
    # A worker runs one job of a pool at a time.
    WORKER = enum.auto()
    THREAD = enum.auto()
    DAEMON = enum.auto()


# The seconds for which a thread may idle on top of a waiter that could go on.
_PATIENCE = {Kind.THREAD: 10.0, Kind.DAEMON: 1.0}


class Thread:
    _idents = itertools.count(_thread.get_ident())

    def __init__(self, kind: Kind, name: str) -> None:
        self.kind, self.name, self.ident = kind, name, next(self._idents)
        self.locks_held = 0
        self.in_the_way_since = math.inf
        self.is_over = False
        # Whether its stack was unwound and an event loop runs on in its name.
        self.is_detached = False

    @property
    def may_run_forever(self) -> bool:
        return self.kind in (Kind.THREAD, Kind.DAEMON)


class Unwind(BaseException):
    """Ends a thread that keeps others from going on."""


class Wakers:
    """Collects what could end a wait."""

    __slots__ = ("deadline", "pollables")

    def __init__(self) -> None:
        self.deadline = math.inf
        self.pollables: list[poll.Pollable] = []

    def has_come(self, moment: float) -> bool:
        if time.monotonic() >= moment:
            return True
        self.deadline = min(self.deadline, moment)
        return False


# A check says whether something is ready. If it is not, the check adds to the wakers what could change that.
Check = Callable[[Wakers], bool]


class Job:
    """Work for another thread. A brief job never waits, so it may begin however many others do."""

    __slots__ = ("is_brief", "is_ready", "run", "thread")

    def __init__(
        self,
        run: Callable[[], object],
        thread: Thread | None = None,
        is_ready: Check | None = None,
        is_brief: bool = False,
    ) -> None:
        self.run, self.thread, self.is_ready, self.is_brief = run, thread, is_ready, is_brief


class Loop(Protocol):
    def has_work(self, wakers: Wakers) -> bool: ...
    def is_ending(self) -> bool: ...
    def turn(self) -> None: ...


class Reason(enum.Enum):
    """Why a thread waits, which decides what may run meanwhile."""

    IO = enum.auto()
    SLEEP = enum.auto()
    # It waits for what another thread or a loop will do.
    OTHERS = enum.auto()


class _Waiter:
    __slots__ = ("check", "deadline", "loop", "thread")

    def __init__(self, check: Check, deadline: float, loop: Loop | None) -> None:
        self.check, self.deadline, self.loop, self.thread = check, deadline, loop, current

    def is_over(self, wakers: Wakers) -> bool:
        # The work of an idle loop is done from above, so its own frames wait only for the loop to stop.
        return self.loop.is_ending() if self.loop else self.check(wakers) or wakers.has_come(self.deadline)


current = Thread(Kind.MAIN, "MainThread")
jobs: list[Job] = []
# The event loops that are between turns.
idle_loops: list[Loop] = []
# Each of these is called whenever nothing can go on for now.
before_idling: list[Callable[[], None]] = []
_waiters: list[_Waiter] = []
_idle_workers: list[Thread] = []


def deadline_after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def is_waiting(thread: Thread) -> bool:
    return any(waiter.thread is thread for waiter in _waiters)


def wait(check: Check, deadline: float, reason: Reason, own_loop: Loop | None = None) -> bool:
    """Returns whether the check passed before the deadline. `own_loop` is the idle loop that is waiting, if one is."""
    # What ran on top of a thread that holds a lock could want that lock, and could never get it.
    is_sharing = reason is Reason.OTHERS or current.locks_held <= 0
    _waiters.append(_Waiter(check, deadline, own_loop))
    try:
        while True:
            wakers = Wakers()
            if check(wakers):
                return True
            if wakers.has_come(deadline):
                return False
            if is_sharing and (run_job(wakers, reason) | _turn_loops(wakers, own_loop)):
                continue
            if current.may_run_forever and reason is not Reason.IO:
                _give_way(wakers)
            _block(wakers)
    finally:
        _waiters.pop()


def share(own_loop: Loop) -> None:
    """Gives others one turn, so that a loop that is never idle starves nobody. Threads begin only in a real wait."""
    _waiters.append(_Waiter(lambda _: True, 0, own_loop))
    try:
        wakers = Wakers()
        run_job(wakers, Reason.IO)
        _turn_loops(wakers, own_loop)
    finally:
        _waiters.pop()


def run_job(wakers: Wakers, reason: Reason) -> bool:
    """Runs the first job that may begin, if there is one."""
    if not is_live and reason is not Reason.OTHERS:
        return False
    has_room = len(_waiters) < _MOST_WAITERS
    for job in jobs:
        is_wanted = job.is_brief or (has_room and (job.thread is None or reason is not Reason.IO))
        if is_wanted and (job.is_ready is None or job.is_ready(wakers)):
            break
    else:
        return False
    jobs.remove(job)
    if job.thread:
        run_as(job.thread, job.run)
    else:
        worker = _idle_workers.pop() if _idle_workers else Thread(Kind.WORKER, "a worker")
        worker.locks_held = 0
        run_as(worker, job.run)
        _idle_workers.append(worker)
    return True


def run_as(thread: Thread, function: Callable[[], object]) -> None:
    """Runs a function with the state that CPython keeps for each thread put aside."""
    global current
    asyncio: Any = sys.modules.get("_asyncio")
    loop = asyncio and asyncio._get_running_loop()
    previous, current, hooks = current, thread, sys.get_asyncgen_hooks()
    if loop:
        task = asyncio._swap_current_task(loop, None)
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(None, None)
    try:
        function()
    finally:
        current = previous
        sys.set_asyncgen_hooks(*hooks)
        if loop:
            asyncio._set_running_loop(loop)
            asyncio._swap_current_task(loop, task)


def _turn_loops(wakers: Wakers, own_loop: Loop | None) -> bool:
    for index, loop in enumerate(idle_loops):
        if loop is not own_loop and loop.has_work(wakers):
            # It comes back at the end of the list, so that a busy loop starves no other.
            del idle_loops[index]
            loop.turn()
            return True
    return False


def _give_way(wakers: Wakers) -> None:
    """Unwinds the current thread if it has idled too long on top of a waiter that could go on."""
    below = [waiter for waiter in _waiters[:-1] if waiter.thread is not current]
    ready = [waiter.thread for waiter in below if waiter.is_over(wakers)]
    if not ready:
        current.in_the_way_since = math.inf
        return
    vital = [thread for thread in ready if not thread.may_run_forever]
    since = current.in_the_way_since = min(current.in_the_way_since, time.monotonic())
    if wakers.has_come(since + _PATIENCE[current.kind if vital else Kind.THREAD]):
        if vital:
            blockers.tell("threads", f"{current.name} was ended, because it kept {vital[0].name} from going on")
            raise Unwind
        blockers.tell("threads", f"{ready[0].name} cannot go on until {current.name} ends")


def _block(wakers: Wakers) -> None:
    for observer in before_idling:
        observer()
    if wakers.deadline == math.inf:
        if not wakers.pollables:
            raise RuntimeError(blockers.tell("threads", f"{current.name} waits for what only another thread could do"))
        poll.poll(wakers.pollables)
        return
    seconds = min(max(wakers.deadline - time.monotonic(), 0), _LONGEST_POLL)
    if not is_live:
        # The bindings cannot be called before the snapshot, and there is nothing to poll then.
        _real_sleep(seconds)
        return
    with monotonic_clock.subscribe_duration(math.ceil(seconds * 1e9)) as timer:
        poll.poll([*wakers.pollables, timer])
