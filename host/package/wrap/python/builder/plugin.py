"""Builds a plugin of the Python SDK, whose project has the SDK and the WIT in `.vivarium`."""

import shutil
from pathlib import Path

from . import cache, index
from .archive import Archive
from .installer import Installer, requirement
from .job import Job, Refusal, step
from .snapshot import Snapshot


def build(job: Job, folder: Path, dependencies: list[str]) -> None:
    ours = folder / ".vivarium"
    packages = ours / "packages"
    site, libraries = packages / "lib" / "site-packages", packages / "native"
    record, wanted = packages / "requirements.txt", "\n".join([*dependencies, f"# {cache.key('', [])}"])
    # A package on this machine changes while its name stays the same.
    if "file:" in wanted or not record.is_file() or record.read_text(encoding="utf-8") != wanted:
        shutil.rmtree(packages, ignore_errors=True)
        if dependencies:
            _install(job, site, [_anchored(line, folder) for line in dependencies])
        site.mkdir(parents=True, exist_ok=True)
        for warning in job.supply_native_modules(site, libraries).warnings:
            step(f"warning: {warning}")
        record.write_text(wanted, encoding="utf-8")
    step("Compiling Python")
    archive = Archive()
    archive.add_source("sdk/vivarium", ours / "sdk" / "vivarium")
    archive.add_source("src", folder / "src")
    archive.add_packages(site)
    entry, wit = ours / "sdk" / "toolchain" / "vivarium_entry.py", [ours / "wit", ours / "sdk" / "wit"]
    Snapshot(entry, "vivarium:python/python-plugin", archive, libraries, site, wit).take(job)


def _anchored(line: str, folder: Path) -> str:
    """A relative `file:` address is from the project's folder, and uv runs in another."""
    wanted = requirement(line)
    if wanted.url and wanted.url.startswith("file:") and not wanted.url.startswith("file:/"):
        wanted.url = f"{folder.as_uri()}/{wanted.url.removeprefix('file:')}"
    return str(wanted)


def _install(job: Job, site: Path, dependencies: list[str]) -> None:
    """An author trusts their own dependencies, so one with no wheel is built, and failing that only read."""
    index.configure(job)
    step("Installing dependencies")
    setup = Installer(job, may_build=True)
    try:
        setup.install(site, dependencies)
    except Refusal as refusal:
        setup = Installer(job)
        try:
            setup.install(site, dependencies)
        except Refusal:
            raise refusal from None
    for note in setup.notes:
        step(f"warning: {note}")
