"""One TLS session, over a socket or a pair of memory buffers: the object that `ssl` keeps as `_sslobj`."""

import binascii
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from componentize_py_types import Err
from wit_world.imports import connections

from .. import blockers
from . import certificates, failures, links, names
from .sockets import Socket

ERROR_SSL, ERROR_WANT_READ, ERROR_WANT_WRITE, ERROR_EOF = 1, 2, 3, 8
ENCODING_PEM, ENCODING_DER = 1, 2


class SSLError(OSError):
    __module__ = "ssl"
    library: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return self.strerror or str(self.args)


class SSLCertVerificationError(SSLError, ValueError):
    __module__ = "ssl"
    verify_code, verify_message = 1, ""


class SSLWantReadError(SSLError):
    __module__ = "ssl"


class SSLWantWriteError(SSLError):
    __module__ = "ssl"


class SSLEOFError(SSLError):
    __module__ = "ssl"


def pem_of(der: bytes) -> str:
    text = binascii.b2a_base64(der, newline=False).decode()
    lines = "\n".join(text[at : at + 64] for at in range(0, len(text), 64))
    return f"-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n"


class MemoryBIO:
    def __init__(self) -> None:
        self._data, self._is_ended = bytearray(), False

    pending = property(lambda self: len(self._data))
    eof = property(lambda self: self._is_ended and not self._data)

    def read(self, size: int = -1, /) -> bytes:
        data = bytes(self._data if size < 0 else self._data[:size])
        del self._data[: len(data)]
        return data

    def write(self, data: Any, /) -> int:  # noqa: ANN401
        before = len(self._data)
        self._data += data
        return len(self._data) - before

    def write_eof(self) -> None:
        self._is_ended = True


class Wire(Protocol):
    """What carries a session's bytes. Where it would have to wait and may not, it raises the error that says so."""

    def pull(self, size: int) -> bytes: ...
    def push(self, data: bytes) -> int: ...
    def unwrapped(self) -> object: ...


class BufferWire:
    def __init__(self, incoming: MemoryBIO, outgoing: MemoryBIO) -> None:
        self._incoming, self.push = incoming, outgoing.write

    def pull(self, size: int) -> bytes:
        if not (self._incoming.pending or self._incoming.eof):
            raise SSLWantReadError(ERROR_WANT_READ, "The operation did not complete (read)")
        return self._incoming.read(size)

    def unwrapped(self) -> None:
        return None


class SocketWire:
    def __init__(self, socket: Socket) -> None:
        # The socket holds the session, and must still close as soon as its last user drops it.
        self._socket = weakref.ref(socket)

    def pull(self, size: int) -> bytes:
        try:
            return Socket.recv(self.unwrapped(), size)
        except BlockingIOError:
            raise SSLWantReadError(ERROR_WANT_READ, "The operation did not complete (read)") from None

    def push(self, data: bytes) -> int:
        try:
            return Socket.send(self.unwrapped(), data)
        except BlockingIOError:
            raise SSLWantWriteError(ERROR_WANT_WRITE, "The operation did not complete (write)") from None

    def unwrapped(self) -> Socket:
        if socket := self._socket():
            return socket
        raise SSLError(ERROR_SSL, "Underlying socket connection gone")


class Certificate:
    def __init__(self, der: bytes) -> None:
        self._der = der

    def public_bytes(self, format: int = ENCODING_PEM) -> bytes | str:
        return self._der if format == ENCODING_DER else pem_of(self._der)

    def get_info(self) -> dict[str, object]:
        return certificates.describe(self._der)


class Session:
    """On a link where the host adds TLS, this passes bytes through."""

    server_side, session, session_reused = False, None, False

    def __init__(self, context: Any, wire: Wire, name: str | None) -> None:  # noqa: ANN401
        self.context, self.server_hostname, self._wire = context, name, wire
        self._tls: connections.Tls | None = None
        self._agreed: connections.TlsSession | None = None
        self._plaintext, self._unsent = bytearray(), links.tls_question()
        self._is_established = self._is_closed = False
        # The length of the plaintext that `_unsent` holds, which a caller that could not wait offers again.
        self._accepted = 0

    def do_handshake(self) -> None:
        self._flush()
        while not self._is_established:
            if self._tls:
                self._receive(self._tls)
            else:
                self._begin(self._wire.pull(1))
            self._flush()

    def _begin(self, answer: bytes) -> None:
        if answer == links.TLS_BY_HOST:
            if self.context.identity:
                raise blockers.blocked("client certificates for HTTPS", "they work only under a tcp:// rule")
            self._is_established = True
        elif answer == links.TLS_BY_GUEST:
            options = self.context.options_for(self.server_hostname and names.name_of(self.server_hostname))
            self._tls = _by_host(connections.start_tls, options)
            self._unsent += _by_host(self._tls.receive, b"").reply
        else:
            raise SSLError(ERROR_SSL, "TLS can begin in the middle of a connection only under a tcp:// rule")

    def _receive(self, tls: connections.Tls) -> None:
        ciphertext = self._wire.pull(links.CHUNK)
        if not ciphertext:
            error = SSLEOFError(ERROR_EOF, "[SSL: UNEXPECTED_EOF_WHILE_READING] EOF occurred in violation of protocol")
            error.reason = "UNEXPECTED_EOF_WHILE_READING"
            raise error
        progress = _by_host(tls.receive, ciphertext)
        self._plaintext += progress.plaintext
        self._unsent += progress.reply
        self._is_closed = progress.is_closed
        if progress.is_established and not self._is_established:
            self._is_established, self._agreed = True, tls.session()

    def _flush(self) -> None:
        while self._unsent:
            self._unsent = self._unsent[self._wire.push(self._unsent) :]

    def read(self, size: int, buffer: Any = None) -> bytes | int:  # noqa: ANN401
        if buffer is None:
            return self._read(size)
        with memoryview(buffer) as whole, whole.cast("B") as view:
            data = self._read(size if 0 < size < len(view) else len(view))
            view[: len(data)] = data
        return len(data)

    def _read(self, size: int) -> bytes:
        if not self._is_established:
            self.do_handshake()
        if not self._tls:
            return self._wire.pull(size)
        while size and not (self._plaintext or self._is_closed):
            self._receive(self._tls)
        data = bytes(self._plaintext[:size])
        del self._plaintext[:size]
        return data

    def write(self, data: Any) -> int:  # noqa: ANN401
        if not self._is_established:
            self.do_handshake()
        with memoryview(data) as whole, whole.cast("B") as view:
            # As with OpenSSL, buffers take all that they are given, and a socket may take a part.
            plaintext = bytes(view if isinstance(self._wire, BufferWire) else view[: links.CHUNK])
        if not self._tls:
            return self._wire.push(plaintext)
        if not self._accepted:
            parts = (plaintext[at : at + links.CHUNK] for at in range(0, len(plaintext), links.CHUNK))
            self._unsent += b"".join([_by_host(self._tls.send, part) for part in parts])
            self._accepted = len(plaintext)
        self._flush()
        count, self._accepted = self._accepted, 0
        return count

    def pending(self) -> int:
        return len(self._plaintext)

    def shutdown(self) -> object:
        if self._tls:
            self._unsent += self._tls.close()
            self._flush()
        return self._wire.unwrapped()

    def getpeercert(self, binary_form: bool = False) -> object:
        if not self._is_established:
            raise ValueError("handshake not done yet")
        if binary_form:
            return self._agreed.chain[0] if self._agreed else None
        if not self.context.verify_mode:
            return {}
        if self._agreed:
            return certificates.describe(self._agreed.chain[0])
        # The host sends no request unless the certificate is for this name. It shows no more of it.
        name = self.server_hostname or ""
        return {"subjectAltName": (("IP Address" if names.family_of(name) else "DNS", name),)}

    def get_unverified_chain(self) -> list[Certificate]:
        return [Certificate(der) for der in self._agreed.chain] if self._agreed else []

    get_verified_chain = get_unverified_chain

    def selected_alpn_protocol(self) -> str | None:
        if self._tls:
            return self._agreed.protocol if self._agreed else None
        return "http/1.1" if "http/1.1" in self.context.protocols else None

    def version(self) -> str | None:
        return self._agreed.version if self._agreed else None

    def cipher(self) -> tuple[str, str, int] | None:
        agreed = self._agreed
        return (agreed.cipher, agreed.version, 128 if "_128_" in agreed.cipher else 256) if agreed else None

    def _unknown(self, *_: object) -> None:
        return None

    shared_ciphers = compression = get_channel_binding = _unknown


_Result = TypeVar("_Result")


def _by_host(function: Callable[..., _Result], argument: object) -> _Result:
    try:
        return function(argument)
    except Err as failure:
        raise failures.of_host(failure.value) from None
