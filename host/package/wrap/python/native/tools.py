"""What building native modules needs from the machine: a cache, downloads and a C compiler."""

import fcntl
import hashlib
import http.client
import shutil
import tarfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_TIMEOUT_SECONDS = 60
_MAX_DOWNLOAD_BYTES = 100 << 20


class Failure(Exception):
    """A fault of this machine or its network, after which trying again may succeed."""


@dataclass(frozen=True)
class Tools:
    cache: Path
    # The command of a C compiler for WASI, if the machine has one.
    cc: list[str] | None
    step: Callable[[str], None]

    def once(self, name: str, fill: Callable[[Path], None]) -> Path:
        """Returns a folder of the cache that `fill` fills once, however many processes ask."""
        self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder, partial = self.cache / name, self.cache / f"{name}.partial"
        with open(self.cache / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return folder


def digest(*patterns: str) -> str:
    """Returns a name for the present contents of some of this package's files, so that a cache can follow them."""
    files = sorted(file for pattern in patterns for file in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@dataclass(frozen=True)
class Download:
    sha256: str
    # These are tried in order.
    urls: tuple[str, ...]

    def fetch(self, tools: Tools) -> Path:
        return tools.once(f"download-{self.sha256[:16]}", lambda folder: self._save(folder / "file")) / "file"

    def unpack(self, tools: Tools, folder: Path) -> Path:
        """Unpacks a tar archive that has one folder at its top, as `folder`."""
        with open(self.fetch(tools), "rb") as archive:
            extract(archive, folder, lambda name: name.partition("/")[2])
        return folder

    def _save(self, file: Path) -> None:
        faults = []
        for url in self.urls:
            try:
                with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                    content = response.read(_MAX_DOWNLOAD_BYTES)
            except (OSError, http.client.HTTPException) as error:
                faults.append(f"cannot download {url}: {error}")
                continue
            if hashlib.sha256(content).hexdigest() == self.sha256:
                file.write_bytes(content)
                return
            faults.append(f"{url} does not have the SHA-256 {self.sha256}")
        raise Failure("\n".join(faults))


def extract(archive: IO[bytes], folder: Path, place: Callable[[str], str]) -> None:
    """Writes each regular file of a trusted tar archive where `place` says, unless that is empty."""
    with tarfile.open(fileobj=archive, mode="r|*") as members:
        for member in members:
            if member.isfile() and (name := place(member.name)) and (content := members.extractfile(member)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())
