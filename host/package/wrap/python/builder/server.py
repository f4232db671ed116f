"""Wraps a server: a package from the index, or a project's folder."""

import json
from collections.abc import Iterable
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from . import cache, index, installer, programs, projects, wheels
from .archive import Archive
from .installer import Installer, requirement
from .job import HOME, Job, Refusal, step
from .snapshot import Snapshot

_WIT = [
    *(HOME / "wit" / "server" / f"{name}.wit" for name in ("cli", "filesystem", "locks")),
    HOME.parent / "wit" / "files.wit",
    HOME / "wit" / "server" / "world.wit",
]
# `zoneinfo` has no other source of zones in the sandbox.
_ALWAYS = ["tzdata"]
_BROWSERS = {"playwright", "patchright", "selenium", "pyppeteer", "nodriver", "splinter"}
_RUN_PROGRAMS = {"gitpython", "sh", "pexpect", "plumbum", "pypandoc", "pytesseract", "ffmpeg-python", "pdf2image"}


def wrap(job: Job, source: str | Path, extra: list[str], program: str | None) -> dict[str, object]:
    index.configure(job)
    step("Installing packages")
    packages, libraries, setup = job.work / "packages", job.work / "libraries", Installer(job)
    name = _install(setup, packages, source, extra)
    supplied = job.supply_native_modules(packages, libraries)
    installed = installer.installed(packages)
    package = installed[name]
    own_files = sorted(path.as_posix() for path in package.files or () if path.suffix == ".py")
    own_files = [path for path in own_files if not path.startswith(("../", "bin/")) and (packages / path).is_file()]
    program, target = programs.choose(package, own_files, program)
    archive = Archive()
    archive.add_packages(packages)
    archive.add("server.json", json.dumps({"program": program, "target": target, "files": own_files}).encode())

    def make() -> str:
        step(f"Importing {len(installed) - 1} libraries in the sandbox, for a snapshot. This takes about half a minute")
        entry = HOME / "guest" / "vivarium_server.py"
        return Snapshot(entry, "vivarium:python-server/server", archive, libraries, packages, _WIT).take(job)

    imports, failed = _read_report(cache.reuse_or_make(job, cache.key(archive.digest(), [libraries]), make))
    return {
        "name": name,
        "version": package.version,
        "description": package.metadata.get_all("Summary", [""])[0],
        "notes": [*setup.notes, *supplied.warnings, *_doubts(package, installed, extra)],
        "foreseen": _foreseen(name, imports, installed, _tops(failed) & _tops(supplied.missing)),
    }


def _install(setup: Installer, packages: Path, source: str | Path, extra: list[str]) -> str:
    """Returns the name of the server's own package."""
    folders = [Path(text).absolute() for text in extra if _is_folder(text)]
    for folder in folders:
        if not (folder / "pyproject.toml").is_file():
            raise Refusal(f"--with {folder}: that is not a folder with a pyproject.toml")
    pins = [str(_from_index(text, "--with")) for text in extra if not _is_folder(text)]
    found = {folder: projects.read(folder) for folder in ([source] if isinstance(source, Path) else []) + folders}
    names = [canonicalize_name(project.name) for project in found.values()]
    wanted, locked = [], []
    for name, (folder, project) in zip(names, found.items(), strict=True):
        local, versions = projects.local_dependencies(folder), projects.locked_versions(folder)
        needs = [need for need in map(requirement, project.requires) if "extra" not in str(need.marker)]
        for need in needs:
            key = canonicalize_name(need.name)
            if (need.url or key in local) and key not in names:
                raise Refusal(
                    f"{need.name} is not from the package index, and getting it could run its code\n"
                    "  Put its source in a folder, and name that:  --with ./FOLDER"
                )
            locked += [f"{key}=={versions[key]}"] if key in versions and key not in names else []
        project.requires = [need.name if need.url else str(need) for need in needs]
        wanted.append(f"{name} @ {wheels.write(project, setup.job.folder('projects')).as_uri()}")
    if isinstance(source, str):
        server = _from_index(source, "pypi:")
        extras = f"[{','.join(sorted(server.extras))}]" if server.extras else ""
        wanted.append(f"{server.name}{extras}=={setup.release_of(server)}")
        names.insert(0, canonicalize_name(server.name))
    setup.install(packages, wanted + _ALWAYS, pins, locked)
    return names[0]


def _is_folder(text: str) -> bool:
    return text.startswith((".", "/"))


def _from_index(text: str, place: str) -> Requirement:
    wanted = requirement(text)
    if wanted.url or wanted.name.lower().endswith((".whl", ".zip", ".gz", ".tgz", ".tar")):
        raise Refusal(f"{place} takes the name of a package in the index, and no address or file")
    return wanted


def _read_report(text: str) -> tuple[dict[str, list[str]], list[str]]:
    """The report comes from inside the sandbox, where a library could have written anything."""
    try:
        report = json.loads(text)
        imports = {str(module): [*map(str, names)] for module, names in report["imports"].items()}
        return imports, [*map(str, report["failed"])]
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}, []


def _tops(modules: Iterable[str]) -> set[str]:
    return {module.partition(".")[0] for module in modules}


def _doubts(package: Distribution, installed: dict[str, Distribution], extra: list[str]) -> list[str]:
    """Servers that were written for one major release of their framework often set no upper bound."""
    pinned, notes = {canonicalize_name(requirement(text).name) for text in extra if not _is_folder(text)}, []
    for need in map(requirement, package.requires or ()):
        name = canonicalize_name(need.name)
        if name in ("mcp", "fastmcp") and name in installed and name not in pinned and not need.marker:
            major = Version(installed[name].version).major
            if need.specifier.contains(f"{major - 1}.999") and need.specifier.contains(f"{major + 1}"):
                notes.append(
                    f"It sets no upper bound on {name}, and got {installed[name].version}. "
                    f"If it was written for an earlier one:  --with '{name}<{major}'"
                )
    return notes


def _foreseen(
    name: str, imports: dict[str, list[str]], installed: dict[str, Distribution], native: set[str]
) -> list[dict[str, object]]:
    """`native` are the packages that cannot be imported without native code that the sandbox lacks."""
    tops = _tops(imports)
    runs_programs = "subprocess" in tops or any("subprocess" in it for it in imports.get("asyncio", ()))
    found = {
        "subprocess": [name] * runs_programs + sorted(_RUN_PROGRAMS.intersection(installed)),
        "browser": [name] * ("webbrowser" in tops) + sorted(_BROWSERS.intersection(installed)),
        "add-on": sorted(native),
    }
    return [{"kind": kind, "packages": packages} for kind, packages in found.items() if packages]
