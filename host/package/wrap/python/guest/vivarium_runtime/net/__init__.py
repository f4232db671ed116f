"""`socket`, `ssl` and `select`, through the host.

This and the stand-in `_ssl` replace only their C parts, so the standard library's own Python runs on top.
An address under a `tcp://` rule gets real TCP, with TLS in a session that the host keeps. Any other gets a connection on
which the host reads HTTP and WebSocket traffic in the clear, and adds TLS itself.
"""

from typing import Any

from .. import descriptors
from ..patching import after_import, patch
from . import names, sockets
from .failures import Failure


def install() -> None:
    descriptors.install()
    names.install()
    sockets.install()
    after_import("urllib.request", _cure_urllib)


def _cure_urllib(request: Any) -> None:  # noqa: ANN401
    """The host dials only once it has the request, so `urllib` meets a failure to connect later than it looks for one."""
    do_open = request.AbstractHTTPHandler.do_open

    def open_or_explain(*arguments: object, **keywords: object) -> object:
        try:
            return do_open(*arguments, **keywords)
        except Failure as failure:
            raise request.URLError(failure) from None

    patch(request.AbstractHTTPHandler, do_open=open_or_explain)
