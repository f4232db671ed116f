"""`ThreadPoolExecutor` on the scheduler. The real one keeps idle threads, which here would be in the way for ever."""

import contextvars
import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from types import ModuleType
from typing import Any

from . import pools, scheduler
from .patching import patch


class ThreadPoolExecutor(Executor):
    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[object, ...] = (),
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._max_workers, self._thread_name_prefix, self._shutdown = max_workers or 32, thread_name_prefix, False
        self._initialize = initializer and functools.partial(initializer, *initargs)
        self._contexts: dict[scheduler.Thread, contextvars.Context] = {}
        self._unfinished: set[Future[Any]] = set()
        self._running = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:  # noqa: ANN401
        if self._shutdown:
            raise RuntimeError("cannot schedule new futures after shutdown")
        future: Future[Any] = Future()
        work = functools.partial(function, *arguments, **keywords)
        self._unfinished.add(future)
        if not pools.is_for_standard_stream(work):
            pools.awaited_at_exit.add(future)
            future.add_done_callback(pools.awaited_at_exit.discard)
        pools.submit(lambda: self._run(future, work), work, lambda _: self._running < self._max_workers)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shutdown = True
        if cancel_futures:
            for future in list(self._unfinished):
                future.cancel()
        if wait:
            scheduler.wait(lambda _: all(map(Future.done, self._unfinished)), math.inf, scheduler.Reason.OTHERS)

    def _run(self, future: Future[Any], work: Callable[[], object]) -> None:
        self._running += 1
        try:
            if future.set_running_or_notify_cancel():
                try:
                    result = self._context().run(work)
                except BaseException as error:  # noqa: BLE001
                    future.set_exception(error)
                else:
                    future.set_result(result)
        finally:
            self._running -= 1
            self._unfinished.discard(future)

    def _context(self) -> contextvars.Context:
        if scheduler.current not in self._contexts:
            context = contextvars.Context()
            if self._initialize:
                context.run(self._initialize)
            self._contexts[scheduler.current] = context
        return self._contexts[scheduler.current]


def install(module: ModuleType) -> None:
    patch(module, ThreadPoolExecutor=ThreadPoolExecutor)
