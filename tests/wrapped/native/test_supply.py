"""`native.supply` on made-up packages, which a folder offers in place of PyPI."""

import zipfile
from pathlib import Path

import native
import pytest
from native.tools import Download
from native.wasm import MAGIC, Export, Import, Kind, Library, Reader, Section, sized, vector

MODULE = "gecko/_fast.cpython-314-wasm32-emscripten.so"
RETURN_ONE = b"\x41\x01"


def module(code: bytes = RETURN_ONE, imports: str = "") -> bytes:
    """Every function here takes nothing and returns a number. The one that is defined has `code`."""
    wanted = [Import("env", name, Kind.FUNCTION, b"\0") for name in imports.split()]
    library = Library(MAGIC)
    library.sections = {
        Section.CUSTOM: sized(b"dylink.0") + b"\1" + sized(bytes(4)),
        Section.TYPE: vector([b"\x60\0\1\x7f"]),
        Section.IMPORT: vector(item.encode() for item in [*wanted, Import("env", "tag", Kind.TAG, b"\0\0")]),
        Section.FUNCTION: vector([b"\0"]),
        Section.EXPORT: vector([Export("PyInit__fast", Kind.FUNCTION, len(wanted)).encode()]),
        Section.CODE: vector([sized(b"\0" + code + b"\x0b")]),
    }
    return library.encode()


def files(name: str, version: str, contents: dict[str, bytes]) -> dict[str, bytes]:
    record = f"{name}-{version}.dist-info"
    contents = contents | {
        f"{record}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{record}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
    }
    return contents | {f"{record}/RECORD": "".join(f"{file},,\n" for file in contents).encode()}


class Site:
    def __init__(self, root: Path) -> None:
        self.index, self.packages, self.libraries = root / "index", root / "packages", root / "libraries"
        self.tools = native.Tools(root / "cache", cc=None, step=print)
        self.index.mkdir()

    def install(self, name: str = "gecko", version: str = "1.0", more: dict[str, bytes] | None = None) -> None:
        contents = {f"{name}/__init__.py": b"", f"{name}/_fast.cpython-314-x86_64-linux-gnu.so": b"\x7fELF"}
        for file, content in files(name, version, contents | (more or {})).items():
            (self.packages / file).parent.mkdir(parents=True, exist_ok=True)
            (self.packages / file).write_bytes(content)

    def publish(self, content: bytes) -> None:
        with zipfile.ZipFile(self.index / "gecko-1.0-cp314-cp314-pyemscripten_2026_0_wasm32.whl", "w") as wheel:
            for file, data in files("gecko", "1.0", {"gecko/__init__.py": b"", MODULE: content}).items():
                wheel.writestr(file, data)

    def supply(self) -> native.Supplied:
        supplied = native.supply(self.packages, self.libraries, self.tools)
        assert not list(self.packages.rglob("*.so"))
        return supplied


@pytest.fixture
def site(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Site:
    made = Site(tmp_path)
    (tmp_path / "uv.toml").write_text(f'no-index = true\nno-cache = true\nfind-links = ["{made.index}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    return made


def test_any_wheel_for_emscripten_is_supplied_without_its_exception_handlers(site: Site) -> None:
    # The constants have the values of `catch` and `end`, which a careless reader would take for instructions.
    inner = b"\x06\x40\x08\x00\x18\x00"
    site.install()
    site.publish(module(b"\x06\x7f" + inner + b"\x41\x07" + b"\x07\x00\x02\x40\x0b\x41\x0b\x19\x09\x00\x0b", "rand"))
    assert site.supply() == native.Supplied(modules=["gecko._fast"])
    library = Library((site.libraries / "gecko._fast.abi3.so").read_bytes())
    assert [item.name for item in library.imports()] == ["rand"]
    assert library.items(Section.CODE, Reader.sized) == [b"\0\x02\x7f\x02\x40\x00\x0b\x41\x07\x0b\x0b"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (module(imports="emscripten_run_script"), "it imports emscripten_run_script,"),
        # The runtime has this with the same type, but nobody has checked that it means the same.
        (module(imports="getchar"), "it imports getchar,"),
        (module(imports="malloc"), "it imports malloc,"),
        (module(imports="PyNothing_Like"), "it imports PyNothing_Like,"),
        (module(imports="\x1b[2J"), "it imports ?[2J,"),
        (module(imports="__multi3"), "building it needs a C compiler"),
        (module(b"\x1f\x40\x00\x0b" + RETURN_ONE), "it uses the WebAssembly instruction 0x1f"),
        (module()[:-2], "its WebAssembly is cut short"),
        (b"\x7fELF", "it is not WebAssembly"),
    ],
)
def test_a_module_that_cannot_work_is_left_out_with_its_reason(site: Site, content: bytes, reason: str) -> None:
    site.install()
    site.publish(content)
    supplied = site.supply()
    assert supplied.modules == []
    assert reason in supplied.missing["gecko._fast"]
    assert f"gecko 1.0 is left out, because {reason}" in supplied.warnings[0]
    assert (site.packages / "gecko/__init__.py").exists()


def test_a_package_with_no_webassembly_is_named(site: Site) -> None:
    site.install()
    supplied = site.supply()
    assert "gecko 1.0 publishes no WebAssembly" in supplied.missing["gecko._fast"]
    assert supplied.warnings[0].endswith(": gecko.")


def test_a_module_that_is_also_there_as_python_is_not_missed(site: Site) -> None:
    site.install(more={"gecko/_fast.py": b""})
    assert site.supply() == native.Supplied()


def test_a_package_from_a_file_is_not_replaced_by_its_namesake_in_the_index(site: Site) -> None:
    site.install(more={"gecko-1.0.dist-info/direct_url.json": b'{"url": "file:///gecko.whl"}'})
    site.publish(module())
    assert site.supply().modules == []


@pytest.mark.parametrize(("version", "reason"), [("4.9.0", "only lxml 6."), ("6.2.1", "needs a C compiler")])
def test_a_package_that_is_built_from_source_says_what_it_needs(site: Site, version: str, reason: str) -> None:
    site.install("lxml", version)
    assert reason in site.supply().missing["lxml._fast"]


def test_a_source_with_another_hash_is_refused_and_not_kept(site: Site) -> None:
    source = site.index / "source.tar.gz"
    source.write_bytes(b"altered")
    for _ in range(2):
        with pytest.raises(native.Failure, match="does not have the SHA-256"):
            Download("0" * 64, (source.as_uri(),)).fetch(site.tools)
