"""What the Python runtime offers to native modules.

componentize-py publishes neither its libraries nor its headers, but carries the former as Zstandard frames.
"""

import functools
import importlib.metadata
import io
import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import zstandard

from .wasm import MAGIC, Library, Section, Symbol

_FRAME = re.compile(re.escape(zstandard.FRAME_HEADER))
_CONFIGURATION = "_sysconfig_vars__wasi_wasm32-wasi.json"


def _embedded() -> Iterator[bytes]:
    files = importlib.metadata.files("componentize-py") or ()
    binary = next(Path(file.locate()) for file in files if file.suffix == ".so").read_bytes()
    for frame in _FRAME.finditer(binary):
        try:
            yield zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(binary)[frame.start() :])
        except zstandard.ZstdError:
            continue


@functools.cache
def symbols() -> dict[str, Symbol]:
    """Returns the exports of CPython, the C library and the C++ library."""
    libraries = (Library(content) for content in _embedded() if content.startswith(MAGIC))
    shared = (library for library in libraries if Section.CUSTOM in library.sections)
    return {name: symbol for library in shared for name, symbol in library.symbols().items()}


def pyconfig(template: str) -> str:
    """Returns the runtime's `pyconfig.h`, given that of another platform for the names of its macros."""
    library = next(content for content in _embedded() if _CONFIGURATION.encode() in content)
    with tarfile.open(fileobj=io.BytesIO(library)) as archive:
        values = json.load(archive.extractfile(_CONFIGURATION) or io.BytesIO())
    names = dict.fromkeys(re.findall(r"#\s*(?:define|undef) (\w+)", template))
    return "".join(f"#define {name} {values[name]}\n" for name in names if values.get(name))
