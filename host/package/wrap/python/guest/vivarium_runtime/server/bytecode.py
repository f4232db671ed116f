"""Keeps the bytecode that is compiled before the snapshot, since compiling is most of the cost of an import."""

import dis
import marshal
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import NamedTuple, cast

from .. import attachment, files, scheduler
from ..patching import patch

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]

_kept: dict[str, attachment.Place] = {}


class Import(NamedTuple):
    module: str
    names: tuple[str, ...]
    # Whether it is inside a function.
    is_late: bool


def code_of(path: str, *, keeps: bool = True) -> CodeType:
    if path in _kept:
        return cast(CodeType, marshal.loads(attachment.read(_kept[path])))
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    if keeps and not scheduler.is_live:
        _kept[path] = attachment.add(marshal.dumps(code), 1)
    return code


def paths() -> list[str]:
    return list(_kept)


def imports_of(code: CodeType, package: str, is_late: bool = False) -> Iterator[Import]:
    """Gives the import statements in a module's code, with their names made absolute."""
    if _IMPORT_NAME in code.co_code[::2]:
        for name, level, names in vars(dis)["_find_imports"](code):
            base = package.rsplit(".", level - 1)[0] if level else ""
            yield Import(".".join(filter(None, (base, name))), names or (), is_late)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from imports_of(constant, package, True)


def install() -> None:
    compile_source = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        # A subclass may rewrite the source as it compiles.
        if type(loader) is SourceFileLoader and files.exists(loader.path):
            # The standard library is never imported again.
            return code_of(loader.path, keeps=not loader.path.startswith(f"{files.ROOT}/python/"))
        return compile_source(loader, name)

    patch(SourceFileLoader, get_code=get_code)
