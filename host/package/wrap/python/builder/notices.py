"""The licences that have to travel with every copy of a component, as plain text in its section `vivarium:notices`."""

from importlib.metadata import Distribution, distribution
from pathlib import Path

from . import installer, layouts, sections
from .job import HOME


def append(component: Path, python_licence: str, packages: Path) -> None:
    tool = distribution("componentize-py")
    parts = [(HOME / "notices.txt").read_text(encoding="utf-8"), python_licence, _of(tool)]
    parts += [_of(package) for package in installer.installed(packages).values()]
    sections.append(component, "vivarium:notices", "\n".join(parts).encode())


def _of(package: Distribution) -> str:
    metadata, packages = package.metadata, Path(str(package.locate_file("")))
    classifiers = [line for line in metadata.get_all("Classifier", []) if line.startswith("License ::")]
    stated = metadata.get_all("License-Expression") or metadata.get_all("License") or classifiers or ["None is stated"]
    heading = f"{'=' * 80}\n{metadata['Name']} {package.version}\nLicence: {', '.join(stated)}\n"
    files = [
        packages / path for path in package.files or () if "licenses" in path.parts or layouts.is_licence(path.name)
    ]
    files = [file for file in files if file.suffix != ".py" and file.resolve().is_relative_to(packages.resolve())]
    return "\n".join([heading, *(file.read_text("utf-8", "replace") for file in files if file.is_file())])
