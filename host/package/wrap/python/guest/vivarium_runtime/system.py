"""The parts of a POSIX system that WASI's Python lacks, and that libraries take for granted."""

import errno
import importlib
import os
import posix
from typing import Any, NoReturn

from . import blockers
from .patching import after_import, patch

# The sandbox has no users. Files belong to this number too, so a program that checks their owner is content.
USER_ID = 0
_umask = 0o022


def no_subprocess(command: object) -> OSError:
    """Programs expect to find that a command is not installed, and most then do without it."""
    first = command[0] if isinstance(command, (list, tuple)) and command else command
    program = os.fsdecode(first) if isinstance(first, (str, bytes, os.PathLike)) else "a program"
    # The rest of a shell's command line may hold a secret.
    program = program.strip().partition(" ")[0]
    return blockers.blocked("subprocesses", f"the server tried to run {program}", errno.ENOENT)


def _popen(_: object, args: object, *__: object, **___: object) -> NoReturn:
    raise no_subprocess(args)


def _run(command: object, *_: object) -> NoReturn:
    raise no_subprocess(command)


def _fork(*_: object) -> NoReturn:
    raise blockers.blocked("subprocesses", "the server tried to start a copy of itself")


def _open_browser(*_: object, **__: object) -> bool:
    blockers.tell("browser", "the server tried to open a page in one")
    return False


def _set_umask(mask: int, /) -> int:
    global _umask
    previous, _umask = _umask, mask
    return previous


def _kill(process: int, signal: int, /) -> None:
    if process != os.getpid():
        raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    if signal:
        importlib.import_module("signal").raise_signal(signal)


def _pbkdf2_hmac(hash_name: str, password: bytes, salt: bytes, iterations: int, dklen: int | None = None) -> bytes:
    """RFC 8018 §5.2. CPython leaves this to OpenSSL, and database drivers sign in with it."""
    if iterations < 1 or (dklen is not None and dklen < 1):
        raise ValueError("iterations and dklen must be greater than 0")
    digest, key = importlib.import_module("hmac").digest, b""
    while len(key) < (dklen or 1):
        size = len(digest(password, b"", hash_name))
        link, block = bytes(salt) + (len(key) // size + 1).to_bytes(4, "big"), 0
        for _ in range(iterations):
            link = digest(password, link, hash_name)
            block ^= int.from_bytes(link, "big")
        key += block.to_bytes(size, "big")
    return key[:dklen]


def _cure_hashlib(hashlib: Any) -> None:  # noqa: ANN401
    patch(hashlib, pbkdf2_hmac=_pbkdf2_hmac, __all__=(*hashlib.__all__, "pbkdf2_hmac"))


def install() -> None:
    functions: dict[str, Any] = dict.fromkeys(("getuid", "geteuid", "getgid", "getegid"), lambda: USER_ID)
    functions |= {"getppid": lambda: 1, "getgroups": lambda: [USER_ID], "getlogin": lambda: "server"}
    functions |= {"umask": _set_umask, "kill": _kill, "system": _run, "execv": _run, "execve": _run}
    for owner in (posix, os):
        patch(owner, **functions)
    after_import("subprocess", lambda subprocess: patch(subprocess.Popen, __init__=_popen))
    after_import("multiprocessing.process", lambda process: patch(process.BaseProcess, start=_fork))
    after_import("webbrowser", lambda webbrowser: patch(webbrowser, open=_open_browser))
    after_import("hashlib", _cure_hashlib)
