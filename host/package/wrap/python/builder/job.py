"""What every step of a build is given, and how it speaks."""

import sys
from dataclasses import dataclass
from pathlib import Path

import native

# The folder of these scripts, the guest's runtime and its WIT.
HOME = Path(__file__).parents[1]


class Refusal(Exception):
    """Why the build cannot go on, in words for its user."""


def step(what: str) -> None:
    print(what, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Job:
    cache: Path
    work: Path
    output: Path
    cc: list[str] | None

    def folder(self, name: str) -> Path:
        path = self.work / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def supply_native_modules(self, packages: Path, libraries: Path) -> native.Supplied:
        tools = native.Tools(self.cache / "toolchains" / "python-native", self.cc, step)
        return native.supply(packages, libraries, tools)
