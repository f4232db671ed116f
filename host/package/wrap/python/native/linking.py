"""Checks a library's imports, so that one which cannot be linked costs its own package and not the whole build."""

from collections.abc import Iterable

from .wasm import Import, Kind, Library, Reader, Symbol, Unusable

_FROM_THE_LINKER = {"memory", "__indirect_function_table", "__stack_pointer", "__memory_base", "__table_base"}
_NAMES_SHOWN = 6


def _symbols(library: Library) -> list[Import]:
    return [item for item in library.imports() if item.name not in _FROM_THE_LINKER]


def wanted(library: Library) -> set[str]:
    return {item.name for item in _symbols(library)}


def check(library: Library, offered: dict[str, Symbol]) -> None:
    offered, types = offered | library.symbols(), library.types()

    def is_met(item: Import) -> bool:
        if item.name not in offered:
            return False
        if (item.module, item.kind) == ("env", Kind.FUNCTION):
            return offered[item.name] == types[Reader(item.description).number()]
        return item.module == ("GOT.mem" if offered[item.name] is None else "GOT.func")

    if unmet := {item.name for item in _symbols(library) if not is_met(item)}:
        raise lacking(unmet)


def lacking(names: Iterable[str]) -> Unusable:
    listed = sorted(names)
    more = f" and {len(listed) - _NAMES_SHOWN} more" if len(listed) > _NAMES_SHOWN else ""
    return Unusable(f"it imports {', '.join(listed[:_NAMES_SHOWN])}{more}, which the sandbox's Python does not provide")
