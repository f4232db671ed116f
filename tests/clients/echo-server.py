"""The benchmark's baseline: the echo tool on the official Python SDK, on stdio."""

from mcp.server import MCPServer

server = MCPServer("echo")


# The SDK's fastest form: a plain `def` would run on a worker thread, and structured output would repeat the text.
@server.tool(structured_output=False)
async def echo(text: str) -> str:
    """Return the text."""
    return text


server.run()
