"""Which of a project's files are installed, and where. No link is followed, and no dot-file is taken."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from .job import Refusal

_NEVER = {"__pycache__", "node_modules"}
_BESIDE_THE_CODE = {
    *("benchmarks", "build", "dist", "doc", "docs", "example", "examples", "scripts", "test", "tests"),
    *("conftest.py", "noxfile.py", "setup.py"),
}
# Where each backend is told the folder that holds the packages.
_ROOT_SETTINGS = (
    "tool.setuptools.packages.find.where",
    "tool.uv.build-backend.module-root",
    "tool.pdm.build.package-dir",
    "tool.maturin.python-source",
)


def dig(table: Any, path: str) -> Any:  # noqa: ANN401
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def files(folder: Path, settings: dict[str, Any], name: str, targets: list[str]) -> dict[str, Path]:
    """`targets` are those of the project's scripts, which show how its code expects to be imported."""
    tops = _declared(folder, settings) or _found(_root(folder, settings, name, targets), targets)
    # Data that version control ignores may be a secret. Code that it ignores is generated, and needed.
    return {path: file for path, file in under(folder, tops) if file.suffix == ".py" or not _is_ignored(folder, file)}


def _is_ignored(project: Path, file: Path) -> bool:
    """The nearest .gitignore that names the file decides."""
    for folder in (project / parent for parent in file.relative_to(project).parents):
        if (is_named := _ignore_rules(folder).check_file(file.relative_to(folder)).include) is not None:
            return is_named
    return False


@functools.cache
def _ignore_rules(folder: Path) -> GitIgnoreSpec:
    file = folder / ".gitignore"
    rules = file.read_text(encoding="utf-8-sig", errors="replace") if _is_plain_file(file) else ""
    return GitIgnoreSpec.from_lines(rules.splitlines())


def under(folder: Path, tops: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """Gives the installed path of each file of these packages and modules."""
    for name, top in sorted(tops.items()):
        top = Path(os.path.normpath(top))
        if not top.is_relative_to(folder) or top.resolve() != folder.resolve() / top.relative_to(folder):
            raise Refusal(f"the code of {name} lies outside the project, or behind a link")
        if any(part.startswith(".") for part in top.relative_to(folder).parts):
            raise Refusal(f"{top.relative_to(folder)} is named as a package, and no dot-file is taken")
        for file in [top] if top.is_file() else _walk(top):
            yield (name / file.relative_to(top)).as_posix(), file


def licences(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if is_licence(file.name) and _is_plain_file(file)]


def is_licence(name: str) -> bool:
    return re.match(r"(?i)(licen[cs]e|copying|notice|copyright)(?!.*\.py$)", name) is not None


def _declared(folder: Path, settings: dict[str, Any]) -> dict[str, Path]:
    hatch = dig(settings, "tool.hatch.build.targets.wheel.packages") or dig(settings, "tool.hatch.build.packages") or ()
    tops = {Path(path).name: folder / path for path in hatch if Path(path).name and (folder / path).exists()}
    for package in dig(settings, "tool.poetry.packages") or ():
        top = package["include"].partition("/*")[0]
        tops[top] = folder / package.get("from", "") / top
    moved = dig(settings, "tool.setuptools.package-dir") or {}
    return tops | {package.replace(".", "/"): folder / path for package, path in moved.items() if package}


def _root(folder: Path, settings: dict[str, Any], name: str, targets: list[str]) -> Path:
    told = [(dig(settings, "tool.setuptools.package-dir") or {}).get(""), *(dig(settings, it) for it in _ROOT_SETTINGS)]
    for root in told:
        if root is not None:
            return folder / (root if isinstance(root, str) else root[0])
    expected = _tops_of(targets) or {name.lower().replace("-", "_")}
    is_beside = any((folder / top).is_dir() or (folder / f"{top}.py").is_file() for top in expected)
    is_within = any((folder / "src" / top).is_dir() or (folder / "src" / f"{top}.py").is_file() for top in expected)
    return folder / "src" if is_within or (not is_beside and _has_code(folder / "src")) else folder


def _found(root: Path, targets: list[str]) -> dict[str, Path]:
    """Finds the packages and modules in a folder. Data that lies beside them belongs to none."""
    passed_over = _BESIDE_THE_CODE - _tops_of(targets)
    entries = [entry for entry in _entries(root) if entry.name not in passed_over and entry.stem.isidentifier()]
    return {entry.name: entry for entry in entries if entry.suffix == ".py" or _has_code(entry)}


def _tops_of(targets: Iterable[str]) -> set[str]:
    return {re.split("[.:]", target)[0].strip() for target in targets}


def _has_code(folder: Path) -> bool:
    return any(file.suffix == ".py" for file in _walk(folder))


def _entries(folder: Path) -> list[Path]:
    if not folder.is_dir() or folder.is_symlink() or (folder / "pyvenv.cfg").exists():
        return []
    entries = (entry for entry in sorted(folder.iterdir()) if not entry.is_symlink())
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _NEVER]


def _walk(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        yield from [entry] if entry.is_file() else _walk(entry)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
