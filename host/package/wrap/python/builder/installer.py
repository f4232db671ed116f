"""Resolves and installs packages for the guest's Python, with uv."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import Distribution, distributions
from pathlib import Path

import native
import uv
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from . import index, sdists
from .job import Job, Refusal, step

# One platform gives every machine the same packages. Their native code is replaced or left out anyway.
_TARGET = ("--python-version=3.14", "--python-platform=x86_64-manylinux_2_39")
_TIMEOUT_SECONDS = 900
_MOST_SOURCE_ARCHIVES = 20
_NO_SOLUTION = "No solution found"


class Conflict(Refusal):
    """No set of releases meets the requirements."""


def requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise Refusal(f"{text!r} is not a valid dependency: {error}") from None


def installed(folder: Path) -> dict[str, Distribution]:
    found = {str(canonicalize_name(package.metadata["Name"])): package for package in distributions(path=[str(folder)])}
    return dict(sorted(found.items()))


@dataclass
class Installer:
    job: Job
    # Whether a package may be built from its source, which runs its code. Only a plugin's author allows that.
    may_build: bool = False
    notes: list[str] = field(default_factory=list)
    _converted: set[str] = field(default_factory=set)

    def release_of(self, wanted: Requirement) -> str:
        """Finds the newest release by itself, so that no wish about its dependencies can bring an older one."""
        folder = self.job.work / "release"
        self._attempt(folder, [str(wanted)], "--no-deps")
        return installed(folder)[canonicalize_name(wanted.name)].version

    def install(self, folder: Path, wanted: list[str], pins: Iterable[str] = (), locked: Iterable[str] = ()) -> None:
        """`pins` are the user's, and outrank what packages ask for. `locked` are used if they fit."""
        pins, locked = list(pins), list(locked)
        pinned = {canonicalize_name(requirement(line).name) for line in pins}
        lifted = [line for line in native.OVERRIDES if canonicalize_name(requirement(line).name) not in pinned]
        attempts: list[tuple[list[str], list[str]]] = [(native.PREFERRED + locked, [])] if locked else []
        attempts += [(native.PREFERRED, []), ([], lifted), ([], [])]
        attempts += [([], lifted + pins)] if pins else []
        conflicts = []
        for constraints, overrides in attempts:
            try:
                options = self._file("constraints", constraints), self._file("overrides", overrides)
                self._attempt(folder, wanted + pins, *options)
            except Conflict as conflict:
                conflicts.append((bool(constraints or overrides), conflict))
                continue
            self.notes += _unmet(folder) if overrides else []
            return
        # The attempt with none of our own wishes explains it best.
        raise min(conflicts, key=lambda pair: pair[0])[1]

    def _file(self, option: str, lines: list[str]) -> str:
        # Any other line in this file would be an option, and one of those lets a build script run.
        checked = (" ".join(str(requirement(line)).splitlines()) for line in lines)
        # uv splits these options at spaces, so the file is named from the folder that uv runs in.
        (self.job.folder("uv") / f"{option}.txt").write_text("\n".join(checked), encoding="utf-8")
        return f"--{option}={option}.txt"

    def _attempt(self, folder: Path, wanted: list[str], *options: str) -> None:
        command = [
            *(uv.find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--no-sources", "--link-mode=copy"),
            *("--python", sys.executable, *_TARGET, "--target", str(folder), *options),
            # uv would not notice that the source of a package on this machine has changed.
            "--refresh" if self.may_build else "--no-build",
            # The option takes the place of the variable, so it repeats the user's folders.
            *(f"--find-links={it}" for it in ["wheels", *os.environ.get("UV_FIND_LINKS", "").split(",")] if it),
            *("--", *wanted),
        ]
        wheels = self.job.folder("uv/wheels")
        while True:
            shutil.rmtree(folder, ignore_errors=True)
            try:
                done = subprocess.run(
                    command, cwd=wheels.parent, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
                )
            except subprocess.TimeoutExpired:
                raise Refusal(f"installing took longer than {_TIMEOUT_SECONDS // 60} minutes") from None
            if done.returncode == 0:
                return
            said = done.stderr.strip().removeprefix("error: ")
            if _NO_SOLUTION not in said:
                raise Refusal(said)
            if not self._convert_source_archive(said, wheels):
                raise Conflict(_explain(said))

    def _convert_source_archive(self, said: str, wheels: Path) -> bool:
        """Makes a wheel for a package that uv found none for. Returns whether there was one to make."""
        for name in re.findall(r"Wheels are required for `([\w.-]+)`", said):
            ranges = re.findall(rf"(?<![\w.-]){re.escape(name)}([<>=!][\w.,<>=!*+]+) +ha(?:s|ve) no usable", said)
            allowed = [SpecifierSet(text) for text in ranges] or [SpecifierSet()]
            archives = index.source_archives(name)
            versions = {it for choice in allowed for it in choice.filter([archive.version for archive in archives])}
            for archive in archives:
                is_new = archive.name not in self._converted and len(self._converted) < _MOST_SOURCE_ARCHIVES
                if archive.version in versions and is_new:
                    step(f"Reading {archive.name}, as {name} has no wheel")
                    self._converted.add(archive.name)
                    sdists.convert(archive.download(self.job.folder("archives")), wheels)
                    self.notes.append(f"{name} {archive.version} has no wheel, so only its Python and data were taken")
                    return True
        return False


def _explain(said: str) -> str:
    if missing := re.search(r"Because (\S+) was not found in the package registry", said):
        return f"{missing[1]} was not found in the package index"
    reasons = said.partition("\n")[2].partition("\nhint:")[0].strip().removeprefix("cause: ")
    return f"no releases for Python 3.14 fit together\n  {reasons}"


def _unmet(folder: Path) -> list[str]:
    """Names each requirement that an override has passed over."""
    packages, notes = installed(folder), []
    for name, package in packages.items():
        for needed in map(requirement, package.requires or ()):
            found = packages.get(canonicalize_name(needed.name))
            holds = not needed.marker or needed.marker.evaluate(_GUEST)
            if found and holds and not needed.specifier.contains(found.version, prereleases=True):
                notes.append(f"{name} asks for {needed.name}{needed.specifier}, and gets {found.version}")
    return notes


_GUEST = {"python_version": "3.14", "python_full_version": "3.14.0", "sys_platform": "linux", "extra": ""}
