"""AnyIO's worker threads on the scheduler. Its own idle on a queue, and here would be in the way for ever."""

import asyncio
import contextvars
import sys
from collections.abc import Callable
from typing import Any

from . import pools
from .net.failures import Failure
from .patching import patch


def install(backend: Any) -> None:  # noqa: ANN401
    async def run_sync_in_worker_thread(
        cls: Any,  # noqa: ANN401
        func: Callable[..., object],
        args: tuple[object, ...],
        abandon_on_cancel: bool = False,
        limiter: Any = None,  # noqa: ANN401
    ) -> object:
        await cls.checkpoint()
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[object] = loop.create_future()
        if sniffio := sys.modules.get("sniffio"):
            context.run(sniffio.current_async_library_cvar.set, None)

        def run() -> None:
            if future.cancelled():
                return
            with backend.claim_worker_thread(cls, loop):
                # This is where `from_thread.check_cancelled` looks.
                backend.threadlocals.current_cancel_scope = scope if abandon_on_cancel else scope._parent_scope or scope
                try:
                    _settle(future, context.run(func, *args), None)
                except BaseException as error:  # noqa: BLE001
                    _settle(future, None, error)
                finally:
                    del backend.threadlocals.current_cancel_scope

        async with limiter or cls.current_default_thread_limiter():
            with backend.CancelScope(shield=not abandon_on_cancel) as scope:
                pools.submit(run, func)
                return await future
        return None

    patch(backend.AsyncIOBackend, run_sync_in_worker_thread=classmethod(run_sync_in_worker_thread))
    patch(backend.BrokenResourceError, __str__=_with_reason)


def _settle(future: asyncio.Future[object], result: object, error: BaseException | None) -> None:
    if future.done() or future.get_loop().is_closed():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _with_reason(error: Exception) -> str:
    """HTTP clients show this error's text, which AnyIO leaves empty. It is where a denial has to be read."""
    return str(error.__cause__) if isinstance(error.__cause__, Failure) else Exception.__str__(error)
