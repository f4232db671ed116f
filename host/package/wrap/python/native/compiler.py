"""Compiles C into shared libraries for the Python runtime."""

import os
import subprocess
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zstandard

from . import runtime
from .tools import Download, Tools, extract
from .wasm import Unusable

OUR_SOURCES = Path(__file__).parent / "c"

# The headers are the same on every platform, but for `pyconfig.h`.
_CPYTHON = Download(
    "76d750045b94fded676323bfd01975a26a474023635735773d0e4d80aaa72518",
    ("https://conda.anaconda.org/conda-forge/linux-64/python-3.14.0-h32b2ec7_102_cp314.conda",),
)
_HEADERS = "include/python3.14/"
_FLAGS = (
    *("-c", "-fPIC", "-Os", "-g0", "-w", "-DNDEBUG", "-fno-strict-overflow", "-fvisibility=hidden"),
    *(f"-D_WASI_EMULATED_{feature}" for feature in ("SIGNAL", "PROCESS_CLOCKS", "MMAN", "GETPID")),
)


class Compiler:
    def __init__(self, tools: Tools, scratch: Path) -> None:
        if tools.cc is None:
            raise Unusable("building it needs a C compiler for WASI: install zig, or set WASI_SDK_PATH")
        self.tools, self.scratch, self._cc = tools, scratch, tools.cc

    def python_headers(self) -> str:
        """Returns the flag that finds `Python.h`."""
        folder = self.scratch / "python"
        with zipfile.ZipFile(_CPYTHON.fetch(self.tools)) as package:
            name = next(name for name in package.namelist() if name.startswith("pkg-"))
            with zstandard.ZstdDecompressor().stream_reader(package.open(name)) as archive:
                extract(archive, folder, lambda name: name.removeprefix(_HEADERS) if name.startswith(_HEADERS) else "")
        pyconfig = folder / "pyconfig.h"
        pyconfig.write_text(runtime.pyconfig(pyconfig.read_text()))
        return f"-I{folder}"

    def compile(self, *groups: tuple[Iterable[Path], Sequence[str]]) -> list[Path]:
        """Compiles each group of sources with its flags, on every core, and returns the objects in the same order."""
        jobs = [(source, flags) for sources, flags in groups for source in sources]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda job: self._compile(*job), jobs))

    def _compile(self, source: Path, flags: Sequence[str]) -> Path:
        folder = source.parent if source.is_relative_to(self.scratch) else self.scratch
        output = folder / f"{source.stem}.o"
        self._run(*_FLAGS, *flags, source, "-o", output)
        return output

    def link(self, objects: Iterable[Path], output: Path) -> None:
        """Leaves the C library to the runtime, and takes only the compiler's own arithmetic routines."""
        if Path(self._cc[0]).name == "zig":
            flags = ["-O2", "-Wl,--import-symbols"]
        else:
            flags = ["-Wl,--allow-undefined", self._run("-print-libgcc-file-name").strip()]
        self._run("-shared", "-fPIC", "-nostdlib", "-s", *objects, *flags, "-o", output)

    def _run(self, *arguments: str | Path) -> str:
        # Relative paths keep the user's folders out of `__FILE__`.
        relative = [str(argument).replace(f"{self.scratch}/", "") for argument in arguments]
        done = subprocess.run(
            [*self._cc, *relative],
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            lines = done.stderr.splitlines()
            said = next((line for line in lines if "error" in line), lines[-1] if lines else "nothing")
            raise Unusable(f"{self._cc[0]} could not build it, and said: {said}")
        return done.stdout
