"""Questions for the agent or its user, from a tool, a prompt or a resource. One code path serves every client.

The first time, each function raises `Unavailable`, and the call ends uncommitted. The host gets the answer and runs
the call again from the top, and then the function returns it. So ask before changing a file or sending a request.
A question's `name` tells it from the call's others.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, overload

from . import _convert, _host, _json, content, prompts
from ._hints import Hint
from ._schema import Schemas
from .errors import Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class Answer(Generic[T]):
    """What the user did. It is true if they accepted, and then `value` is what they filled in."""

    action: Literal["accepted", "declined", "cancelled"]
    value: T | None = None

    def __bool__(self) -> bool:
        return self.action == "accepted"


@dataclass(frozen=True)
class Sampled:
    content: list[content.Content]
    model: str
    stop_reason: str | None

    @property
    def text(self) -> str:
        return content.text_of(self.content)


@dataclass(frozen=True)
class Root:
    uri: str
    name: str | None


def supports(kind: Literal["form", "url", "sample", "roots"]) -> bool:
    """Whether the client can answer this kind of question."""
    return _host.ask.supports(_host.ask.Kind[kind.upper()])


@overload
def form(name: str, message: str, shape: type[T]) -> Answer[T]: ...
@overload
def form(name: str, message: str, shape: dict[str, Any]) -> Answer[dict[str, Any]]: ...
def form(name: str, message: str, shape: Hint) -> Answer[Any]:
    """Has the user fill in a dataclass, TypedDict or JSON Schema of plain fields. Never ask for a password this way."""
    schema, kind = (shape, Any) if isinstance(shape, dict) else (Schemas("form").of(shape), shape)
    return _answer(_host.ask.elicit(name, message, _json.dumps(schema)), _convert.converter(kind))


def confirm(name: str, message: str) -> bool:
    """Whether the user agrees."""
    return bool(form(name, message, {"type": "object", "properties": {}}))


def visit(name: str, message: str, url: str) -> Answer[None]:
    """Offers the user a page to open, for what must not pass through the client."""
    return _answer(_host.ask.visit(name, message, url), lambda _: None)


def sample(
    name: str,
    prompt: prompts.Conversation,
    *,
    max_tokens: int,
    system: str | None = None,
    extra: _json.Object | None = None,
) -> Sampled:
    """Has the agent's model answer. `extra` holds further parameters, such as `temperature`."""
    wit = _host.ask
    messages = [
        wit.SamplingMessage(turn.role, content._to_host(turn.content), None) for turn in prompts._messages(prompt)
    ]
    sampled = wit.sample(name, wit.Sampling(messages, system, max_tokens, _json.optional(extra)))
    return Sampled([content._from_host(block) for block in sampled.content], sampled.model, sampled.stop_reason)


def roots(name: str) -> list[Root]:
    """Where the agent is working. Knowing a folder gives no access to it."""
    return [Root(root.uri, root.name) for root in _host.ask.roots(name)]


def together(*questions: Callable[[], Any]) -> list[Any]:
    """Asks several questions in one round, and gives their answers: `together(lambda: confirm(…), lambda: roots(…))`."""
    answers, unanswered = [], []
    for question in questions:
        try:
            answers.append(question())
        except Unavailable as error:
            unanswered.append(error)
    if unanswered:
        raise unanswered[0]
    return answers


def _answer(elicited: _host.ask.Elicited, convert: _convert.Convert) -> Answer[Any]:
    if isinstance(elicited, _host.ask.Elicited_Accepted):
        return Answer("accepted", convert(json.loads(elicited.value or "{}")))
    return Answer("declined" if isinstance(elicited, _host.ask.Elicited_Declined) else "cancelled")
