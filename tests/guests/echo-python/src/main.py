"""The smallest plugin in Python, for measuring it against the official SDK."""

from vivarium import plugin


@plugin.tool(read_only=True)
def echo(text: str) -> str:
    """Return the text."""
    return text
