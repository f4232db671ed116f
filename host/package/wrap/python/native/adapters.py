"""Libraries that give Emscripten's modules the functions that WASI's C library lacks or declares otherwise.

Each exports a function under its usual name after `PREFIX`. The small one is assembled here, so that modules written
in Rust need no C compiler.
"""

import re
from pathlib import Path

from .compiler import OUR_SOURCES, Compiler
from .tools import Tools, digest
from .wasm import MAGIC, Export, Import, Kind, Library, Section, number, sized, vector

PREFIX = "emscripten_"

_SOURCE = OUR_SOURCES / "emscripten.c"
_I32 = b"\x7f"
_TRAP = b"\x00"
_ZERO = b"\x41\x00"
# In C: `return clock_gettime(clock ? CLOCK_MONOTONIC : CLOCK_REALTIME, time)`, as WASI names a clock by a pointer.
_CLOCK_GETTIME = b"\x23\x00\x23\x01\x20\x00\x1b\x20\x01\x10\x00"
# Each function's counts of parameters and results, and its instructions.
_FUNCTIONS = {
    "clock_gettime": (2, 1, _CLOCK_GETTIME),
    # With one thread nothing waits on a condition, so its clock does not matter.
    "pthread_condattr_setclock": (2, 1, _ZERO),
    "_Unwind_CallPersonality": (1, 1, _TRAP),
    "_Unwind_DeleteException": (1, 0, _TRAP),
    "_Unwind_RaiseException": (1, 1, _TRAP),
    "__cxa_allocate_exception": (1, 1, _TRAP),
    "__cxa_begin_catch": (1, 1, _TRAP),
    "__cxa_end_catch": (0, 0, _TRAP),
    "__cxa_free_exception": (1, 0, _TRAP),
    "__cxa_rethrow": (0, 0, _TRAP),
    "__cxa_throw": (3, 0, _TRAP),
}
# Only exception handlers read this variable, and those are removed.
_HANDLER_STATE = "__wasm_lpad_context"


def assembled() -> Library:
    imports = [
        Import("env", "clock_gettime", Kind.FUNCTION, number(0)),
        *(Import("GOT.mem", name, Kind.GLOBAL, _I32 + b"\1") for name in ("_CLOCK_MONOTONIC", "_CLOCK_REALTIME")),
    ]
    exports = [Export(PREFIX + name, Kind.FUNCTION, index) for index, name in enumerate(_FUNCTIONS, start=1)]
    exports.append(Export(PREFIX + _HANDLER_STATE, Kind.GLOBAL, 2))
    functions = _FUNCTIONS.values()
    library = Library(MAGIC)
    library.sections = {
        Section.CUSTOM: sized(b"dylink.0") + b"\1" + sized(bytes(4)),
        Section.TYPE: vector(b"\x60" + sized(_I32 * takes) + sized(_I32 * gives) for takes, gives, _ in functions),
        Section.IMPORT: vector(item.encode() for item in imports),
        Section.FUNCTION: vector(map(number, range(len(functions)))),
        Section.GLOBAL: vector([_I32 + b"\0" + _ZERO + b"\x0b"]),
        Section.EXPORT: vector(item.encode() for item in exports),
        Section.CODE: vector(sized(b"\0" + code + b"\x0b") for _, _, code in functions),
    }
    return library


def compiled_names() -> set[str]:
    return set(re.findall(r"^(?:ADAPT|FORWARD)\([^,]+, (\w+),", _SOURCE.read_text(), re.MULTILINE))


def compiled(tools: Tools) -> Library:
    def fill(folder: Path) -> None:
        compiler = Compiler(tools, folder)
        compiler.link(compiler.compile(([_SOURCE], [])), folder / "adapters.so")

    folder = tools.once(f"adapters-{digest('c/emscripten.c', 'compiler.py')}", fill)
    return Library((folder / "adapters.so").read_bytes())
