"""Takes exception handling out of WebAssembly, since the sandbox has none.

A `try` becomes a block without its handlers, and a `throw` becomes a trap. So code that throws nothing runs as before.
"""

import re

from .wasm import Kind, Library, Reader, Section, Unusable, sized, vector

_UNREACHABLE, _BLOCK, _LOOP, _IF, _TRY, _CATCH, _THROW, _RETHROW = 0x00, 0x02, 0x03, 0x04, 0x06, 0x07, 0x08, 0x09
_END, _BR_TABLE, _DELEGATE, _CATCH_ALL = 0x0B, 0x0E, 0x18, 0x19

_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
# Matches a run of instructions that neither open nor close a block, each with its immediates.
_PLAIN = re.compile(
    rb"(?:%b)*"
    % b"|".join(
        (
            rb"[\x0c\x0d\x10\x12\x20-\x26\x3f-\x42\xd0\xd2]N",
            rb"[\x00\x01\x05\x0f\x1a\x1b\x45-\xc4\xd1]",
            rb"[\x11\x13\x28-\x3e]NN",
            rb"\x43.{4}|\x44.{8}|\x1c\x01.",
            rb"\xfc(?:[\x00-\x07]|[\x09\x0b\x0d\x0f-\x11]N|[\x08\x0a\x0c\x0e]NN)",
            rb"\xfd(?:[\x00-\x0b\x5c\x5d]NN|[\x0c\x0d].{16}|[\x15-\x22].|[\x54-\x5b]NN.|N)",
        )
    ).replace(b"N", _NUMBER),
    re.DOTALL,
)


def remove(library: Library) -> None:
    imports = library.imports()
    if Section.TAG not in library.sections and all(item.kind != Kind.TAG for item in imports):
        return
    library.sections.pop(Section.TAG, None)
    library.sections[Section.IMPORT] = vector(item.encode() for item in imports if item.kind != Kind.TAG)
    library.sections[Section.EXPORT] = vector(item.encode() for item in library.exports() if item.kind != Kind.TAG)
    bodies = library.items(Section.CODE, Reader.sized)
    library.sections[Section.CODE] = vector(sized(_without_handlers(body)) for body in bodies)


def _without_handlers(body: bytes) -> bytes:
    reader = Reader(body)
    for _ in range(reader.number()):
        reader.number()
        reader.byte()
    kept = bytearray(body[: reader.at])
    # While `handled` is set, it is the depth of the `try` whose handlers are being passed over.
    depth, handled = 1, 0
    while depth:
        start = reader.at
        plain = _PLAIN.match(body, start)
        reader.at = at = plain.end() if plain else start
        opcode = reader.byte()
        _pass_immediates(reader, opcode)
        if not handled:
            kept += body[start:at]
        instruction = body[at : reader.at]
        if opcode in (_BLOCK, _LOOP, _IF, _TRY):
            depth += 1
            if opcode == _TRY:
                instruction = bytes([_BLOCK]) + instruction[1:]
        elif opcode in (_END, _DELEGATE):
            handled = 0 if handled == depth else handled
            depth -= 1
            instruction = bytes([_END])
        elif opcode in (_CATCH, _CATCH_ALL):
            handled = handled or depth
        elif opcode in (_THROW, _RETHROW):
            instruction = bytes([_UNREACHABLE])
        if not handled:
            kept += instruction
    return bytes(kept)


def _pass_immediates(reader: Reader, opcode: int) -> None:
    if opcode == _BR_TABLE:
        for _ in range(reader.number() + 1):
            reader.number()
    elif opcode in (_BLOCK, _LOOP, _IF, _TRY, _CATCH, _THROW, _RETHROW, _DELEGATE):
        reader.number()
    elif opcode not in (_END, _CATCH_ALL):
        raise Unusable(f"it uses the WebAssembly instruction {opcode:#04x}, which the sandbox does not have")
