"""What nothing can do in the sandbox. Each attempt is named in the log, since the program may swallow the error."""

import errno
import sys

_MOST_TOLD = 100
_told: set[str] = set()


def tell(kind: str, detail: str) -> str:
    """`vivarium wrap` looks for these first words in the log of its trial run."""
    message = f"The sandbox has no {kind}: {detail}"
    if message not in _told and len(_told) < _MOST_TOLD:
        _told.add(message)
        print(message, file=sys.stderr)
    return message


def blocked(kind: str, detail: str, code: int = errno.ENOSYS) -> OSError:
    """Tells of a blocker, and returns the error to raise: of the class for `code`, with only the message as its text."""
    error = type(OSError(code, ""))(tell(kind, detail))
    error.errno = code
    return error


def forget() -> None:
    """What was told before the snapshot reached no log."""
    _told.clear()
