"""HTTP during a call, to the addresses in the manifest's `needs.net`. `urllib`, `requests` and `httpx` work too.

    forecast = http.get("https://weather.example/forecast", params={"city": city}).raise_for_status().json()

A 404 or a 500 is a response. A request raises `Denied` if the permit does not allow it, and `Unavailable` for a timeout
or a failed connection. It is not undone when its call fails; `vivarium.requests` sends after the commit.
"""

from ._client import delete, get, head, patch, post, put, request, send
from ._messages import Headers, Request, Response, StatusError

__all__ = [
    "Headers",
    "Request",
    "Response",
    "StatusError",
    "delete",
    "get",
    "head",
    "patch",
    "post",
    "put",
    "request",
    "send",
]
