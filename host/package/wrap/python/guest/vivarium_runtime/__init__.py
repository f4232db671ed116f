"""What Python needs inside the sandbox, in a wrapped server and in a plugin of the SDK alike.

componentize-py imports an entry module inside the component, and then saves the component's memory. The entry calls
`install` before it imports anything else, and `prepare_to_save` last.
"""

import gc
import importlib
import sys
from collections.abc import Callable
from typing import NoReturn

from . import attachment, files

# componentize-py shows the folders of its Python path under these names, in the order of `builder/snapshot.py`.
_GUEST, _LIBRARIES, _EXCHANGE = "/0", "/1", "/2"
# A module that is first imported after the snapshot is compiled again in every instance. These often would be.
_OFTEN_LATE = (
    *("_colorize", "_strptime", "ast", "tokenize", "unicodedata", "encodings.ascii", "encodings.cp1252"),
    *("encodings.idna", "encodings.latin_1", "encodings.utf_16", "encodings.utf_8_sig"),
)


def install() -> None:
    sys.dont_write_bytecode = True
    attachment.use_draft(f"{_EXCHANGE}/attachment")
    files.install(runtime=_GUEST, index=f"{_EXCHANGE}/index")
    # The bindings cannot be imported after the snapshot, which is when `attachment` first needs this one.
    importlib.import_module("wit_world.imports.parts")
    with open(f"{files.ROOT}/python/LICENSE.txt", "rb") as ours, open(f"{_EXCHANGE}/LICENSE.txt", "wb") as builders:
        builders.write(ours.read())
    __path__[:] = [f"{files.ROOT}/runtime/{__name__}"]
    sys.path.append(_LIBRARIES)
    importlib.import_module("vivarium_native").install()
    sys.path.remove(_LIBRARIES)

    from . import missing, net, patching, seeds, system, threads

    patching.install()
    seeds.watch()
    threads.install()
    system.install()
    missing.install()
    net.install()
    for module, cure in (
        ("asyncio", "loop"),
        ("concurrent.futures.thread", "executors"),
        ("anyio._backends._asyncio", "anyio_backend"),
    ):
        patching.after_import(module, patching.installer(f"{__name__}.{cure}"))
    for name in _OFTEN_LATE:
        importlib.import_module(name)


def report(text: str) -> None:
    """Leaves text for the builder to read once the snapshot is taken."""
    _leave("report", text)


def fail(reason: str) -> NoReturn:
    """Ends the build with this reason, in place of componentize-py's."""
    _leave("failure", reason)
    raise SystemExit from None


def _leave(name: str, text: str) -> None:
    with open(f"{_EXCHANGE}/{name}", "w", encoding="utf-8", errors="replace") as file:
        file.write(text)


def prepare_to_save(on_start: Callable[[], None]) -> None:
    """`on_start` runs once in each instance, when its variables and its randomness are the real ones."""
    from . import blockers, scheduler, seeds

    def start() -> None:
        scheduler.is_live = True
        attachment.use_draft(None)
        blockers.forget()
        sys.modules["vivarium_native"].renew()
        on_start()

    seeds.renew_at_first_call(then=start)
    # A collection that walked these objects would copy all their pages into each instance.
    gc.collect()
    gc.freeze()
