"""Reads and writes the parts of a WebAssembly shared library that linking depends on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

MAGIC = b"\0asm\1\0\0\0"

_T = TypeVar("_T")


class Unusable(Exception):
    """Says why native code cannot run in the sandbox, in words that can follow "because"."""


class Section(IntEnum):
    CUSTOM = 0
    TYPE = 1
    IMPORT = 2
    FUNCTION = 3
    GLOBAL = 6
    EXPORT = 7
    CODE = 10
    TAG = 13


class Kind(IntEnum):
    FUNCTION = 0
    TABLE = 1
    MEMORY = 2
    GLOBAL = 3
    TAG = 4


def number(value: int) -> bytes:
    """Encodes an unsigned LEB128."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def sized(content: bytes) -> bytes:
    return number(len(content)) + content


def vector(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return number(len(listed)) + b"".join(listed)


class Reader:
    def __init__(self, content: bytes, at: int = 0) -> None:
        self.content, self.at = content, at

    def has_more(self) -> bool:
        return self.at < len(self.content)

    def take(self, count: int) -> bytes:
        if self.at + count > len(self.content):
            raise Unusable("its WebAssembly is cut short")
        self.at += count
        return self.content[self.at - count : self.at]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        value = 0
        for shift in range(0, 35, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Unusable("its WebAssembly has a number that is too long")

    def sized(self) -> bytes:
        return self.take(self.number())

    def name(self) -> str:
        return self.sized().decode(errors="replace")

    def kind(self) -> Kind:
        if (byte := self.byte()) > Kind.TAG:
            raise Unusable("its WebAssembly imports or exports an unknown kind of thing")
        return Kind(byte)


@dataclass(frozen=True)
class Import:
    module: str
    name: str
    kind: Kind
    description: bytes

    @classmethod
    def read(cls, reader: Reader) -> "Import":
        module, name, kind, start = reader.name(), reader.name(), reader.kind(), reader.at
        reader.take({Kind.TABLE: 1, Kind.GLOBAL: 1, Kind.TAG: 1}.get(kind, 0))
        if kind in (Kind.TABLE, Kind.MEMORY) and reader.byte() & 1:
            reader.number()
        reader.number()
        return cls(module, name, kind, reader.content[start : reader.at])

    def encode(self) -> bytes:
        return sized(self.module.encode()) + sized(self.name.encode()) + bytes([self.kind]) + self.description


@dataclass(frozen=True)
class Export:
    name: str
    kind: Kind
    index: int

    @classmethod
    def read(cls, reader: Reader) -> "Export":
        return cls(reader.name(), reader.kind(), reader.number())

    def encode(self) -> bytes:
        return sized(self.name.encode()) + bytes([self.kind]) + number(self.index)


def _read_type(reader: Reader) -> bytes:
    return reader.take(1) + sized(reader.sized()) + sized(reader.sized())


# A function's encoded type, or None for data.
Symbol = bytes | None


class Library:
    """A core module. Of its custom sections it keeps only `dylink.0`, which says how to load it."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(MAGIC):
            raise Unusable("it is not WebAssembly")
        self.sections: dict[int, bytes] = {}
        reader = Reader(content, len(MAGIC))
        while reader.has_more():
            section, body = reader.byte(), reader.sized()
            if section != Section.CUSTOM or Reader(body).name() == "dylink.0":
                self.sections[section] = body

    def encode(self) -> bytes:
        return MAGIC + b"".join(bytes([section]) + sized(body) for section, body in self.sections.items())

    def items(self, section: Section, read: Callable[[Reader], _T]) -> list[_T]:
        reader = Reader(self.sections.get(section, b"\0"))
        return [read(reader) for _ in range(reader.number())]

    def imports(self) -> list[Import]:
        return self.items(Section.IMPORT, Import.read)

    def exports(self) -> list[Export]:
        return self.items(Section.EXPORT, Export.read)

    def types(self) -> list[bytes]:
        return self.items(Section.TYPE, _read_type)

    def symbols(self) -> dict[str, Symbol]:
        """Returns what this offers to other libraries."""
        types = self.types()
        functions = [Reader(item.description).number() for item in self.imports() if item.kind == Kind.FUNCTION]
        functions += self.items(Section.FUNCTION, Reader.number)
        return {
            item.name: types[functions[item.index]] if item.kind == Kind.FUNCTION else None for item in self.exports()
        }
