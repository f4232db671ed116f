"""The files that go into a component's attachment.

They reach componentize-py as one file and its index. In a folder on its path, a package could have it link code or read WIT.
"""

import csv
import hashlib
import io
import marshal
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from .job import Refusal

_MAX_COMPRESSED_BYTES = 128 << 20
# Later Pythons read this version of the format, whichever one writes it.
_MARSHAL_VERSION = 4
_RECORDS = ("METADATA", "WHEEL", "entry_points.txt", "top_level.txt")


class Archive:
    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def add(self, path: str, content: bytes) -> None:
        self._contents[path] = content

    def add_source(self, name: str, folder: Path) -> None:
        """Adds a folder of a plugin's author. A dot-file there may hold secrets."""
        for path, file in _files(folder, lambda entry: entry.name.startswith(".")):
            self.add(f"{name}/{path}", file.read_bytes())

    def add_packages(self, folder: Path) -> None:
        """Adds installed packages, without the scripts and records that hold paths of this machine."""

        def is_left_out(entry: Path) -> bool:
            is_record = entry.parent.suffix == ".dist-info" and entry.name not in _RECORDS
            return is_record or entry.is_symlink() or (entry.parent == folder and entry.name in ("bin", ".lock"))

        for path, file in _files(folder, is_left_out):
            self.add(f"packages/{path}", file.read_bytes())
        for record in sorted(folder.glob("*.dist-info/RECORD")):
            rows, kept = csv.reader(record.read_text(encoding="utf-8").splitlines()), io.StringIO()
            csv.writer(kept).writerows(
                [row[0], "", ""] for row in rows if row and f"packages/{row[0]}" in self._contents
            )
            self.add(f"packages/{record.parent.name}/RECORD", kept.getvalue().encode())

    def digest(self) -> str:
        digests = [(path, hashlib.sha256(content).digest()) for path, content in sorted(self._contents.items())]
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    def write(self, attachment: Path, index: Path) -> None:
        """The index gives each file's size, and where it lies compressed."""
        with open(attachment, "wb") as file:
            entries = {
                path: (len(content), (file.tell(), file.write(zlib.compress(content))))
                for path, content in self._contents.items()
            }
        if (size := attachment.stat().st_size) > _MAX_COMPRESSED_BYTES:
            raise Refusal(f"its files take {size >> 20} MiB when compressed, and {_MAX_COMPRESSED_BYTES >> 20} can fit")
        index.write_bytes(marshal.dumps(entries, _MARSHAL_VERSION))


def _files(folder: Path, is_left_out: Callable[[Path], bool], prefix: str = "") -> Iterator[tuple[str, Path]]:
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if entry.name == "__pycache__" or is_left_out(entry):
            continue
        if entry.is_dir():
            yield from _files(entry, is_left_out, f"{prefix}{entry.name}/")
        elif entry.is_file():
            yield prefix + entry.name, entry
