"""Reads a project as its build backend would, from its files alone. Running a backend would run the project's code."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from . import layouts
from .job import Refusal

_MAX_TEXT_BYTES = 16 << 20
_Table = dict[str, Any]


@dataclass
class Project:
    name: str
    version: str
    summary: str = ""
    requires: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    # Each group's names and their targets.
    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    # Each installed path, and the file that goes there.
    files: dict[str, Path] = field(default_factory=dict)
    licences: list[Path] = field(default_factory=list)


def read_text(folder: Path, name: str) -> str:
    """Reads a file that the project names, which must lie inside it."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise Refusal(f"{name} leads out of the project")
    if not path.exists():
        raise Refusal(f"{name} is missing")
    if not path.is_file() or path.stat().st_size > _MAX_TEXT_BYTES:
        raise Refusal(f"{name} is not a file of at most {_MAX_TEXT_BYTES >> 20} MiB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{name} is not UTF-8 text\n  Save it as UTF-8.") from None


def read_toml(folder: Path, name: str) -> _Table:
    try:
        return tomli.loads(read_text(folder, name))
    except tomli.TOMLDecodeError as error:
        raise Refusal(f"{name} is invalid: {error}") from None


def read(folder: Path) -> Project:
    settings = read_toml(folder, "pyproject.toml")
    try:
        return _read(folder, settings)
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"pyproject.toml is invalid: a value is missing or of the wrong type ({error})") from None


def _read(folder: Path, settings: _Table) -> Project:
    poetry = layouts.dig(settings, "tool.poetry") or {}
    table = poetry | settings.get("project", {})
    if "name" not in table:
        raise Refusal(
            "pyproject.toml gives no name under [project]\n"
            "  setup.py is never run, so give the name, the dependencies and the scripts there."
        )
    try:
        canonicalize_name(table["name"], validate=True)
    except InvalidName:
        raise Refusal(f"{table['name']!r} is not a valid name for a project") from None
    project = Project(table["name"], "0", table.get("description", ""), list(_dependencies(folder, settings, table)))
    for extra, lines in table.get("optional-dependencies", {}).items():
        project.extras.append(extra)
        project.requires += [_for_extra(line, extra) for line in lines]
    scripts = {name: target for name, target in table.get("scripts", {}).items() if isinstance(target, str)}
    project.entry_points = table.get("plugins", {}) | table.get("entry-points", {}) | {"console_scripts": scripts}
    project.files = layouts.files(folder, settings, project.name, list(scripts.values()))
    project.version = _version(table, project.files)
    project.licences = layouts.licences(folder)
    return project


def _dependencies(folder: Path, settings: _Table, table: _Table) -> Iterator[str]:
    declared = table.get("dependencies", [])
    if isinstance(declared, dict) and layouts.dig(settings, "tool.poetry"):
        yield from (line for name, wish in declared.items() if name != "python" for line in _poetry(name, wish))
    elif "dependencies" in table.get("dynamic", ()):
        named = layouts.dig(settings, "tool.setuptools.dynamic.dependencies.file")
        named = named or layouts.dig(settings, "tool.hatch.metadata.hooks.requirements_txt.files")
        for name in [named] if isinstance(named, str) else named or ["requirements.txt"]:
            if not (folder / name).exists():
                raise Refusal("pyproject.toml has dynamic dependencies\n  List them as `dependencies` under [project].")
            lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(folder, name).splitlines())
            yield from filter(None, lines)
    elif isinstance(declared, list):
        yield from (line.strip() for line in declared)
    else:
        raise TypeError("dependencies must be a list")


def _poetry(name: str, wish: str | _Table | list[_Table]) -> Iterator[str]:
    """Writes one of Poetry's dependencies as PEP 508 does."""
    choices: list[_Table] = wish if isinstance(wish, list) else [{"version": wish} if isinstance(wish, str) else wish]
    for choice in choices:
        if choice.get("optional") or Version("3.14") not in SpecifierSet(_range(choice.get("python", "*"))):
            continue
        extras = f"[{','.join(choice['extras'])}]" if choice.get("extras") else ""
        elsewhere = next((choice[key] for key in ("git", "url", "path") if key in choice), None)
        versions = f" @ {elsewhere} " if elsewhere else _range(choice["version"])
        yield f"{name}{extras}{versions}" + (f"; {choice['markers']}" if "markers" in choice else "")


def _range(wish: str) -> str:
    parts = []
    # Of several alternatives, the last is the newest.
    for sign, version in re.findall(r"([~^<>=!]*)\s*(\d[^\s,]*)", wish.rpartition("|")[2]):
        numbers = [int(number) for number in re.findall(r"\d+", version)[:3]]
        if sign in ("^", "~"):
            first_set = next((at for at, number in enumerate(numbers) if number), len(numbers) - 1)
            at = first_set if sign == "^" else min(1, len(numbers) - 1)
            parts += [f">={version}", "<" + ".".join(map(str, [*numbers[:at], numbers[at] + 1]))]
        else:
            parts.append(f"{'==' if sign in ('', '=') else sign}{version}")
    return ",".join(parts)


def _for_extra(line: str, extra: str) -> str:
    wanted, _, marker = line.partition(";")
    return f"{wanted} ; " + (f"({marker}) and " if marker else "") + f"extra == '{extra}'"


def _version(table: _Table, files: dict[str, Path]) -> str:
    """A version that a backend would compute is taken from the source, if it is written there."""
    holders = [file for path, file in files.items() if re.search(r"(__init__|__about__|version_*)\.py$", path)]
    pattern = r"""(?m)^(?:__version__|VERSION|version)\b.*?=\s*["']([^"']+)["']"""
    written = (re.search(pattern, file.read_text(encoding="utf-8-sig", errors="replace")) for file in holders)
    try:
        return str(Version(table.get("version") or next((found[1] for found in written if found), "0")))
    except InvalidVersion as error:
        if "version" in table:
            raise Refusal(f"pyproject.toml is invalid: {error}") from None
        return "0"


def locked_versions(folder: Path) -> dict[str, Version]:
    """The versions in the project's lock file, for each package that has just one."""
    name = next((name for name in ("uv.lock", "poetry.lock") if (folder / name).is_file()), None)
    packages = read_toml(folder, name).get("package", []) if name else []
    try:
        entries = [it for it in packages if {"name", "version"} <= set(it)]
        pairs = [(canonicalize_name(it["name"]), Version(it["version"])) for it in entries]
    except (AttributeError, InvalidVersion, TypeError) as error:
        raise Refusal(f"{name} is invalid: {error}") from None
    counts = Counter(name for name, _ in pairs)
    return {name: version for name, version in pairs if counts[name] == 1}


def local_dependencies(folder: Path) -> set[str]:
    """The packages that the project takes from somewhere other than an index. One of that name there is another's."""
    sources = layouts.dig(read_toml(folder, "pyproject.toml"), "tool.uv.sources") or {}
    return {canonicalize_name(name) for name, source in sources.items() if re.search(_ELSEWHERE, str(source))}


_ELSEWHERE = r"'(path|workspace|git|url)':"
