"""Keeps files and bytecode in the plugin file's attachment, since a snapshot can hold only 128 MiB of memory.

Before the snapshot the attachment is a file that the builder has begun, and that grows here.
"""

import os
import zlib

# A piece's start and length, as it lies compressed in the attachment.
Place = tuple[int, int]

_open = os.open
_draft: str | None = None


def use_draft(path: str | None) -> None:
    """With `None`, reads go to the host from now on."""
    global _draft
    _draft = path


def add(content: bytes, level: int) -> Place:
    if _draft is None:
        raise RuntimeError("the attachment can grow only before the snapshot")
    with open(_open(_draft, os.O_WRONLY), "wb") as file:
        return file.seek(0, os.SEEK_END), file.write(zlib.compress(content, level))


def read(place: Place) -> bytes:
    start, length = place
    if _draft is None:
        # The bindings import `tokenize`, which keeps the `open` that it finds. So they must come after `files.install`.
        from wit_world.imports import parts

        return zlib.decompress(parts.read(start, length))
    with open(_open(_draft, os.O_RDONLY), "rb") as file:
        file.seek(start)
        return zlib.decompress(file.read(length))
