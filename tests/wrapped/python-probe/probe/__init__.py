"""A server on `mcp` 2 that runs the statements it is sent, with this module's names."""

# The imports put these libraries into the snapshot, for the statements to use.
# ruff: noqa: F401

import ast
import asyncio
import concurrent.futures
import datetime
import json
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import httpx2
import pg8000.native
import probe_identity
import probe_lottery
import probe_settings
import probe_snapshot
import requests
import websockets.asyncio.client
import yaml
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from . import natives

server = MCPServer("python-probe")
# Statements keep here what a later call needs.
kept: dict[str, Any] = {}


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        traceback.print_exception(error)
        raise ToolError(f"{type(error).__name__}: {error}") from None


@server.tool()
async def run(code: str, context: Context) -> str:
    """Runs statements on the event loop, where they may await. Gives what they leave in `out`, as JSON."""
    names = globals() | {"context": context}
    with reporting():
        if pending := eval(compile(code, "<test>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
            await pending
        return json.dumps(names.get("out"))


@server.tool()
def run_in_thread(code: str) -> str:
    """As `run`, in a worker thread."""
    names = dict(globals())
    with reporting():
        exec(code, names)  # noqa: S102
        return json.dumps(names.get("out"))


def main() -> None:
    server.run()
