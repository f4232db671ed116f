"""Turns the modules of a wheel for Emscripten into libraries that the Python runtime can link.

Both platforms are wasm32 with a C library derived from musl, but nobody promises that they agree. So a module may import
only what is known to be declared alike, or has an adapter.
"""

import re
from dataclasses import replace

from . import adapters, exceptions, linking, runtime
from .tools import Tools
from .wasm import Kind, Library, Reader, Section, Symbol, Unusable, sized, vector

PLATFORM = "wasm32-pyemscripten_2026_0"

_MATHEMATICS = """
    c?a?(sin|cos|tan)h? atan2 c?(exp|log|pow|sqrt) cabs carg cproj conj cbrt ceil copysign erfc? exp2 exp10 expm1 fabs
    fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp [lt]gamma log10 log1p log2 logb modf nan nearbyint nextafter
    remainder remquo l?l?(rint|round) scalbn trunc
"""
# Left out are those that take flags, a clock, or a structure such as `stat`, all of which differ.
_OTHERS = """
    _?Py\\w+ _Z\\w+ __cxa_(atexit|guard_\\w+|pure_virtual) __dynamic_cast __errno_location __assert_fail abort exit
    malloc calloc realloc free posix_memalign aligned_alloc w?mem(chr|rchr|cmp|cpy|move|set|mem) bcmp qsort bsearch
    str(n?(len|cmp|casecmp|cpy|cat|dup)|r?chr|c?spn|pbrk|str|tok|tok_r|error|error_r) stpcpy wcs(len|cmp|chr)
    strto(u?ll?|f|d|ld)(_l)? ato(i|l|ll|f) l?l?abs s?rand to(lower|upper)
    is(alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit) localeconv newlocale freelocale
    std(in|out|err) v?(f|s|sn)?printf v?[fs]scanf f?puts f?putc putchar f?getc fgets ungetc fopen fdopen fclose fflush
    fread fwrite fseeko? ftello? feof ferror fileno read write writev lseek close getcwd getenv getentropy sysconf time
    sched_yield pthread_(mutex|mutexattr|cond|condattr)_(init|destroy) pthread_mutex_(lock|trylock|unlock)
    pthread_mutexattr_settype pthread_cond_(signal|broadcast|wait) pthread_(key_create|key_delete|[gs]etspecific)
"""
_ALIKE = re.compile("|".join([*(f"(?:{name})[fl]?" for name in _MATHEMATICS.split()), *_OTHERS.split()]))
# Emscripten has smaller forms of these for calls that print no floating-point number.
_ALIASES = {f"{form}printf": f"{full}printf" for form, full in (("i", ""), ("fi", "f"), ("si", "s"))} | {
    f"__small_{full}printf": f"{full}printf" for full in ("", "f", "s")
}
_MEMORY_INFO, _NEEDED = 1, 2
_CALLED_BY_NAME = re.compile(r"PyInit\w+|__wasm_call_ctors|__wasm_apply_data_relocs")


def convert(module: str, content: bytes, tools: Tools) -> bytes:
    library = Library(content)
    _keep_memory_info(library)
    exceptions.remove(library)
    # The linker has one namespace, in which a module's own symbols must not meet those of another.
    own = {item.name: f"{module}:{item.name}" for item in library.exports() if not _CALLED_BY_NAME.fullmatch(item.name)}
    wanted = linking.wanted(library)
    offered: dict[str, Symbol] = runtime.symbols() | adapters.assembled().symbols()
    if (wanted - own.keys()) & adapters.compiled_names():
        offered |= adapters.compiled(tools).symbols()

    names = {name: name for name in wanted if _ALIKE.fullmatch(name)} | _ALIASES
    names |= {name: adapters.PREFIX + name for name in wanted if adapters.PREFIX + name in offered}
    names |= {item.name: own.get(item.name, item.name) for item in library.exports()}
    if unknown := wanted - names.keys():
        raise linking.lacking(unknown)
    library.sections[Section.IMPORT] = vector(
        replace(item, name=names.get(item.name, item.name)).encode() for item in library.imports()
    )
    library.sections[Section.EXPORT] = vector(
        replace(item, name=names[item.name]).encode()
        for item in library.exports()
        if item.kind in (Kind.FUNCTION, Kind.GLOBAL) and (item.name in wanted or item.name not in own)
    )
    linking.check(library, offered)
    return library.encode()


def _keep_memory_info(library: Library) -> None:
    """Drops the rest of `dylink.0`, which names symbols as they were called before."""
    if Section.CUSTOM not in library.sections:
        raise Unusable("it is not a shared library")
    reader = Reader(library.sections[Section.CUSTOM])
    name, parts = reader.sized(), {}
    while reader.has_more():
        part = reader.byte()
        parts[part] = reader.sized()
    needed = Reader(parts.get(_NEEDED, b"\0"))
    if needed.number():
        raise Unusable(f"it needs the shared library {needed.name()}")
    library.sections[Section.CUSTOM] = sized(name) + bytes([_MEMORY_INFO]) + sized(parts.get(_MEMORY_INFO, bytes(4)))
