"""The byte streams under sockets. Nothing here waits.

The host traps if a handle is dropped before one that was made from it, so each link drops its own in their turn.
"""

import errno
import math
import os
from contextlib import ExitStack, suppress

from componentize_py_types import Err
from wit_world.imports import connections, instance_network, ip_name_lookup, network, streams, tcp, tcp_create_socket

from .. import scheduler
from ..scheduler import Wakers
from . import failures

CHUNK = 64 << 10
# These are the answers to `tls_question`.
TLS_BY_HOST, TLS_BY_GUEST = b"H", b"G"
# A program that waits this long to read before it has written speaks no HTTP, and the host is let say so.
_SECONDS_TO_SPEAK = 1.0

_question = b""


def tls_question() -> bytes:
    """What a TLS session writes first, to learn which kind of link it is on. Under asyncio it sees only the bytes."""
    global _question
    _question = _question or os.urandom(24)
    return _question


class Link:
    """One end of a pair of sockets, and the base of the links that lead out."""

    def __init__(self) -> None:
        self.received = bytearray()
        self.is_at_end = False
        self.failure: OSError | None = None
        self.other_end: Link | None = None

    def is_connected(self, wakers: Wakers) -> bool:
        """Whether connecting is over. If it failed, `failure` says why."""
        return True

    def is_readable(self, wakers: Wakers) -> bool:
        return bool(self.received) or self.is_at_end or self.failure is not None

    def is_writable(self, wakers: Wakers) -> bool:
        return not self.other_end or len(self.other_end.received) < CHUNK

    def fetch(self) -> None:
        """Adds to `received` whatever has come."""

    def write(self, data: bytes) -> int:
        """Takes as much as there is room for. Call it when the link is writable."""
        if not self.other_end or self.other_end.is_at_end:
            raise failures.of_code(errno.EPIPE)
        self.other_end.received += data
        return len(data)

    def end_writing(self) -> None:
        if self.other_end:
            self.other_end.is_at_end = True

    def close(self) -> None:
        self.end_writing()
        self.is_at_end = True


class _HostLink(Link):
    def __init__(self) -> None:
        super().__init__()
        self._handles, self._output_handles = ExitStack(), ExitStack()
        self._input: streams.InputStream | None = None
        self._output: streams.OutputStream | None = None

    def _attach(self, source: streams.InputStream, sink: streams.OutputStream) -> None:
        self._input, self._output = self._handles.enter_context(source), self._output_handles.enter_context(sink)
        self._has_input = self._handles.enter_context(source.subscribe())
        self._has_room = self._output_handles.enter_context(sink.subscribe())

    def _release(self) -> None:
        self._input = self._output = None
        self._output_handles.close()
        self._handles.close()

    def _reason(self) -> connections.Failure | None:
        return connections.take_socket_failure()

    def _error(self, end: streams.StreamError) -> OSError | None:
        """Why a stream ended, unless it just did."""
        reason = self._reason()
        if isinstance(end, streams.StreamError_LastOperationFailed):
            with end.value as error:
                return failures.of_host(reason or connections.Failure(connections.Fault.RESET, error.to_debug_string()))
        return failures.of_host(reason) if reason else None

    def fetch(self) -> None:
        if self._input and not self.is_at_end:
            try:
                self.received += self._input.read(CHUNK)
            except Err as end:
                self.is_at_end, self.failure = True, self.failure or self._error(end.value)

    def is_readable(self, wakers: Wakers) -> bool:
        if not self.received and self.is_connected(wakers):
            self.fetch()
        if super().is_readable(wakers):
            return True
        if self._input:
            wakers.pollables.append(self._has_input)
        return False

    def is_writable(self, wakers: Wakers) -> bool:
        if not self.is_connected(wakers):
            return False
        try:
            if self._output and not self._output.check_write():
                wakers.pollables.append(self._has_room)
                return False
        except Err as end:
            self.failure = self.failure or self._error(end.value)
        return True

    def write(self, data: bytes) -> int:
        if self._output:
            try:
                data = data[: self._output.check_write()]
                self._output.write(data)
                return len(data)
            except Err as end:
                self.failure = self.failure or self._error(end.value)
        raise self.failure or failures.of_code(errno.EPIPE)

    def close(self) -> None:
        self._release()
        self.is_at_end = True


class WebLink(_HostLink):
    """HTTP in the clear, to the host. It opens at the first write, since only then is it known to be secure or not."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__()
        self._host, self._port, self._is_secure, self._has_written = host, port, False, False
        self._web: connections.Web | None = None
        self._silent_until = math.inf

    def _open(self) -> None:
        self._release()
        self._web, self.is_at_end, self.failure = None, False, None
        try:
            web, source, sink = connections.open_web(self._host, self._port, self._is_secure)
        except Err as refusal:
            self.failure = failures.of_host(refusal.value)
        else:
            self._web = self._handles.enter_context(web)
            self._attach(source, sink)

    def _reason(self) -> connections.Failure | None:
        return self._web.failure() if self._web else None

    def is_readable(self, wakers: Wakers) -> bool:
        if not (self._has_written or self._web or self.is_at_end or self.failure):
            self._silent_until = min(self._silent_until, scheduler.deadline_after(_SECONDS_TO_SPEAK))
            if wakers.has_come(self._silent_until):
                self._open()
        return super().is_readable(wakers)

    def write(self, data: bytes) -> int:
        if not self._has_written:
            if data == tls_question() and not self._is_secure:
                self._is_secure, self._silent_until = True, math.inf
                self.received += TLS_BY_HOST
                return len(data)
            self._has_written = True
            self._open()
        return super().write(data)

    def end_writing(self) -> None:
        self._has_written, self._output = True, None
        self._output_handles.close()
        self.is_at_end |= self._web is None


class TcpLink(_HostLink):
    """A real connection, to the first of a name's addresses that takes it."""

    def __init__(self, host: str, port: int, keeps_alive: bool) -> None:
        super().__init__()
        self._port, self._keeps_alive = port, keeps_alive
        self._socket: tcp.TcpSocket | None = None
        self._addresses: list[network.IpAddress] = []
        self._lookup: ip_name_lookup.ResolveAddressStream | None = None
        self._last_error = failures.of_code(errno.EHOSTUNREACH)
        try:
            with instance_network.instance_network() as net:
                self._lookup = self._handles.enter_context(ip_name_lookup.resolve_addresses(net, host))
            self._has_progress = self._handles.enter_context(self._lookup.subscribe())
        except Err as refusal:
            self.failure = self._explain(refusal.value)

    def _explain(self, code: network.ErrorCode) -> OSError:
        words = code.name.lower().replace("_", " ")
        return failures.of_host(self._reason() or connections.Failure(connections.Fault.UNREACHABLE, words))

    def _error(self, end: streams.StreamError) -> OSError | None:
        # The latest failure may be that of another socket, so an ordinary end does not ask for it.
        return None if isinstance(end, streams.StreamError_Closed) else super()._error(end)

    def is_connected(self, wakers: Wakers) -> bool:
        while not (self._input or self.failure or self.is_at_end):
            try:
                self._advance()
            except Err as failure:
                if failure.value is network.ErrorCode.WOULD_BLOCK:
                    wakers.pollables.append(self._has_progress)
                    return False
                self._last_error, self._lookup, self._socket = self._explain(failure.value), None, None
                self._release()
        return True

    def _advance(self) -> None:
        if self._lookup:
            while address := self._lookup.resolve_next_address():
                self._addresses.append(address)
            self._lookup = None
            self._release()
        elif self._socket:
            self._attach(*self._socket.finish_connect())
            if self._keeps_alive:
                with suppress(Err):
                    self._socket.set_keep_alive_enabled(True)
        elif self._addresses:
            self._dial(self._addresses.pop(0))
        else:
            self.failure = self._last_error

    def _dial(self, address: network.IpAddress) -> None:
        place: network.IpSocketAddress
        if isinstance(address, network.IpAddress_Ipv4):
            family = network.IpAddressFamily.IPV4
            place = network.IpSocketAddress_Ipv4(network.Ipv4SocketAddress(self._port, address.value))
        else:
            family = network.IpAddressFamily.IPV6
            place = network.IpSocketAddress_Ipv6(network.Ipv6SocketAddress(self._port, 0, address.value, 0))
        self._socket = self._handles.enter_context(tcp_create_socket.create_tcp_socket(family))
        self._has_progress = self._handles.enter_context(self._socket.subscribe())
        with instance_network.instance_network() as net:
            self._socket.start_connect(net, place)

    def write(self, data: bytes) -> int:
        if data == tls_question():
            self.received[:0] = TLS_BY_GUEST
            return len(data)
        return super().write(data)

    def end_writing(self) -> None:
        if self._socket and self._output:
            with suppress(Err):
                self._socket.shutdown(tcp.ShutdownType.SEND)
