"""Supplies the native modules of installed packages as WebAssembly, for the Python inside a component.

Resolve with `PREFERRED`, install ordinary wheels, and call `supply`. No code of any package runs here.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from . import adapters, installed, linking, recipes, wheels
from .tools import Failure, Tools
from .wasm import Library, Unusable

__all__ = ["OVERRIDES", "PREFERRED", "Failure", "Supplied", "Tools", "supply"]

_GUEST = Path(__file__).parent / "guest"
# The stand-in for this package's native module follows the layout of one release.
_CRYPTOGRAPHY = "51.0.1"
_PINNED = {name: recipe.version for name, recipe in recipes.RECIPES.items()} | {"cryptography": _CRYPTOGRAPHY}
# These are the first releases that have a wheel for Emscripten.
_OLDEST = {"jiter": "0.16", "numpy": "2.6", "pydantic-core": "2.47", "rpds-py": "2026.12.2"}

# Constraints that keep a resolver to the releases that can be supplied.
PREFERRED = [f"{name}=={version}" for name, version in _PINNED.items()] + [
    f"{name}>={version}" for name, version in _OLDEST.items()
]
# Requirements to put in place of those that rule such releases out. Each pydantic works with one pydantic-core, so they
# move together. An override loses the extras that were asked for, so it names those that packages use.
OVERRIDES = [
    *(line.replace("lxml", "lxml[html-clean]") for line in PREFERRED if not line.startswith("pydantic-core")),
    "pydantic[email]==2.14.4",
    "pydantic-core==2.50.5",
    # A package that pins pydantic often pins what pydantic needs too.
    "typing-extensions>=4.16",
    "typing-inspection>=0.4.4",
]


@dataclass
class Supplied:
    modules: list[str] = field(default_factory=list)
    # Each module that cannot be imported, with the message of its `ModuleNotFoundError`.
    missing: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def supply(packages: Path, libraries: Path, tools: Tools) -> Supplied:
    """Takes all native code out of `packages`, and fills `libraries` for componentize-py's Python path."""
    libraries.mkdir(parents=True, exist_ok=True)
    supplied, unpublished, has_cryptography = Supplied(), [], False
    for package in installed.distributions(packages):
        modules = package.native_modules()
        if (package.name, package.version) == ("cryptography", _CRYPTOGRAPHY):
            has_cryptography = True
            continue
        if not modules and package.name not in _PINNED | _OLDEST:
            continue
        reason = f"it is not among the parts of {package.name} that are built for WebAssembly"
        try:
            built = _built(package, tools)
        except wheels.NotPublished:
            reason = f"{package.name} {package.version} publishes no WebAssembly"
            unpublished.append(package.name)
        except Unusable as error:
            reason = _printable(str(error))
            supplied.warnings.append(
                f"The native code of {package.name} {package.version} is left out, because {reason}."
            )
        else:
            package.replace(built)
            for file in sorted(built.rglob("*.so")):
                supplied.modules.append(installed.module_name(file.relative_to(built)))
                shutil.copy(file, libraries / f"{supplied.modules[-1]}.abi3.so")
        for name in sorted(set(modules) - set(supplied.modules)):
            supplied.missing[name] = f"{name} is native code that cannot run in the sandbox, because {reason}."
    # The stand-in does without cffi, which only the real module of `cryptography` uses.
    if has_cryptography and "cffi" in unpublished:
        unpublished.remove("cffi")
    if unpublished:
        supplied.warnings.append(
            f"Only the pure Python of these will work, as they publish no WebAssembly: {', '.join(unpublished)}."
        )

    for file in packages.rglob("*"):
        if installed.is_native(file) and file.is_file():
            file.unlink()
    _add_adapters(libraries, tools)
    shutil.copy(_GUEST / "vivarium_native.py", libraries)
    if has_cryptography:
        name = "vivarium_cryptography"
        shutil.copytree(_GUEST / name, libraries / name, ignore=shutil.ignore_patterns("__pycache__"))
    listing = {"modules": supplied.modules, "missing": supplied.missing, "cryptography": has_cryptography}
    (libraries / "native.json").write_text(json.dumps(listing))
    return supplied


def _built(package: installed.Distribution, tools: Tools) -> Path:
    if package.name in recipes.RECIPES and package.version == _PINNED[package.name]:
        return recipes.built(package.name, tools)
    try:
        if not package.is_from_index:
            raise wheels.NotPublished
        return wheels.converted(package.name, package.version, tools)
    except wheels.NotPublished:
        if package.name in _PINNED:
            raise Unusable(f"only {package.name} {_PINNED[package.name]} can be supplied") from None
        if package.name in _OLDEST:
            raise Unusable(
                f"it has no wheel for WebAssembly, which releases have from {_OLDEST[package.name]}"
            ) from None
        raise


def _add_adapters(libraries: Path, tools: Tools) -> None:
    wanted = {name for file in libraries.glob("*.so") for name in linking.wanted(Library(file.read_bytes()))}
    if wanted & (assembled := adapters.assembled()).symbols().keys():
        (libraries / "assembled-adapters.abi3.so").write_bytes(assembled.encode())
    if wanted & {adapters.PREFIX + name for name in adapters.compiled_names()}:
        (libraries / "compiled-adapters.abi3.so").write_bytes(adapters.compiled(tools).encode())


def _printable(text: str) -> str:
    """A reason can quote a symbol of the package's choosing, which must not drive a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
