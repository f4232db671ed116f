"""The distributions in a folder of installed packages."""

import importlib.metadata
import re
import shutil
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name
from packaging.version import Version

_NATIVE = re.compile(r"\.(so(\.[\d.]+)?|pyd|dylib|dll)$")


def is_native(file: PurePath) -> bool:
    return _NATIVE.search(file.name) is not None


def module_name(file: PurePath) -> str:
    return ".".join([*file.parent.parts, file.name.partition(".")[0]]).removesuffix(".__init__")


class Distribution:
    def __init__(self, folder: Path, record: Path) -> None:
        found = importlib.metadata.PathDistribution(record)
        self._folder, self._record = folder, record
        self.name: str = canonicalize_name(found.name, validate=True)
        self.version = str(Version(found.version))
        # One that came from a file or an address may share its name with a stranger's package in the index.
        self.is_from_index = found.read_text("direct_url.json") is None
        # A package writes its own list of files, which must not lead a deletion out of the folder.
        inside = (file for file in found.files or () if not file.is_absolute() and ".." not in file.parts)
        self._files = [PurePath(file) for file in inside if (folder / file).is_file()]

    def native_modules(self) -> list[str]:
        """Leaves out the libraries that modules link to, and modules that are also there as Python."""
        names = [module_name(file) for file in self._files if file.suffix == ".so"]
        pure = {module_name(file) for file in self._files if file.suffix == ".py"}
        return [
            name
            for name in names
            if all(part.isidentifier() for part in name.split(".")) and name not in pure and "__mypyc" not in name
        ]

    def replace(self, built: Path) -> None:
        for file in self._files:
            (self._folder / file).unlink(missing_ok=True)
        shutil.rmtree(self._record, ignore_errors=True)
        shutil.copytree(built, self._folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.so", ".lock"))


def distributions(folder: Path) -> list[Distribution]:
    return [Distribution(folder, record) for record in sorted(folder.glob("*.dist-info"))]
