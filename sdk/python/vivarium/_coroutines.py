"""Runs `async` handlers. Only a plugin that has one imports this, and with it `asyncio`."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """An instance keeps one loop, since a client that outlives a call belongs to the loop that it was used on."""
    return asyncio.new_event_loop()


def blocking(handler: Callable[..., Coroutine[Any, Any, object]]) -> Callable[..., object]:
    def call(**arguments: object) -> object:
        loop = _loop()
        try:
            return loop.run_until_complete(handler(**arguments))
        finally:
            # A task that was left behind would go on inside some later call, under that call's grant.
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks))

    return call
