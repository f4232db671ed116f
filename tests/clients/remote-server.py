"""A server on the official Python SDK, on loopback. It prints its origin, and serves `/mcp` or `/sse`."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("far-away")


@server.tool()
async def echo(text: str) -> str:
    """Returns the text."""
    return text


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(app, access_log=False)).run(sockets=[listener])
