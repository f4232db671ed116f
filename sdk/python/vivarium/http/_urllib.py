"""Makes `urllib.request` send through the SDK's client, which hands the host whole requests."""

import http.client
import urllib.error
import urllib.request
import urllib.response
from collections.abc import Mapping
from typing import IO, Any, cast

from ..errors import Error
from ._client import send
from ._messages import Request, Response

# Libraries set these, and only the host may.
_RESERVED = ("host", "connection", "transfer-encoding")


def install() -> None:
    """Every opener gets an `HTTPHandler`, and finds a handler's schemes by the names of its methods."""
    handler: Any = urllib.request.HTTPHandler
    handler.http_open = handler.https_open = _open
    handler.https_request = handler.http_request


def send_one(method: str, url: str, headers: Mapping[str, str], body: Any, timeout: object) -> Response:  # noqa: ANN401
    """One hop for a library, which follows redirects and reads the body itself."""
    allowed = {name: value for name, value in headers.items() if name.lower() not in _RESERVED}
    body = body.encode() if isinstance(body, str) else body
    is_whole = body is None or isinstance(body, (bytes, bytearray))
    return send(
        Request(method, url, headers=allowed, data=body if is_whole else None),
        timeout=timeout if isinstance(timeout, (int, float)) else 30,
        follow_redirects=False,
        stream=True,
        upload=None if is_whole else body,
    )


def fields_of(response: Response) -> http.client.HTTPMessage:
    fields = http.client.HTTPMessage()
    for name, value in response.headers.pairs:
        fields[name] = value
    return fields


def reason_of(response: Response) -> str:
    return http.client.responses.get(response.status, "")


def _open(_: urllib.request.HTTPHandler, request: urllib.request.Request) -> urllib.response.addinfourl:
    try:
        response = send_one(
            request.get_method(), request.full_url, dict(request.header_items()), request.data, request.timeout
        )
    except Error as error:
        raise urllib.error.URLError(error) from None
    fields, reason = fields_of(response), reason_of(response)
    opened = urllib.response.addinfourl(cast(IO[bytes], response.raw), fields, request.full_url, response.status)
    vars(opened).update(msg=reason, reason=reason, getheader=fields.get, getheaders=fields.items)
    return opened
