"""What componentize-py imports. It runs once, inside the component, whose memory is then saved as the plugin."""

import importlib
import os
import textwrap

import vivarium_runtime

vivarium_runtime.install()

# Only now is the SDK on the path.
from vivarium import _host, _logging, _registry, _tracebacks
from vivarium._exports import *
from vivarium.http import _requests, _urllib
from vivarium_runtime import ahead, files

_urllib.install()
_logging.install()
try:
    if os.path.isdir(f"{files.ROOT}/packages/requests"):
        _requests.install()
    importlib.import_module("main")
    _registry.prepare()
    _registry.check_surface()
except BaseException as error:  # noqa: BLE001
    vivarium_runtime.fail(f"importing it failed\n{textwrap.indent(_tracebacks.render(error), '  ')}")


def _wake() -> None:
    _host.is_live = True


ahead.import_what_is_used_soon()
vivarium_runtime.prepare_to_save(on_start=_wake)
