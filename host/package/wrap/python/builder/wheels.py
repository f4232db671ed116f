"""Writes a project as a wheel, so that uv resolves and installs it like any other package."""

import base64
import csv
import hashlib
import io
import zipfile
from pathlib import Path

from packaging.utils import canonicalize_name

from .job import Refusal
from .projects import Project

_MAX_BYTES = 256 << 20


def write(project: Project, folder: Path) -> Path:
    if not any(path.endswith(".py") for path in project.files):
        raise Refusal(f"no Python package or module of {project.name} was found, and its build script is never run")
    if sum(file.stat().st_size for file in project.files.values()) > _MAX_BYTES:
        raise Refusal(f"the files of {project.name} take more than {_MAX_BYTES >> 20} MiB")
    stem = f"{canonicalize_name(project.name).replace('-', '_')}-{project.version}"
    fields = [("Metadata-Version", "2.1"), ("Name", project.name), ("Version", project.version)]
    fields += [("Summary", project.summary), *(("Provides-Extra", extra) for extra in project.extras)]
    fields += [("Requires-Dist", line) for line in project.requires]
    groups = ([f"[{group}]", *map(" = ".join, points.items())] for group, points in project.entry_points.items())
    records = {
        "METADATA": _lines([f"{name}: {value}" for name, value in fields]),
        "WHEEL": _lines(["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"]),
        "entry_points.txt": _lines([line for group in groups for line in group]),
    } | {f"licenses/{file.name}": file.read_bytes() for file in project.licences}
    contents = {path: file.read_bytes() for path, file in project.files.items()}
    contents |= {f"{stem}.dist-info/{name}": content for name, content in records.items()}
    listing = io.StringIO()
    rows = [(path, _digest(content), len(content)) for path, content in contents.items()]
    csv.writer(listing).writerows([*rows, (f"{stem}.dist-info/RECORD", "", "")])
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in (contents | {f"{stem}.dist-info/RECORD": listing.getvalue().encode()}).items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return wheel


def _lines(lines: list[str]) -> bytes:
    """A line break inside a value would begin another field."""
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines).encode()


def _digest(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
