"""Builds the packages that publish no WebAssembly, from pinned sources. None of their build scripts runs."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import linking, runtime
from .compiler import OUR_SOURCES, Compiler
from .tools import Download, Tools, digest
from .wasm import Library

_PYPI = "https://files.pythonhosted.org/packages"


def _debian(path: str, sha256: str, sha1: str) -> Download:
    """Debian drops a source when no release has it any more, and its archive of snapshots then keeps it."""
    pool, snapshot = "https://deb.debian.org/debian/pool/main", "https://snapshot.debian.org/file"
    return Download(sha256, (f"{pool}/{path}", f"{snapshot}/{sha1}"))


_ZLIB = Download(
    "fee3f59f4321dab0c78d828942e7aa09d0bd8ad6e78a501977e6bf3d02938045",
    ("https://static.crates.io/crates/libz-sys/libz-sys-1.1.33.crate",),
)
_LIBXML2 = _debian(
    "libx/libxml2/libxml2_2.15.4+dfsg.orig.tar.xz",
    "5868d20db42ee21e4881bc53050c7fa226286a277cb3d0543f76b81f7571e934",
    "d5d2954d7e9e7f4501f6d96469a9c6475232e76a",
)
_LIBXSLT = _debian(
    "libx/libxslt/libxslt_1.1.45.orig.tar.xz",
    "9acfe68419c4d06a45c550321b3212762d92f41465062ca4ea19e632ee5d216e",
    "1963cfecbdc6fc48aeb3a9ed31e026be4cde01c1",
)
_LIBXML2_UNITS = """
    HTMLparser HTMLtree SAX2 buf c14n catalog chvalid debugXML dict encoding entities error globals hash list parser
    parserInternals pattern relaxng schematron threads tree uri valid xinclude xlink xmlIO xmlmemory xmlreader xmlregexp
    xmlsave xmlschemas xmlschemastypes xmlstring xmlwriter xpath xpointer
"""
_LIBXML2_FEATURES = """
    C14N CATALOG DEBUG HTML ICONV ISO8859X OUTPUT PATTERN PUSH READER REGEXPS RELAXNG SAX1 SCHEMAS SCHEMATRON VALID
    WRITER XINCLUDE XPATH XPTR ZLIB
"""
_LIBXSLT_FINDS = (
    "CLOCK_GETTIME GETTIMEOFDAY GMTIME_R LOCALTIME_R SNPRINTF STAT SYS_STAT_H SYS_TIME_H UNISTD_H VSNPRINTF"
)


@dataclass(frozen=True)
class Build:
    compiler: Compiler
    source: Path
    # Where the package is to be installed, and where in there its licences go.
    output: Path
    licences: Path

    def library(self, name: str, download: Download, licence: str) -> Path:
        folder = download.unpack(self.compiler.tools, self.compiler.scratch / name)
        shutil.copy(folder / licence, self.licences / f"LICENSE.{name}")
        return folder

    def zlib(self) -> Path:
        return self.library("zlib", _ZLIB, "src/zlib/LICENSE") / "src/zlib"

    def copy_python(self, package: str) -> None:
        unneeded = shutil.ignore_patterns("*.c", "*.h", "*.pxd", "*.pxi", "*.pyx", "*.pyi", "tests")
        shutil.copytree(self.source / package, self.output / Path(package).name, ignore=unneeded)

    def link(self, module: str, objects: list[Path]) -> None:
        file = self.output / f"{module.replace('.', '/')}.so"
        self.compiler.link(objects, file)
        linking.check(Library(file.read_bytes()), runtime.symbols())


def _add_parameter(file: Path, functions: str) -> None:
    """Wraps methods and getters that lack the second parameter which Python passes, as WebAssembly traps on that.

    The compiler's `-Wcast-function-type` finds them.
    """
    text = file.read_bytes().decode()
    for name in functions.split():
        wrapper = f"static void *{name}_wrapper(void *self, void *unused)"
        text = re.sub(rf"\((PyCFunction|getter)\){name}\b", r"\g<0>_wrapper", text)
        text = f"{wrapper};\n{text}\n{wrapper} {{ return {name}(self); }}\n"
    file.write_bytes(text.encode())


def _regex(build: Build) -> None:
    build.copy_python("regex")
    _add_parameter(
        build.source / "src/_regex.c",
        "match_allcaptures match_allspans match_capturesdict pattern_groupindex pattern_pickled_data",
    )
    flags = [build.compiler.python_headers(), "-O2"]
    build.link("regex._regex", build.compiler.compile((sorted(build.source.glob("src/*.c")), flags)))


def _pillow(build: Build) -> None:
    """Leaves out libjpeg and FreeType, which report errors by `longjmp`. That needs WebAssembly's exceptions."""
    build.copy_python("src/PIL")
    zlib, source = build.zlib(), build.source / "src"
    _add_parameter(source / "_imaging.c", "ExportArrowArrayPyCapsule ExportArrowSchemaPyCapsule")
    flags = [
        build.compiler.python_headers(),
        f"-I{zlib}",
        "-DHAVE_LIBZ",
        f'-DPILLOW_VERSION="{RECIPES["pillow"].version}"',
    ]
    units = [source / f"{name}.c" for name in ("_imaging", "decode", "encode", "map", "display", "outline", "path")]
    units += sorted(source.glob("libImaging/*.c")) + sorted(zlib.glob("[!g]*.c"))
    build.link("PIL._imaging", build.compiler.compile((units, flags)))
    for name in ("_imagingmath", "_imagingmorph"):
        build.link(
            f"PIL.{name}", [*build.compiler.compile(([source / f"{name}.c"], flags)), source / "libImaging/Mode.o"]
        )


def _configure(template: Path, features: str, **values: str) -> None:
    """Fills in a header as `configure` would, with every other feature off."""
    values |= {f"WITH_{feature}": "1" for feature in features.split()}
    text = re.sub(r"@(\w+)@", lambda found: values.get(found[1], "0"), template.read_text())
    template.with_suffix("").write_text(text)


def _lxml(build: Build) -> None:
    build.copy_python("src/lxml")
    zlib, source = build.zlib(), build.source / "src/lxml"
    xml, xslt = build.library("libxml2", _LIBXML2, "Copyright"), build.library("libxslt", _LIBXSLT, "Copyright")
    _configure(
        xml / "include/libxml/xmlversion.h.in",
        _LIBXML2_FEATURES,
        VERSION="2.15.4",
        LIBXML_VERSION_NUMBER="21504",
        LIBXML_VERSION_EXTRA="",
    )
    # lxml calls the profiler whether or not it is there.
    _configure(
        xslt / "libxslt/xsltconfig.h.in",
        "PROFILER",
        VERSION="1.1.45",
        LIBXSLT_VERSION_NUMBER="10145",
        LIBXSLT_VERSION_EXTRA="",
    )
    _configure(
        xslt / "libexslt/exsltconfig.h.in",
        "",
        LIBEXSLT_VERSION="0.8.25",
        LIBEXSLT_VERSION_NUMBER="825",
        LIBEXSLT_VERSION_EXTRA="",
    )
    (xml / "config.h").write_text(
        '#define HAVE_DECL_GETENTROPY 1\n#define HAVE_STDINT_H 1\n#define XML_SYSCONFDIR "/etc"\n'
    )
    (xslt / "config.h").write_text("".join(f"#define HAVE_{name} 1\n" for name in _LIBXSLT_FINDS.split()))

    headers = [f"-I{xml / 'include'}", f"-I{xslt}", f"-I{zlib}"]
    cython = [build.compiler.python_headers(), f"-I{source / 'includes'}", "-DCYTHON_CLINE_IN_TRACEBACK=0", *headers]
    descriptors = ["-include", str(OUR_SOURCES / "dup.h")]
    # The longest to compile goes first, so that the rest share the other cores.
    etree, objectify, *libraries = build.compiler.compile(
        ([source / "etree.c", source / "objectify.c"], cython),
        ([xml / f"{name}.c" for name in _LIBXML2_UNITS.split()], [f"-I{xml}", *headers, *descriptors]),
        (sorted(xslt.glob("lib*xslt/*.c")), headers),
        (sorted(zlib.glob("*.c")), ["-DHAVE_UNISTD_H", *descriptors]),
        ([OUR_SOURCES / "dup.c"], []),
    )
    build.link("lxml.etree", [etree, *libraries])
    build.link("lxml.objectify", [objectify, *libraries])


@dataclass(frozen=True)
class Recipe:
    version: str
    sha256: str
    # The folder of the source distribution on PyPI.
    folder: str
    make: Callable[[Build], None]


RECIPES = {
    "lxml": Recipe(
        "6.2.1",
        "6cb01e7459e7a99d0e446ef323ec4e2c50549407d606756d1ed5f3e0dc82b8c6",
        "7c/b6/bf9f4746ced527642368ca56a9afe7f8c640fbf672c0f3d64d90f3d4a11f",
        _lxml,
    ),
    "pillow": Recipe(
        "13.0.0",
        "cdcd1ba258178f7356d74170c9a81ba4eab6a5d55748bc402a5a2a6fe6be3510",
        "ce/a4/9cc30690a394a8305e8be4c9036aa16d0dfddadd09079860b582f562496d",
        _pillow,
    ),
    "regex": Recipe(
        "2026.12.32",
        "cfbc5e9c225da35b048d3db929e2ab554489b734e481310fe60df1b56b91ab86",
        "8a/28/dc7ff121ba8bd1735a0f812d084a2dc39fcb58c4b1b5ddb485b7c5b52a8a",
        _regex,
    ),
}


def built(name: str, tools: Tools) -> Path:
    """Returns a folder with the package installed in it, and its modules ready to link."""
    recipe = RECIPES[name]
    release = f"{name}-{recipe.version}"

    def fill(output: Path) -> None:
        scratch, licences = output / "scratch", output / f"{release}.dist-info/licenses"
        compiler = Compiler(tools, scratch)
        tools.step(f"Building {name} {recipe.version} for WebAssembly. This happens once")
        sdist = Download(recipe.sha256, (f"{_PYPI}/{recipe.folder}/{release}.tar.gz",))
        source = sdist.unpack(tools, scratch / name)
        licences.mkdir(parents=True)
        shutil.copy(source / "PKG-INFO", licences.with_name("METADATA"))
        for licence in source.glob("LICENSE*"):
            shutil.copy(licence, licences)
        recipe.make(Build(compiler, source, output, licences))
        shutil.rmtree(scratch)
        files = sorted(file.relative_to(output) for file in output.rglob("*") if file.is_file())
        licences.with_name("RECORD").write_text("".join(f"{file},,\n" for file in files if file.suffix != ".so"))

    return tools.once(f"{release}-{digest('recipes.py', 'compiler.py', 'runtime.py', 'c/dup.*')}", fill)
