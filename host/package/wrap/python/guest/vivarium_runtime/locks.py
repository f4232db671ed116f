"""Locks that wait through the scheduler. `threading` builds its events, conditions and semaphores on them."""

import math

from . import blockers, scheduler


class Signal:
    """A lock that no thread owns, as `threading.Condition` uses one to wake a waiter."""

    def __init__(self) -> None:
        self._is_locked = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._is_locked and not (blocking and self._wait(timeout)):
            return False
        self._is_locked = True
        return True

    def release(self) -> None:
        if not self._is_locked:
            raise RuntimeError("release unlocked lock")
        self._is_locked = False

    def locked(self) -> bool:
        return self._is_locked

    def _wait(self, timeout: float) -> bool:
        deadline = math.inf if timeout < 0 else scheduler.deadline_after(timeout)
        return scheduler.wait(lambda _: not self._is_locked, deadline, scheduler.Reason.OTHERS)


class Lock(Signal):
    _owner: scheduler.Thread

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._is_locked and not (blocking and self._wait(timeout)):
            return False
        self._is_locked, self._owner = True, scheduler.current
        self._owner.locks_held += 1
        return True

    def release(self) -> None:
        if not self._is_locked:
            raise RuntimeError("release unlocked lock")
        self._is_locked = False
        self._owner.locks_held -= 1

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._is_locked = False

    def _wait(self, timeout: float) -> bool:
        if timeout < 0 and self._owner is not scheduler.current and scheduler.is_waiting(self._owner):
            detail = f"{scheduler.current.name} needs a lock that {self._owner.name} holds while it waits"
            raise RuntimeError(blockers.tell("threads", detail))
        return super()._wait(timeout)


class RLock(Lock):
    _count = 0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not (self._is_owned() or super().acquire(blocking, timeout)):
            return False
        self._count += 1
        return True

    def release(self) -> None:
        if not self._is_owned():
            raise RuntimeError("cannot release un-acquired lock")
        self._count -= 1
        if not self._count:
            super().release()

    def _is_owned(self) -> bool:
        return self._is_locked and self._owner is scheduler.current

    def _recursion_count(self) -> int:
        return self._count if self._is_owned() else 0

    def _release_save(self) -> int:
        count, self._count = self._count, 0
        super().release()
        return count

    def _acquire_restore(self, count: int) -> None:
        super().acquire()
        self._count = count
