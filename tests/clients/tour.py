"""Takes the tour that README.md describes with the Python SDK."""

import asyncio
import base64
import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

EVENTS = "vivarium://events"

Json = dict[str, Any]


@asynccontextmanager
async def connect(server: Json, era: str, **options: object) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        if "url" in server:
            http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {server['token']}"}, timeout=90)
            target = streamable_http_client(server["url"], http_client=await stack.enter_async_context(http))
        else:
            target = StdioServerParameters(**server)
        yield await stack.enter_async_context(Client(target, mode="auto" if era == "modern" else "legacy", **options))


async def read(client: Client, uri: str) -> bytes:
    [contents] = (await client.read_resource(uri)).contents
    if isinstance(contents, types.TextResourceContents):
        return contents.text.encode()
    return base64.b64decode(contents.blob)


async def download(client: Client, uri: str) -> bytes:
    try:
        return await read(client, uri)
    except MCPError as error:
        if "parts" not in (error.data or {}):
            raise
        return b"".join([await read(client, f"{uri}?part={part + 1}") for part in range(error.data["parts"])])


async def read_files(tour: Json) -> Json:
    async with connect(tour["files"], tour["era"]) as client:
        tools = (await client.list_tools()).model_dump(mode="json", by_alias=True)["tools"]
        results = {}
        for path in tour["paths"]:
            result = await client.call_tool("read_file", {"path": path})
            results[path] = result.model_dump(mode="json", by_alias=True)
            if isinstance(link := result.content[0], types.ResourceLink):
                Path(tour["downloads"], path).write_bytes(await download(client, link.uri))
        return {"tools": tools, "results": results}


async def read_events(client: Client, arguments: Json) -> Json:
    [block] = (await client.call_tool("read_events", arguments)).content
    assert isinstance(block, types.TextContent)
    answer: Json = json.loads(block.text)
    return answer


async def await_reminder(tour: Json) -> Json:
    updated = asyncio.Event()

    async def on_message(message: object) -> None:
        if isinstance(message, types.ResourceUpdatedNotification):
            updated.set()

    async with connect(tour["reminders"], tour["era"], message_handler=on_message) as client:
        reminder = {"text": "stretch", "after_seconds": 0}
        if tour["era"] == "modern":
            async with client.listen(resource_subscriptions=[EVENTS]) as subscription:
                await client.call_tool("remind", reminder)
                await anext(subscription)
        else:
            await client.subscribe_resource(EVENTS)
            await client.call_tool("remind", reminder)
            await updated.wait()
        pending = await client.call_tool("list_reminders")
        first = await read_events(client, {"wait_seconds": 30})
        return {
            "events": json.loads(await read(client, EVENTS)),
            "read": [first, await read_events(client, {"cursor": first["cursor"]})],
            "pending": pending.structured_content,
        }


async def main() -> None:
    tours = json.loads(sys.argv[1])
    print(json.dumps([{"files": await read_files(tour), "reminders": await await_reminder(tour)} for tour in tours]))


asyncio.run(main())
