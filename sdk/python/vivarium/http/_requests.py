"""Makes the `requests` package send through the SDK's client, which hands the host whole requests."""

import importlib
from types import SimpleNamespace
from typing import Any

from ..errors import Error
from . import _urllib


def install() -> None:
    requests, urllib3 = map(importlib.import_module, ("requests", "urllib3"))

    def send(adapter: Any, request: Any, timeout: Any = None, **_: object) -> object:  # noqa: ANN401
        seconds = timeout[1] if isinstance(timeout, tuple) else timeout
        try:
            response = _urllib.send_one(request.method, request.url, request.headers, request.body, seconds)
        except Error as error:
            kind = requests.Timeout if "timed out" in str(error) else requests.ConnectionError
            raise kind(str(error), request=request) from None
        raw = urllib3.HTTPResponse(
            response.raw,
            urllib3.HTTPHeaderDict(response.headers.pairs),
            response.status,
            reason=_urllib.reason_of(response),
            preload_content=False,
            decode_content=False,
            request_method=request.method,
            # Where `requests` looks for cookies.
            original_response=SimpleNamespace(
                msg=_urllib.fields_of(response), isclosed=lambda: response.raw.closed, close=response.raw.close
            ),
        )
        return adapter.build_response(request, raw)

    requests.adapters.HTTPAdapter.send = send
