"""Imports the native modules that were linked into this component, and explains those that could not be."""

import importlib
import json
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

# The linker knows each library by the path that it had while the component was built.
_FOLDER = os.path.dirname(__file__)


class _Finder:
    def __init__(self, modules: list[str], missing: dict[str, str]) -> None:
        self._modules, self._missing = frozenset(modules), missing

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._missing:
            raise ModuleNotFoundError(self._missing[name], name=name)
        if name not in self._modules:
            return None
        library = f"{_FOLDER}/{name}.abi3.so"
        spec = ModuleSpec(name, ExtensionFileLoader(name, library), origin=library)
        spec.has_location = True
        return spec


def install() -> None:
    """Runs while the component is built, before any package is imported."""
    with open(f"{_FOLDER}/native.json", encoding="utf-8") as file:
        listing = json.load(file)
    sys.meta_path.insert(0, _Finder(listing["modules"], listing["missing"]))
    if listing["cryptography"]:
        importlib.import_module("vivarium_cryptography").install()


def renew() -> None:
    """Gives this instance its own numbers from NumPy's shared generator, unless a seed was chosen for it."""
    random = sys.modules.get("numpy.random")
    if random and random.get_bit_generator().seed_seq is not None:
        random.seed()
