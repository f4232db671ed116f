"""Adds custom sections to a component."""

from pathlib import Path

from native.wasm import sized


def append(component: Path, name: str, content: bytes) -> None:
    with open(component, "ab") as file:
        file.write(b"\0" + sized(sized(name.encode()) + content))
