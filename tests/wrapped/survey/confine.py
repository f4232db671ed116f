"""confine.py PACKAGE [PROGRAM] -- ARGUMENT...: runs a surveyed server under CPython, where it reaches only the mock."""

import errno
import importlib.metadata
import os
import socket
import ssl
import sys
from typing import Any

MOCK = ("127.0.0.1", int(os.environ["SURVEY_MOCK_PORT"]))
# Servers that fetch pages refuse a name whose address is private. This one is never dialled.
NAMED = "28.0.0.1"
connect, connect_ex, getaddrinfo = socket.socket.connect, socket.socket.connect_ex, socket.getaddrinfo


def guard(event: str, arguments: tuple[Any, ...]) -> None:
    # A program would not be confined, so each one fails as if it were not installed.
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        raise FileNotFoundError(errno.ENOENT, "The survey runs no programs")
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and arguments[1] not in (MOCK, None):
        raise PermissionError(errno.EACCES, "The survey allows only its mock")


sys.addaudithook(guard)
socket.socket.connect = lambda self, _: connect(self, MOCK)  # type: ignore[method-assign]
socket.socket.connect_ex = lambda self, _: connect_ex(self, MOCK)  # type: ignore[method-assign]
socket.getaddrinfo = lambda *_, **__: getaddrinfo(NAMED, MOCK[1], type=socket.SOCK_STREAM)
# The mock's certificate has no key identifiers, which this flag demands.
vars(ssl)["VERIFY_X509_STRICT"] = ssl.VERIFY_DEFAULT

divide = sys.argv.index("--")
package, *named = sys.argv[1:divide]
programs = importlib.metadata.distribution(package).entry_points.select(group="console_scripts")
program = next(program for program in programs if named in ([], [program.name]))
sys.argv[: divide + 1] = [program.name]
sys.exit(program.load()())
