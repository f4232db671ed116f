"""Queues the jobs of thread pools.

Servers read and write their standard streams through a pool. A read that began too early would wait under every later
job, and hold back the very message that one of them needs. So it stays in the queue until its line has come.
"""

import contextvars
import functools
import io
from collections.abc import Callable

from . import scheduler

# For each standard stream's lowest layer, whether a call on it would now return without waiting.
standard_streams: dict[object, scheduler.Check] = {}
# The futures of jobs that CPython would finish before it exits.
awaited_at_exit: set[object] = set()


def is_for_standard_stream(work: object) -> bool:
    return _standard_stream_of(work) is not None


def submit(run: Callable[[], object], work: object, has_room: scheduler.Check | None = None) -> None:
    """`run` does the job and reports its outcome. `work` is the function that the pool's user gave."""
    if stream_is_ready := _standard_stream_of(work):
        scheduler.jobs.append(scheduler.Job(run, is_ready=stream_is_ready, is_brief=True))
    else:
        scheduler.jobs.append(scheduler.Job(run, is_ready=has_room))


def _standard_stream_of(work: object) -> scheduler.Check | None:
    while isinstance(work, functools.partial):
        is_in_context = isinstance(getattr(work.func, "__self__", None), contextvars.Context)
        work = work.args[0] if is_in_context else work.func
    layer = getattr(work, "__self__", None)
    if getattr(work, "__name__", None) not in ("readline", "write", "flush") or not isinstance(layer, io.IOBase):
        return None
    try:
        layer = getattr(layer, "buffer", layer)
        return standard_streams.get(getattr(layer, "raw", layer))
    except ValueError:
        # The job will raise this again, where its caller sees it.
        return None
