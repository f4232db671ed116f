"""Keeps recent components, each under a digest of all that went into it.

A snapshot is never the same twice, so the same file is also what lets the host reuse its compiled code.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .job import HOME, Job, step

_MOST_KEPT = 8


def key(archive_digest: str, folders: Iterable[Path]) -> str:
    digest = hashlib.sha256(archive_digest.encode())
    for folder in (HOME, HOME.parent / "wit", *folders):
        for file in sorted(folder.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:32]


def reuse_or_make(job: Job, name: str, make: Callable[[], str]) -> str:
    """Puts the component at the job's output. `make` writes it there, and returns the report that is kept with it."""
    shelf = job.cache / "wrapped-python"
    entry = shelf / name
    with suppress(OSError):
        report = (entry / "report").read_text(encoding="utf-8")
        shutil.copyfile(entry / "component.wasm", job.output)
        os.utime(entry)
        step("Reusing the snapshot of an earlier wrap")
        return report
    report = make()
    # A cache that cannot be written, or that another wrap has just filled, costs only time.
    with suppress(OSError):
        shelf.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=shelf) as scratch:
            (partial := Path(scratch, "entry")).mkdir()
            shutil.copyfile(job.output, partial / "component.wasm")
            (partial / "report").write_text(report, encoding="utf-8")
            shutil.rmtree(entry, ignore_errors=True)
            partial.rename(entry)
        for old in sorted(shelf.iterdir(), key=os.path.getmtime)[:-_MOST_KEPT]:
            shutil.rmtree(old)
    return report
