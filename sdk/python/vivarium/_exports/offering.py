"""Tools, resources and prompts."""

import json
from typing import cast, get_args

from wit_world import exports
from wit_world.exports.tools import ToolResult
from wit_world.imports.vivarium_plugin_types import Content_Text, TextContent

from .. import _host, _json, _registry, blobs, call, content, prompts, resources
from .._hints import Hint
from .._json import well_formed
from .._wit_values import checker
from ..errors import NotFound
from ..tools import Reply
from .failure import export, failure

# `Resources` has a method called `list`, which hides the builtin from its annotations.
Pairs = list[tuple[str, str]]

_parse = json.JSONDecoder().raw_decode
_check_result = checker(ToolResult, "the result")
_BLOCKS = (*get_args(content.Content), blobs.Blob)


class Describe(exports.Describe):
    def describe(self) -> _host.describe.Surface:
        return _registry.surface(lambda _: True)


class Tools(exports.Tools):
    # Every tool call comes this way, so it does the work of `export` itself and makes few calls.
    def call(self, name: str, arguments: str, extra: str | None) -> ToolResult:
        call._extra = extra
        try:
            tool = _registry.tools[name]
            value = tool.call(**tool.convert(_parse(arguments.lstrip())[0]))
            if type(value) is str and tool.output_schema is None:
                return ToolResult([Content_Text(TextContent(well_formed(value), None))], None, None)
            return _result(tool, value)
        except BaseException as error:  # noqa: BLE001
            raise failure(error) from None
        finally:
            call._extra = None


def _result(tool: _registry.Tool, value: Hint) -> ToolResult:
    if isinstance(value, Reply):
        reply = value
    elif tool.output_schema is not None:
        return _structured({"result": value} if tool.is_wrapped else value)
    elif value is None:
        reply = Reply()
    elif isinstance(value, (str, *_BLOCKS)) or (isinstance(value, list) and _are_blocks(tool, value)):
        reply = Reply(cast(content.Blocks, value))
    else:
        is_object = isinstance(value, dict) or hasattr(value, "__dataclass_fields__")
        return _structured(value if is_object else {"result": value})
    structured = None if reply.structured is None else _json.dumps(reply.structured)
    result = ToolResult(content._to_host(reply.content), structured, _json.optional(reply.extra))
    _check_result(result)
    return result


def _are_blocks(tool: _registry.Tool, items: list[object]) -> bool:
    return tool.returns_content or any(isinstance(item, _BLOCKS) for item in items)


def _structured(value: object) -> ToolResult:
    text = _json.dumps(value)
    return ToolResult([Content_Text(TextContent(text, None))], text, None)


class Resources(exports.Resources):
    @export
    def read(self, name: str, uri: str, variables: Pairs) -> _host.resources.Reading:
        resource = _registry.resources[name]
        value = resource.call(**resource.convert(dict(variables)))
        if value is None:
            raise NotFound("there is no such resource")
        parts = value if isinstance(value, (list, tuple)) else [value]
        return _host.resources.Reading([_contents(part) for part in parts], None)

    @export
    def list(self, handler: str, cursor: str | None) -> _host.resources.Page:
        listed = _registry.handlers["resource_list"][handler].run(cursor)
        page = listed if isinstance(listed, resources.Page) else resources.Page(listed)
        entries = [
            _host.offering.ResourceEntry(it.uri, it.name, it.description, None, it.mime_type, _json.optional(it.extra))
            for it in page.entries
        ]
        return _host.resources.Page(entries, page.next_cursor)


def _contents(part: resources.Contents | str | bytes) -> _host.resources.Contents:
    wit = _host.resources
    whole = part if isinstance(part, resources.Contents) else resources.Contents(part)
    if not isinstance(whole.body, (str, bytes)):
        raise TypeError(f"a resource must be str or bytes, not {type(whole.body).__name__}")
    body = wit.Body_Text(well_formed(whole.body)) if isinstance(whole.body, str) else wit.Body_Binary(whole.body)
    return wit.Contents(whole.uri, whole.mime_type, body, _json.optional(whole.extra))


class Prompts(exports.Prompts):
    @export
    def get(self, name: str, arguments: Pairs) -> _host.prompts.FilledPrompt:
        wit, prompt = _host.prompts, _registry.prompts[name]
        turns = prompts._messages(prompt.call(**prompt.convert(dict(arguments))))
        messages = [
            wit.PromptMessage(wit.Role[turn.role.upper()], content._one_to_host(turn.content)) for turn in turns
        ]
        return wit.FilledPrompt(prompt.description, messages, None)


class Completion(exports.Completion):
    @export
    def complete(self, handler: str, argument: str, typed: str, context: Pairs) -> list[str]:
        return list(_registry.handlers["completion"][handler].run(prompts.Typing(argument, typed, dict(context))))
