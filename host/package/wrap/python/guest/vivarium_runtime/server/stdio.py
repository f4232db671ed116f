"""The standard streams. Libraries keep these objects from before the snapshot, so they stay the same ones after it."""

import io
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from componentize_py_types import Err
from wit_world.imports import stdin, streams

from .. import descriptors, pools, scheduler
from ..patching import patch

_CHUNK = 64 << 10


class _Input(io.RawIOBase):
    """Gives at most a line at a time, so that no layer above holds a message that the scheduler cannot see."""

    name, mode = "<stdin>", "rb"

    def __init__(self) -> None:
        self._stream: streams.InputStream | None = None
        self._received, self._has_line = bytearray(), False
        self.is_at_end = False
        self.on_end: Callable[[], None] = lambda: None

    def connect(self) -> None:
        self._stream = stdin.get_stdin()
        self._has_input = self._stream.subscribe()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def is_readable(self, wakers: scheduler.Wakers) -> bool:
        while self._stream and not (self._has_line or self.is_at_end):
            try:
                data = self._stream.read(_CHUNK)
            except Err:
                self.is_at_end = True
                self.on_end()
                break
            if not data:
                wakers.pollables.append(self._has_input)
                return False
            self._received += data
            self._has_line = b"\n" in data
        return True

    def is_writable(self, wakers: scheduler.Wakers) -> bool:
        return False

    def readinto(self, buffer: Any, /) -> int:  # noqa: ANN401
        if not self._has_line:
            scheduler.wait(self.is_readable, math.inf, scheduler.Reason.SLEEP)
        end = self._received.find(b"\n", 0, len(buffer)) + 1
        count = end or min(len(buffer), len(self._received))
        buffer[:count] = self._received[:count]
        del self._received[:count]
        if end:
            self._has_line = b"\n" in self._received
        return count


class _Output(io.RawIOBase):
    mode = "wb"

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self.name = descriptor, name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any, /) -> int:  # noqa: ANN401
        """What is printed before the snapshot is dropped: componentize-py traps after a few kilobytes."""
        return os.write(self._descriptor, data) if scheduler.is_live else len(data)


source = _Input()


class _SharedReader(io.BufferedReader):
    def close(self) -> None:
        """A program may wrap a standard stream anew, and the wrapper closes it when it is collected."""


class _SharedWriter(io.BufferedWriter):
    def close(self) -> None:
        self.flush()


def install() -> None:
    reader = io.TextIOWrapper(_SharedReader(source, _CHUNK), "utf-8")
    patch(sys, stdin=reader, __stdin__=reader)
    descriptors.table[0] = source
    pools.standard_streams[source] = source.is_readable
    for descriptor, name, errors in ((1, "stdout", "strict"), (2, "stderr", "backslashreplace")):
        sink = _Output(descriptor, f"<{name}>")
        writer = io.TextIOWrapper(_SharedWriter(sink, _CHUNK), "utf-8", errors, line_buffering=True)
        patch(sys, **{name: writer, f"__{name}__": writer})
        pools.standard_streams[sink] = lambda _: True


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
