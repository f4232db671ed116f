"""Runs a plugin in the real host, from a test in ordinary Python.

    with Harness(build()) as host:
        assert host.call("greet", name="Ada").text == "Hello, Ada!"

Each call gets a fresh instance, so state that is kept in memory shows up as a bug. Timers fire only when told.
The `vivarium` program is the one that `$VIVARIUM` names, else the one on `PATH`.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _json
from ._hints import Hint

__all__ = ["Event", "Harness", "HarnessError", "Response", "Result", "ToolError", "build"]


class HarnessError(Exception):
    """The host could not do what a test asked."""


class ToolError(Exception):
    """A tool failed. The message is what the agent would read."""


@dataclass(frozen=True)
class Result:
    """What a tool returned. `raw` is MCP's whole result."""

    text: str
    structured: Any
    content: list[dict[str, Any]]
    raw: dict[str, Any]


@dataclass(frozen=True)
class Event:
    feature: str
    tags: list[str]
    text: str
    content: list[dict[str, Any]]


@dataclass(frozen=True)
class Response:
    """What the host answered a webhook's sender. The names of the headers are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Hint:
        return json.loads(self.body)


def _start(*arguments: str | os.PathLike[str]) -> subprocess.Popen[bytes]:
    program = os.environ.get("VIVARIUM") or "vivarium"
    try:
        return subprocess.Popen([program, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError:
        raise HarnessError(f"cannot find {program}; put vivarium on PATH, or its path in VIVARIUM") from None


@functools.cache
def build(project: str | os.PathLike[str] = ".") -> Path:
    """Builds a project, once for each run of the tests, and gives its file. `$VIVARIUM_PLUGIN` names one to use instead."""
    if built := os.environ.get("VIVARIUM_PLUGIN"):
        return Path(built)
    plugin = Path(project, ".vivarium", "build", "tested.wasm").absolute()
    with _start("build", "--output", plugin, "--", project) as process:
        process.communicate()
    if process.returncode:
        raise HarnessError("`vivarium build` failed; its messages are on standard error")
    return plugin


class Harness:
    """A host with one plugin, an empty store and everything granted. `flags` are those of `vivarium run`."""

    def __init__(self, plugin: str | os.PathLike[str], *flags: str) -> None:
        self._process = _start("harness", plugin, *flags)

    def __enter__(self) -> Harness:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def grant(self, features: Iterable[str] | None = None, capabilities: Iterable[str] | None = None) -> Hint:
        """Enables only these feature sets and capabilities, where None means all, and gives the host's receipt."""
        return self._do("grant", features=features, capabilities=capabilities)

    def call(self, tool: str, /, **arguments: object) -> Result:
        """Calls a tool. Raises `ToolError` if it fails."""
        return self.call_with(tool, arguments)

    def call_with(
        self, tool: str, arguments: Mapping[str, object], answers: Mapping[str, object] | None = None
    ) -> Result:
        """As `call`. `answers` has, by a question's name, True, False, a form's values or MCP's whole result."""
        raw = self._do("call", tool=tool, arguments=arguments, answers=answers)
        text = "\n".join(block["text"] for block in raw["content"] if block["type"] == "text")
        if raw.get("isError"):
            raise ToolError(text)
        return Result(text, raw.get("structuredContent"), raw["content"], raw)

    def request(self, method: str, /, **params: object) -> Hint:
        """Any request of MCP or MCPL, such as `request("resources/read", uri=…)`."""
        return self._do("request", method=method, params=params)

    def timers(self) -> dict[str, int]:
        """The timers that are set, each with when it is due in milliseconds since 1970."""
        return {timer["name"]: timer["due"] for timer in self._do("timers")}

    def fire_timer(self, name: str | None = None) -> None:
        """Fires this timer now, or the one that is due first."""
        self._do("fire_timer", name=name)

    def webhook(
        self,
        name: str,
        body: str | bytes | None = None,
        *,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        method: str = "POST",
        query: str | None = None,
        sign: bool = True,
        timestamp: float | None = None,
        id: str | None = None,
    ) -> Response:
        """Sends a webhook as its true sender would, and gives the response, whatever its status.

        The signature is for `timestamp`, in seconds since 1970, and for `id`: by default now, and a new one.
        With `sign=False` the delivery goes as given, without a signature or a token.
        """
        given = {header.lower(): value for header, value in (headers or {}).items()}
        if json is not None:
            if body is not None:
                raise TypeError("give `json` or `body`, not both")
            body = _json.dumps(json)
            given.setdefault("content-type", "application/json")
        reply = self._do(
            "webhook",
            name=name,
            method=method,
            query=query,
            headers=given,
            body_base64=body.encode() if isinstance(body, str) else body,
            sign=sign,
            timestamp=None if timestamp is None else int(timestamp),
            id=id,
        )
        return Response(reply["status"], reply["headers"], base64.b64decode(reply["body_base64"]))

    def next_event(self, timeout: float = 2) -> Event | None:
        event = self._do("next_event", timeout_ms=round(timeout * 1000))
        return Event(event["featureSet"], event["tags"], event["text"], event["content"]) if event else None

    def next_message(self, timeout: float = 2) -> Hint:
        """The next message that the plugin delivered to a channel, with its `text`, or None."""
        return self._do("next_message", timeout_ms=round(timeout * 1000))

    def answer_inference(self, text: str, timeout: float = 2) -> Hint:
        """Answers the plugin's oldest request for inference, and gives that request."""
        return self._do("answer_inference", text=text, timeout_ms=round(timeout * 1000))

    def _do(self, op: str, **members: object) -> Hint:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with contextlib.suppress(BrokenPipeError):
            requests.write(_json.dumps({"op": op, **members}).encode() + b"\n")
            requests.flush()
        if not (line := replies.readline()):
            raise HarnessError(
                f"the host stopped with status {self._process.wait()}; its messages are on standard error"
            )
        reply = json.loads(line)
        if "error" in reply:
            raise HarnessError(reply["error"])
        return reply["ok"]
