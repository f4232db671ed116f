"""`fcntl`, which libraries import on every system but Windows."""

import errno
import os
from typing import NoReturn

F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC = 0, 1, 2, 3, 4, 1030
FD_CLOEXEC = 1
LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN = 1, 2, 4, 8


def fcntl(*_: object) -> NoReturn:
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def ioctl(*_: object) -> NoReturn:
    raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))


def flock(*_: object) -> None:
    """WASI has no locks on files. Libraries take one around each write of their state, so it is granted."""


lockf = flock
