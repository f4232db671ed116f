"""Chooses which of a package's programs is the server."""

import re
from importlib.metadata import Distribution

from packaging.utils import canonicalize_name

from .job import Refusal

_TARGET = re.compile(r"\w+(\.\w+)*(:\w+(\.\w+)*)?")


def choose(package: Distribution, own_files: list[str], wanted: str | None) -> tuple[str, str]:
    """Returns the program's name and its target: `module:function`, or a module to run as `python -m` does."""
    name = canonicalize_name(package.metadata["Name"])
    points = (point for point in package.entry_points if point.group == "console_scripts")
    scripts = {point.name: point.value.partition("[")[0].replace(" ", "") for point in points}
    modules = [path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in own_files]
    if wanted in scripts:
        return wanted, scripts[wanted]
    if wanted is not None:
        if _TARGET.fullmatch(wanted) and wanted.partition(":")[0] in modules:
            return name, wanted
        raise Refusal(f"it has no program or module named {wanted}\n  {_advice(list(scripts))}")
    # Several scripts are often one program under several names.
    namesakes = [script for script in scripts if canonicalize_name(script) == name]
    for likely in (namesakes, list(scripts), [script for script in scripts if "mcp" in script.lower()]):
        if len({scripts[script] for script in likely}) == 1:
            return likely[0], scripts[likely[0]]
    if scripts:
        raise Refusal(f"it has several programs\n  {_advice(list(scripts))}")
    for pattern in (r"(\w+(?:\.\w+)?)\.__main__", r"((?:\w+\.)?server)", r"((?:\w+\.)?main)"):
        if len(found := [match[1] for module in modules if (match := re.fullmatch(pattern, module))]) == 1:
            return name, found[0]
    raise Refusal(f"it has no program\n  {_advice([])}")


def _advice(scripts: list[str]) -> str:
    if scripts:
        return f"Choose one with --bin: {', '.join(scripts)}"
    return "Name the module that starts the server:  --bin MODULE  or  --bin MODULE:FUNCTION"
