"""The decorators that make functions a plugin's tools, resources, prompts and handlers.

Each leaves its function as it was, and may be used bare or with options. `name` is the function's by default. With a
`feature`, the function exists only while that feature set is enabled. A handler may leave out parameters from the right.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar, overload

from . import _json, _registry, channels
from ._registry import Function

F = TypeVar("F", bound=Function)
E = TypeVar("E", bound=_registry.Entry)


def _register(table: dict[str, E], make: Callable[[str, Function], E], name: str | None, function: F | None) -> object:
    def register(function: F) -> F:
        if not callable(function):
            raise TypeError(f"give the decorator's options by keyword, as in name={function!r}")
        is_class = isinstance(function, type)
        entry = make(name or (function.__name__.lower() if is_class else function.__name__), function)
        if table.setdefault(entry.name, entry) is not entry:
            raise ValueError(f"two functions have the name {entry.name!r}; give one another with name=")
        return function

    return register if function is None else register(function)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    feature: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
    classes: Iterable[str] = (),
    input_schema: _json.Object | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    feature: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
    classes: Iterable[str] = (),
    input_schema: _json.Object | None = None,
) -> object:
    """A tool. Its docstring and type hints give its description and schemas.

    Args:
        title: A name for people.
        read_only: This and the next three are MCP's hints.
        classes: MCPL tool classes, such as `web`.
        input_schema: Replaces the schema that the parameters would give.
    """
    hints = _json.without_none(
        readOnlyHint=read_only, destructiveHint=destructive, idempotentHint=idempotent, openWorldHint=open_world
    )
    meta = {"mcpl/class": [classes] if isinstance(classes, str) else list(classes)} if classes else None
    extra = _json.without_none(title=title, annotations=hints or None, _meta=meta)
    return _register(
        _registry.tools, lambda name, it: _registry.Tool(name, feature, it, extra, input_schema), name, function
    )


def resource(
    uri: str,
    *,
    name: str | None = None,
    feature: str | None = None,
    title: str | None = None,
    mime_type: str | None = None,
) -> Callable[[F], F]:
    """A resource, or a template if `uri` has variables, which become the function's arguments.

    It returns `str`, `bytes`, `resources.Contents` or a list of them; None means that there is no such resource.
    """
    if not isinstance(uri, str):
        raise TypeError('a resource needs a URI, as in @plugin.resource("notes://{id}")')

    def make(name: str, function: Function) -> _registry.Textual:
        return _registry.Textual(name, feature, function, _json.without_none(title=title), uri, mime_type)

    def register(function: F) -> F:
        _register(_registry.resources, make, name, function)
        return function

    return register


@overload
def prompt(function: F, /) -> F: ...
@overload
def prompt(*, name: str | None = None, feature: str | None = None, title: str | None = None) -> Callable[[F], F]: ...
def prompt(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    feature: str | None = None,
    title: str | None = None,
) -> object:
    """A prompt. It returns text from the user, or a list of `prompts.Message`."""
    extra = _json.without_none(title=title)
    return _register(_registry.prompts, lambda name, it: _registry.Textual(name, feature, it, extra), name, function)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, *, name: str | None = None, feature: str | None = None) -> Callable[[F], F]: ...


def _handler(kind: str, adapt: Callable[[Function], Function] = lambda function: function) -> _Decorator:
    def decorate(function: Function | None = None, /, *, name: str | None = None, feature: str | None = None) -> Any:  # noqa: ANN401
        table = _registry.handlers.setdefault(kind, {})
        return _register(table, lambda name, it: _registry.Handler(name, feature, adapt(it)), name, function)

    return decorate


def _channel(handler: Function) -> Function:
    if not (isinstance(handler, type) and issubclass(handler, channels.Handler)):
        raise TypeError("@plugin.on_channel goes on a subclass of channels.Handler")
    return lambda: handler()


on_start = _handler("start")
"""`()`: runs each time that a host takes up the plugin's background work. Set timers and open sockets here."""

on_timer = _handler("timer")
"""`(payload, timers.Fired)`: runs when a timer is due."""

on_webhook = _handler("webhook")
"""`(http.Request)`: answers a request to `…/hook/NAME` with an `http.Response`, or None for 204."""

on_response = _handler("response")
"""`(requests.Answer, payload)`: runs when a queued request has ended."""

on_socket = _handler("socket")
"""`(sockets.Activity)`: runs when the socket with the handler's name opens, has a message or closes."""

before_inference = _handler("before_inference")
"""`(hooks.Turn)`: returns a `hooks.Injection`, a list of them, or None. It is stopped after 4.5 seconds."""

on_lifecycle = _handler("lifecycle")
"""`(hooks.LifecycleEvent)`: follows the agent's inferences."""

on_inference = _handler("inference")
"""`(inference.Answer, payload)`: runs when `inference.request` has been answered."""

on_inference_chunk = _handler("inference_chunk")
"""`(inference.Chunk, payload)`: runs for each piece of an answer that is being streamed."""

on_channel = _handler("channel", _channel)
"""On a subclass of `channels.Handler`. Its name, the class's in lower case by default, is the channels' type."""

resource_list = _handler("resource_list")
"""`(cursor)`: lists resources that come and go, as `resources.Entry` values or a `resources.Page`."""

complete = _handler("completion")
"""`(prompts.Typing)`: suggests strings for an argument. Its `name` is that of a prompt or a template."""
