"""`_socket.socket`, which the standard library's `socket.socket` inherits from."""

import _socket
import errno
from collections.abc import Callable
from typing import Any, NoReturn

from wit_world.imports import connections

from .. import blockers, descriptors, scheduler
from ..patching import patch
from ..scheduler import Wakers
from . import failures, links, names

_AF_UNIX = 3
_SO_LINGER = 13


class _State:
    """What a descriptor stands for. `ssl` moves one from a plain socket to its own."""

    def __init__(self, family: int, kind: int, protocol: int) -> None:
        self.family, self.kind, self.protocol = family, kind, protocol
        self.link: links.Link | None = None
        self.peer: tuple[object, ...] | str = ""
        self.options: dict[tuple[int, int], object] = {}
        self.users = 1

    def is_readable(self, wakers: Wakers) -> bool:
        return self.link is None or self.link.is_readable(wakers)

    def is_writable(self, wakers: Wakers) -> bool:
        return self.link is None or self.link.is_writable(wakers)


def _state_of(descriptor: int) -> _State:
    state = descriptors.table.get(descriptor)
    if not isinstance(state, _State):
        raise failures.of_code(errno.EBADF)
    return state


def _close(descriptor: int) -> None:
    state = _state_of(descriptor)
    del descriptors.table[descriptor]
    state.users -= 1
    if state.link and not state.users:
        state.link.close()


def _dup(descriptor: int) -> int:
    state = _state_of(descriptor)
    state.users += 1
    return descriptors.add(state)


class Socket:
    # Libraries keep their own state on subclasses, so these names are unlike any of theirs.
    __slots__ = ("_host_descriptor", "_host_state", "_host_timeout")

    def __init__(self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
        self._host_descriptor = -1
        kind = _socket.SOCK_STREAM if type == -1 else type & ~(_socket.SOCK_NONBLOCK | _socket.SOCK_CLOEXEC)
        if fileno is None:
            if kind != _socket.SOCK_STREAM:
                raise blockers.blocked("UDP", "the program asked for a socket that is not a stream")
            fileno = descriptors.add(_State(_socket.AF_INET if family == -1 else family, kind, max(proto, 0)))
        self._host_state, self._host_descriptor = _state_of(fileno), fileno
        is_nonblocking = type != -1 and type & _socket.SOCK_NONBLOCK
        self._host_timeout = 0.0 if is_nonblocking else _socket.getdefaulttimeout()

    def __del__(self) -> None:
        if hasattr(self, "_host_descriptor"):
            Socket.close(self)

    family = property(lambda self: self._host_state.family)
    type = property(lambda self: self._host_state.kind)
    proto = property(lambda self: self._host_state.protocol)
    timeout = property(lambda self: self._host_timeout)

    def fileno(self) -> int:
        return self._host_descriptor

    def detach(self) -> int:
        descriptor, self._host_descriptor = self._host_descriptor, -1
        return descriptor

    def close(self) -> None:
        if self._host_descriptor in descriptors.table:
            _close(Socket.detach(self))

    def gettimeout(self) -> float | None:
        return self._host_timeout

    def settimeout(self, seconds: float | None, /) -> None:
        if seconds is not None and seconds < 0:
            raise ValueError("Timeout value out of range")
        self._host_timeout = None if seconds is None else float(seconds)

    def getblocking(self) -> bool:
        return self._host_timeout != 0

    def setblocking(self, flag: bool, /) -> None:
        self._host_timeout = None if flag else 0.0

    def setsockopt(self, level: int, option: int, value: object, length: int = 0, /) -> None:
        _state_of(self._host_descriptor).options[level, option] = value

    def getsockopt(self, level: int, option: int, length: int = 0, /) -> object:
        state = _state_of(self._host_descriptor)
        if (level, option) == (_socket.SOL_SOCKET, _socket.SO_TYPE):
            return state.kind
        if (level, option) == (_socket.SOL_SOCKET, _socket.SO_ERROR) and state.link and state.link.failure:
            # A number would lose the host's words. asyncio, which asks this after connecting, passes an error on.
            raise state.link.failure
        return state.options.get((level, option), bytes(length) if length else 0)

    def getsockname(self) -> tuple[object, ...]:
        return ("::", 0, 0, 0) if _state_of(self._host_descriptor).family == _socket.AF_INET6 else ("0.0.0.0", 0)

    def getpeername(self) -> tuple[object, ...] | str:
        self._host_link()
        return self._host_state.peer

    def bind(self, address: object, /) -> None:
        """The host chooses where a connection comes from, and `listen` is refused."""

    def listen(self, *_: object) -> NoReturn:
        raise blockers.blocked("listening ports", "give the server its option for stdio, if it has one")

    _accept = listen

    def connect(self, address: Any, /) -> None:  # noqa: ANN401
        state = _state_of(self._host_descriptor)
        if state.family == _AF_UNIX:
            raise blockers.blocked("Unix sockets", f"the program tried to connect to {address}", errno.ENOENT)
        if state.link:
            raise failures.of_code(errno.EISCONN)
        host, port = names.name_of(names.text_of(address[0])), address[1]
        if not 0 <= port <= 65535:
            raise OverflowError("connect(): port must be 0-65535.")
        for observer in observers:
            observer()
        if not scheduler.is_live:
            raise OSError(errno.ENETUNREACH, "there is no network for the code that runs while a plugin is built")
        if connections.is_tcp(host, port):
            keeps_alive = bool(state.options.get((_socket.SOL_SOCKET, _socket.SO_KEEPALIVE)))
            link: links.Link = links.TcpLink(host, port, keeps_alive)
        else:
            link = links.WebLink(host, port)
        state.link, state.peer = link, (names.address_of(address[0]), *address[1:])
        self._host_wait(link.is_connected, errno.EINPROGRESS)
        if link.failure:
            state.link = None
            link.close()
            raise link.failure

    def connect_ex(self, address: object, /) -> int:
        try:
            Socket.connect(self, address)
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if size < 0:
            raise ValueError("negative buffersize in recv")
        link = self._host_link()
        if size:
            self._host_wait(link.is_readable, flags=flags)
        if link.failure and not link.received:
            raise link.failure
        data = bytes(link.received[:size])
        if not flags & _socket.MSG_PEEK:
            del link.received[:size]
            while flags & _socket.MSG_WAITALL and len(data) < size and (more := Socket.recv(self, size - len(data))):
                data += more
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:  # noqa: ANN401
        with memoryview(buffer) as whole, whole.cast("B") as view:
            data = Socket.recv(self, nbytes or len(view), flags)
            view[: len(data)] = data
        return len(data)

    def recvfrom(self, size: int, flags: int = 0, /) -> tuple[bytes, None]:
        return Socket.recv(self, size, flags), None

    def recvfrom_into(self, buffer: object, nbytes: int = 0, flags: int = 0) -> tuple[int, None]:
        return Socket.recv_into(self, buffer, nbytes, flags), None

    def send(self, data: Any, flags: int = 0, /) -> int:  # noqa: ANN401
        link = self._host_link()
        with memoryview(data) as whole, whole.cast("B") as view:
            part = bytes(view[: links.CHUNK])
        while part:
            self._host_wait(link.is_writable, flags=flags)
            if count := link.write(part):
                return count
        return 0

    def sendall(self, data: Any, flags: int = 0, /) -> None:  # noqa: ANN401
        with memoryview(data) as whole, whole.cast("B") as view:
            sent = 0
            while sent < len(view):
                sent += Socket.send(self, view[sent:], flags)

    def sendto(self, data: object, *_: object) -> int:
        return Socket.send(self, data)

    def shutdown(self, how: int, /) -> None:
        link = self._host_link()
        if how != _socket.SHUT_RD:
            link.end_writing()
        if how != _socket.SHUT_WR:
            link.is_at_end = True

    def _host_link(self) -> links.Link:
        link = _state_of(self._host_descriptor).link
        if link is None:
            raise failures.of_code(errno.ENOTCONN)
        return link

    def _host_wait(self, check: scheduler.Check, code: int = errno.EAGAIN, flags: int = 0) -> None:
        if check(Wakers()):
            return
        if self._host_timeout == 0 or flags & _socket.MSG_DONTWAIT:
            raise failures.of_code(code)
        if not scheduler.wait(check, scheduler.deadline_after(self._host_timeout), scheduler.Reason.IO):
            raise TimeoutError("timed out")


# Each of these is told of every attempt to connect.
observers: list[Callable[[], None]] = []


def _socketpair(family: int = _AF_UNIX, type: int = _socket.SOCK_STREAM, proto: int = 0) -> tuple[Socket, Socket]:
    left, right, ends = Socket(family, type, proto), Socket(family, type, proto), (links.Link(), links.Link())
    left._host_state.link, right._host_state.link = ends
    ends[0].other_end, ends[1].other_end = ends[1], ends[0]
    return left, right


def install() -> None:
    patch(_socket, socket=Socket, SocketType=Socket, socketpair=_socketpair, close=_close, dup=_dup)
    patch(_socket, AF_UNIX=_AF_UNIX, SO_LINGER=_SO_LINGER)
