"""Runs componentize-py, which imports an entry module inside a component and saves the component's memory.

That import is sandboxed. It has no network, and sees only copies that are made for it.
"""

import os
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import notices, sections
from .archive import Archive
from .job import HOME, Job, Refusal

_TIMEOUT_SECONDS = 900
_MAX_FILE_BYTES = 512 << 20
_MAX_REPORT_BYTES = 1 << 20
# This is how componentize-py says that the memory is too large for it to save.
_TOO_LARGE = "too much data is being copied"
# Each of these uses only those before it.
WIT = [
    *(HOME / "wit" / f"{name}.wit" for name in ("attachment", "io", "clocks", "sockets")),
    HOME.parent / "wit" / "connections.wit",
    HOME / "wit" / "world.wit",
]


@dataclass
class Snapshot:
    entry: Path
    world: str
    archive: Archive
    # The folder that `native.supply` filled.
    libraries: Path
    # The folder of the installed packages, whose licences go with them.
    packages: Path
    # What the world needs beyond `WIT`.
    more_wit: list[Path]

    def take(self, job: Job) -> str:
        """Writes the component, and returns what the entry module reported."""
        scratch = job.work / "snapshot"
        shutil.rmtree(scratch, ignore_errors=True)
        # `vivarium_runtime` knows these by their order.
        guest, libraries, exchange = (scratch / name for name in ("guest", "libraries", "exchange"))
        shutil.copytree(HOME / "guest", guest, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(self.libraries, libraries)
        exchange.mkdir()
        shutil.copy(self.entry, exchange)
        self.archive.write(exchange / "attachment", exchange / "index")
        # It adds this environment's packages to the path, where it would otherwise add the machine's.
        job.folder("snapshot/environment/lib/site-packages")
        variables = {"VIRTUAL_ENV": str(scratch / "environment"), "RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"}
        command = [
            *(sys.executable, "-I", "-c", "import componentize_py; componentize_py.script()", "--quiet"),
            *(f"--wit-path={path}" for path in WIT + self.more_wit),
            *(f"--world={self.world}", "componentize", self.entry.stem, f"--output={job.output}"),
            *(f"--python-path={folder}" for folder in (guest, libraries, exchange)),
        ]
        try:
            done = subprocess.run(
                command,
                env=os.environ | variables,
                cwd=scratch,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                preexec_fn=_limit_files,
                check=False,
            )
            texts = (_read(exchange / name, _MAX_REPORT_BYTES) for name in ("report", "failure", "LICENSE.txt"))
            report, failure, licence = (text.decode(errors="replace") for text in texts)
            attachment = _read(exchange / "attachment", _MAX_FILE_BYTES)
        except subprocess.TimeoutExpired:
            raise Refusal(f"importing its code took longer than {_TIMEOUT_SECONDS // 60} minutes") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").rpartition("AssertionError: ")[2].strip()
            if _TOO_LARGE in said:
                raise Refusal("the libraries that it imports take more than the 128 MiB that a snapshot can hold")
            raise Refusal(failure.rstrip() or f"componentize-py failed ({done.returncode}): {said[:4000]}")
        notices.append(job.output, licence, self.packages)
        sections.append(job.output, "vivarium:attachment", attachment)
        return report


def _limit_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = _MAX_FILE_BYTES if most == resource.RLIM_INFINITY else min(most, _MAX_FILE_BYTES)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


def _read(path: Path, limit: int) -> bytes:
    """The code in the sandbox could have made this a link to a file outside."""
    if path.is_symlink() or not path.is_file():
        return b""
    with open(path, "rb") as file:
        return file.read(limit)
