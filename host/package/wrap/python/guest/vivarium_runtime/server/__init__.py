"""Runs a package's program as its console script would, on libraries that were imported before the snapshot."""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import sys
import traceback
from contextlib import suppress
from typing import Any

from componentize_py_types import Err

from .. import files, patching, threads
from . import bytecode, libraries, local_time, modes, overlay, stdio, variables
from .inputs import Arguments, Inputs

PACKAGES = f"{files.ROOT}/packages"
# The host gives a wrapped server these. Libraries that are imported with them need not be imported again.
_USUAL = {"HOME": "/home/server", "TMPDIR": "/tmp"}
# FastMCP would ask PyPI for its latest version, and draw a banner that nobody sees.
_FASTMCP = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "FASTMCP_SHOW_CLI_BANNER": "false",
}


class Server:
    def __init__(self) -> None:
        with open(f"{files.ROOT}/server.json", encoding="utf-8") as file:
            plan = json.load(file)
        self._program: str = plan["program"]
        self._module, _, self._function = plan["target"].partition(":")
        self._own = {f"{PACKAGES}/{path}" for path in plan["files"]}
        self._defaults = _FASTMCP if os.path.isdir(f"{PACKAGES}/fastmcp") else {}
        self._inputs = Inputs()

    def prepare(self) -> str:
        """Imports the libraries, and returns the builder's report."""
        stdio.install()
        threads.allow()
        local_time.install()
        modes.install()
        overlay.install()
        patching.after_import("sqlite3.dbapi2", patching.installer(f"{__name__}.databases"))
        bytecode.install()
        sys.executable = f"{files.ROOT}/bin/python"
        os.environ.clear()
        os.environ.update(_USUAL | self._defaults)
        sys.argv = Arguments([self._program])
        with self._inputs.watching():
            report = libraries.import_for(self._own)
        libraries.compile_the_rest()
        stdio.flush()
        return json.dumps(report)

    def wake(self) -> None:
        # The host's first argument is the name of the plugin.
        sys.argv[:1] = [self._program]
        stdio.source.connect()
        for name, value in self._defaults.items():
            os.environ.setdefault(name, value)
        files.show_ancestors(modes.find_folders())
        local_time.follow_variable()
        self._inputs.forget_outdated_libraries()
        variables.watch(self._own)

    def run(self) -> None:
        try:
            status = self._start()
        except SystemExit as end:
            status = end.code
        except BaseException as error:  # noqa: BLE001
            _show(error)
            status = 1
        if status is not None and not isinstance(status, int):
            print(status, file=sys.stderr)
        threads.finish()
        atexit._run_exitfuncs()
        _flush_files()
        stdio.flush()
        variables.report()
        if status not in (None, 0):
            raise Err(None)

    def _start(self) -> object:
        if not self._function:
            runpy.run_module(self._module, run_name="__main__", alter_sys=True)
            return None
        target: Any = importlib.import_module(self._module)
        for name in self._function.split("."):
            target = getattr(target, name)
        return target()


def _flush_files() -> None:
    """CPython does this as it takes the interpreter down, which never happens here."""
    for file in gc.get_objects():
        if issubclass(type(file), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with suppress(OSError, ValueError):
                file.flush()


def _show(error: BaseException) -> None:
    """Ends with the error that says most, since the host and `vivarium wrap` read the last lines."""
    traceback.print_exception(error, limit=-12)
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # noqa: F821
        cause = cause.exceptions[0]
    if cause is not error:
        traceback.print_exception(cause, limit=0, chain=False)
