"""Finds and converts the wheel that a package's makers publish for Emscripten."""

import subprocess
import sys
from pathlib import Path

import uv

from . import emscripten
from .installed import module_name
from .tools import Failure, Tools, digest

_TIMEOUT_SECONDS = 600
_NO_SOLUTION = 1


class NotPublished(Exception):
    """The release has no wheel with WebAssembly in it."""


def converted(name: str, version: str, tools: Tools) -> Path:
    """Returns a folder with the package installed in it, and its modules ready to link."""

    def fill(folder: Path) -> None:
        _install(f"{name}=={version}", folder)
        # A package whose native code is optional may publish a pure wheel too, which suits any platform.
        if not (modules := sorted(folder.rglob("*.so"))):
            raise NotPublished
        tools.step(f"Converting {name} {version}")
        for file in modules:
            file.write_bytes(emscripten.convert(module_name(file.relative_to(folder)), file.read_bytes(), tools))

    return tools.once(f"{name}-{version}-{digest('*.py', 'c/emscripten.c')}", fill)


def _install(requirement: str, folder: Path) -> None:
    command = [
        *(uv.find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--link-mode=copy"),
        *("--python", sys.executable, "--python-version=3.14", f"--python-platform={emscripten.PLATFORM}"),
        *("--target", str(folder), "--", requirement),
    ]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise Failure(f"looking for a WebAssembly wheel of {requirement} took too long") from error
    if done.returncode == _NO_SOLUTION:
        raise NotPublished
    if done.returncode:
        raise Failure(f"cannot look for a WebAssembly wheel of {requirement}: {done.stderr.strip()}")
