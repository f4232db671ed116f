"""Importing before the snapshot. A module that is first imported after it is imported again in every instance."""

import sys
from collections.abc import Iterator

# What each library imports only once it is in use. Some of those modules import a library that is listed later.
_USED_SOON = {
    "httpx": ["httpcore", "h11", "certifi"],
    "httpx2": ["httpcore2", "h11", "truststore"],
    "anyio": ["anyio._backends._asyncio", "anyio.abc", "anyio.streams.tls", "anyio.streams.memory"],
    "asyncio": ["concurrent.futures.thread"],
}


def import_what_is_used_soon() -> None:
    for library, modules in _USED_SOON.items():
        for module in modules if library in sys.modules else ():
            try_import(module, ())


def try_import(module: str, names: tuple[str, ...]) -> list[str]:
    """Returns the modules that could not be imported. The program meets that failure itself, if it ever gets there."""
    before = set(sys.modules)
    try:
        __import__(module, fromlist=names)
        for name in names:
            # A package may import a part of itself when that is first named.
            getattr(sys.modules[module], name, None)
    except BaseException as error:  # noqa: BLE001
        # A package that is imported again would not get back the submodules that outlived its failure.
        for name in set(sys.modules) - before:
            if any(parent not in sys.modules for parent in with_parents(name)):
                sys.modules.pop(name, None)
        return [module, error.name] if isinstance(error, ImportError) and error.name else [module]
    return []


def with_parents(module: str) -> Iterator[str]:
    parts = module.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))
