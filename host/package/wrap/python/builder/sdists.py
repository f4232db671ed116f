"""Makes a wheel from a source distribution by reading it. That gives the whole of a package that is pure Python."""

import tarfile
import zipfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.utils import parse_sdist_filename

from . import layouts, projects, wheels
from .job import Refusal
from .projects import Project

_MAX_UNPACKED_BYTES = 256 << 20
_MOST_FILES = 50_000


def convert(archive: Path, into: Path) -> None:
    folder = archive.with_name(f"{archive.name}.files")
    try:
        _unpack(archive, folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Refusal(f"{archive.name} is damaged: {error}") from None
    name, version = parse_sdist_filename(archive.name)
    project = _read(folder, name)
    project.name, project.version = name, str(version)
    if any(" @ " in line or "://" in line for line in project.requires if "extra" not in line):
        raise Refusal(f"{archive.name} has a dependency that is not from the package index")
    wheels.write(project, into)


def _read(folder: Path, name: str) -> Project:
    """Prefers what setuptools recorded when it made the archive, which is what running `setup.py` would say."""
    recorded = next(
        (it for depth in ("", "*/") for it in sorted(folder.glob(f"{depth}*.egg-info/top_level.txt"))), None
    )
    settings = projects.read_toml(folder, "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}
    package = PathDistribution(recorded.parent if recorded else folder)
    if recorded:
        root, tops = recorded.parents[1], recorded.read_text(encoding="utf-8", errors="replace").split()
        places = {path: root / path for top in tops for path in (top, f"{top}.py") if (root / path).exists()}
        project = Project(name, "0", files=dict(layouts.under(folder, places)))
        for point in package.entry_points:
            project.entry_points.setdefault(point.group, {})[point.name] = point.value
    elif "project" in settings or layouts.dig(settings, "tool.poetry"):
        project = projects.read(folder)
    elif (folder / "setup.py").is_file() and b"install_requires" in (folder / "setup.py").read_bytes():
        raise Refusal(f"{name} has no wheel, and only running its setup.py would tell what it depends on")
    else:
        project = Project(name, "0", files=layouts.files(folder, settings, name, []))
    project.requires = package.requires or project.requires
    project.extras = package.metadata.get_all("Provides-Extra") or project.extras
    project.summary, project.licences = package.metadata.get_all("Summary", [""])[0], layouts.licences(folder)
    return project


def _unpack(archive: Path, folder: Path) -> None:
    """Writes the regular files that lie under the archive's one top folder."""
    room = _MAX_UNPACKED_BYTES
    folder.mkdir()
    for count, (name, member) in enumerate(_members(archive)):
        content, parts = member.read(room + 1), PurePosixPath(name).parts[1:]
        room -= len(content)
        if room < 0 or count > _MOST_FILES:
            raise Refusal(f"{archive.name} holds more than {_MAX_UNPACKED_BYTES >> 20} MiB or {_MOST_FILES} files")
        if parts and ".." not in parts:
            folder.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
            folder.joinpath(*parts).write_bytes(content)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
    else:
        with tarfile.open(archive, "r|gz") as tar:
            yield from ((entry.name, file) for entry in tar if entry.isfile() and (file := tar.extractfile(entry)))
