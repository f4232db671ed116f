"""Names the variables that a server's own code looked for and did not find, for the host to suggest when it stops."""

import os
import re
import sys
from types import FrameType
from typing import Any

from . import stdio

_MOST_NAMED = 12
_NOT_SETTINGS = re.compile(r".*_PROXY|SSL_.*|PYTHON.*|XDG_.*|LC_.*|LANG|TZ|PATH|TERM|USER|NO_COLOR", re.IGNORECASE)
_Environ: Any = type(os.environ)

_missing: dict[str, None] = {}


def watch(own_files: set[str]) -> None:
    class Environ(_Environ):  # type: ignore[misc]
        def __getitem__(self, name: str) -> object:
            try:
                return super().__getitem__(name)
            except KeyError:
                frame: FrameType | None = sys._getframe(1)
                while frame and frame.f_code.co_filename.startswith("<frozen"):
                    frame = frame.f_back
                if frame and frame.f_code.co_filename in own_files and not _NOT_SETTINGS.fullmatch(name):
                    _missing.pop(name, None)
                    _missing[name] = None
                    if len(_missing) > _MOST_NAMED:
                        del _missing[next(iter(_missing))]
                raise

    os.environ.__class__ = Environ
    if "VIVARIUM_TRIAL" in os.environ:
        stdio.source.on_end = _print


def report() -> None:
    if not stdio.source.is_at_end:
        _print()


def _print() -> None:
    if _missing:
        print(f"The server looked for variables that are not set: {', '.join(_missing)}", file=sys.__stderr__)
