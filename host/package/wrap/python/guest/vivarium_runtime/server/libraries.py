"""Chooses what is in the snapshot: the libraries that a server imports, and none of its own modules.

The server's own code has to run at start, to see its real variables and arguments. So its import statements are read
from its bytecode, and only those of other packages are carried out.
"""

import sys
from collections import deque
from contextlib import suppress

from .. import ahead, files
from . import bytecode

_PACKAGES, _STDLIB = f"{files.ROOT}/packages/", f"{files.ROOT}/python/"
_NOT_THE_SERVER = {"tests", "test", "examples", "docs", "scripts"}
# Bytes of source. Compiling more would slow every wrap for the sake of modules that few calls want.
_MOST_COMPILED_AHEAD = 3 << 20
# Importing one of these does something.
_HARMFUL = {"antigravity", "this", "__main__"}


def import_for(own: set[str]) -> dict[str, object]:
    """Returns the builder's report: the names that the server takes from each module, and the modules that failed."""
    own_modules = {_name_of(path) for path in own}
    statements: dict[str, dict[str, None]] = {}
    for path in sorted(own):
        if _NOT_THE_SERVER.isdisjoint(path.removeprefix(_PACKAGES).split("/")[:-1]):
            for found in _imports_of(path):
                statements.setdefault(found.module, {}).update(dict.fromkeys(found.names))
    own_parents = {name.rpartition(".")[0] for name in own_modules}
    failed = []
    for module, names in statements.items():
        if own_modules.isdisjoint(ahead.with_parents(module)) and module not in own_parents and module not in _HARMFUL:
            failed += ahead.try_import(module, tuple(names))
    ahead.import_what_is_used_soon()
    return {"imports": {module: list(names) for module, names in statements.items()}, "failed": failed}


def compile_the_rest() -> None:
    """Compiles what the modules so far import inside their functions, the nearest first."""
    pending, room = deque(bytecode.paths()), _MOST_COMPILED_AHEAD
    seen = set(pending)
    while pending and room > 0:
        path = pending.popleft()
        is_loaded = _name_of(path) in sys.modules
        for found in _imports_of(path) if path.startswith(_PACKAGES) or not is_loaded else ():
            modules = [*ahead.with_parents(found.module), *(f"{found.module}.{name}" for name in found.names)]
            for module in modules if is_loaded or not found.is_late else ():
                if module not in sys.modules and (source := _path_of(module)) and source not in seen and room > 0:
                    seen.add(source)
                    pending.append(source)
                    room -= files.size(source)
                    _imports_of(source)


def _imports_of(path: str) -> list[bytecode.Import]:
    with suppress(SyntaxError, ValueError, RecursionError):
        package = _name_of(f"{path.rpartition('/')[0]}/__init__.py")
        return list(bytecode.imports_of(bytecode.code_of(path), package))
    return []


def _name_of(path: str) -> str:
    inner = path.removeprefix(_PACKAGES).removeprefix(_STDLIB)
    return inner.removesuffix(".py").removesuffix("__init__").strip("/").replace("/", ".")


def _path_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    paths = (f"{root}{stem}{ending}" for root in (_STDLIB, _PACKAGES) for ending in ("/__init__.py", ".py"))
    return next(filter(files.exists, paths), None)
