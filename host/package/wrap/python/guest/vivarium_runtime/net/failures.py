"""The host's failures, as the errors that Python programs expect."""

import _socket
import errno
import importlib
import os

from wit_world.imports.connections import Failure as HostFailure
from wit_world.imports.connections import Fault


class Failure(OSError):
    """An error whose text is the host's, and for a denial says what would allow it."""


_CODES = {
    Fault.DENIED: errno.EACCES,
    Fault.LIMIT: errno.ENOBUFS,
    Fault.INVALID: errno.EINVAL,
    Fault.REFUSED: errno.ECONNREFUSED,
    Fault.UNREACHABLE: errno.EHOSTUNREACH,
    Fault.TIMEOUT: errno.ETIMEDOUT,
    Fault.RESET: errno.ECONNRESET,
}
_classes: dict[type[OSError], type[OSError]] = {OSError: Failure}


def of_code(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def of_host(failure: HostFailure) -> OSError:
    if failure.fault in _CODES:
        usual = OSError(_CODES[failure.fault], failure.message)
    elif failure.fault is Fault.DNS:
        usual = _socket.gaierror(_socket.EAI_NONAME, failure.message)
    else:
        ssl = importlib.import_module("_ssl")
        usual = ssl.failure(failure.message, is_certificate=failure.fault is Fault.CERTIFICATE)
    kind = type(usual)
    if kind not in _classes:
        _classes[kind] = type(kind.__name__, (kind, Failure), {"__module__": kind.__module__})
    error = _classes[kind](*usual.args)
    vars(error).update(vars(usual))
    return error
