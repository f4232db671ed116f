"""What the decorators have registered. Hints are read in `prepare`, once every name that they use is defined."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args, get_type_hints

from . import _convert, _docstrings, _hints, _host, _json
from ._hints import Hint
from ._schema import Schemas
from ._wit_values import checker
from .content import OneBlock
from .errors import Invalid
from .tools import Reply

Function: TypeAlias = Callable[..., Any]
# A handler or its name. None means the plugin's only one of its kind.
Target: TypeAlias = Function | str | None


@dataclass
class Entry:
    name: str
    feature: str | None
    function: Function

    def __post_init__(self) -> None:
        # This gives the function's result, whether or not the function is `async`.
        self.call = self.function
        if inspect.iscoroutinefunction(self.function):
            from ._coroutines import blocking

            self.call = blocking(self.function)

    def prepare(self) -> None:
        self.description = _docstrings.read(self.function)[0]
        self.parameters = _hints.parameters(self.function)


@dataclass
class Tool(Entry):
    extra: _json.Object
    input_schema: _json.Object | None

    def prepare(self) -> None:
        super().prepare()
        if self.input_schema is None:
            schemas = Schemas("input")
            self.input_schema = schemas.root(schemas.of_members(self.parameters))
        self.convert = _convert.members(self.parameters)
        self.output_schema, self.is_wrapped = None, False
        returns = get_type_hints(self.function, include_extras=True).get("return", Any)
        self.returns_content = _is_content(returns)
        if returns not in (Any, object) and not self.returns_content:
            schemas = Schemas("output")
            schema = schemas.of(returns)
            # Most revisions of MCP want an object. The type decides, never the value, so every result fits.
            self.is_wrapped = schema.get("type") != "object"
            wrapped = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
            self.output_schema = schemas.root(wrapped if self.is_wrapped else schema)


@dataclass
class Textual(Entry):
    """A prompt or a resource, whose arguments arrive as text."""

    extra: _json.Object
    uri: str = ""
    mime_type: str | None = None

    def prepare(self) -> None:
        super().prepare()
        self.convert = _convert.members(self.parameters, _convert.from_text)


@dataclass(frozen=True)
class Payload:
    """JSON for a handler, which gets it as the type that it asks for."""

    text: str


class Handler(Entry):
    def prepare(self) -> None:
        self.parameters = _hints.parameters(self.function)

    def run(self, *given: object) -> Hint:
        """A handler may leave out parameters from the right."""
        arguments = {
            wanted.name: _convert.converter(wanted.hint)(json.loads(value.text))
            if isinstance(value, Payload)
            else value
            for wanted, value in zip(self.parameters, given, strict=False)
        }
        return self.call(**arguments)


tools: dict[str, Tool] = {}
prompts: dict[str, Textual] = {}
resources: dict[str, Textual] = {}
# By the WIT's `handler-kind`, in snake case, and then by name.
handlers: dict[str, dict[str, Handler]] = {}


def _is_content(hint: Hint) -> bool:
    blocks = {*get_args(OneBlock), Reply, type(None)}
    singles: list[Hint] = []
    items: list[Hint] = []
    for origin, parts in map(_hints.split, _hints.alternatives(hint)):
        if origin in (list, Sequence) and parts:
            items += _hints.alternatives(parts[0])
        else:
            singles.append(origin)
    # A list of nothing but strings is data.
    return set(singles + items) <= blocks and set(items) != {str}


def prepare() -> None:
    tables: list[Mapping[str, Entry]] = [tools, prompts, resources, *handlers.values()]
    for table in tables:
        for entry in table.values():
            try:
                entry.prepare()
            except (TypeError, NameError) as error:
                code = getattr(entry.function, "__code__", None)
                place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
                raise TypeError(f"{entry.name}{place}: {error}") from None


def choose(kind: str, target: Target) -> str:
    """The name of the handler that a timer or a request is for."""
    known = handlers.get(kind, {})
    found = [name for name, entry in known.items() if target in (None, name, entry.function)]
    if len(found) == 1:
        return found[0]
    if found:
        raise Invalid(f"the plugin has several on_{kind} handlers; choose one with handler=: {', '.join(found)}")
    named = "" if target is None else f" named {getattr(target, '__name__', target)!r}"
    raise Invalid(f"the plugin has no @plugin.on_{kind} handler{named}")


def surface(is_offered: Callable[[str], bool]) -> _host.describe.Surface:
    wit, described = _host.offering, _host.describe.Surface([], [], [], [], [], None)
    for tool in tools.values():
        schemas = _json.dumps(tool.input_schema), _json.optional(tool.output_schema)
        described.tools.append(wit.Tool(tool.name, tool.description, tool.feature, *schemas, _extra(tool)))
    for prompt in prompts.values():
        arguments = [wit.PromptArgument(it.name, _described(it), it.is_required, None) for it in prompt.parameters]
        described.prompts.append(wit.Prompt(prompt.name, prompt.description, prompt.feature, arguments, _extra(prompt)))
    for it in resources.values():
        members = it.uri, it.name, it.description, it.feature, it.mime_type, _extra(it)
        if "{" in it.uri:
            described.templates.append(wit.Template(*members))
        else:
            described.resources.append(wit.ResourceEntry(*members))
    lists: list[list[Any]] = [described.tools, described.prompts, described.resources, described.templates]
    for offered in lists:
        offered[:] = [item for item in offered if is_offered(item.name)]
    for kind, table in handlers.items():
        case = getattr(_host.describe, f"HandlerKind_{kind.title().replace('_', '')}")
        described.handlers += [_host.describe.Handler(case(), entry.name, entry.feature) for entry in table.values()]
    return described


def check_surface() -> None:
    """Raises now, with a message, what would otherwise be a trap in `describe`."""
    checker(_host.describe.Surface, "an option of a decorator")(surface(lambda _: True))


def _extra(entry: Tool | Textual) -> str | None:
    return _json.optional(entry.extra or None)


def _described(argument: _hints.Member) -> str | None:
    return argument.description or Schemas("input").of(argument.hint).get("description")
