"""`_ssl`, the C part of `ssl`: its constants, and a context that describes a session to the host."""

import os
from collections.abc import Callable
from typing import Any, NoReturn, Self

from vivarium_runtime import blockers
from vivarium_runtime.net import tls
from vivarium_runtime.net.sockets import Socket
from wit_world.imports import connections

# urllib3 and others choose their safest paths by this name and number.
OPENSSL_VERSION = "OpenSSL 3.0.0 (only its interface; the host has the TLS)"
OPENSSL_VERSION_NUMBER = 0x30000000
OPENSSL_VERSION_INFO = _OPENSSL_API_VERSION = (3, 0, 0, 0, 0)
_DEFAULT_CIPHERS = "DEFAULT"

HAS_SNI = HAS_ECDH = HAS_ALPN = HAS_TLSv1_2 = HAS_TLSv1_3 = True
HAS_NPN = HAS_SSLv2 = HAS_SSLv3 = HAS_TLSv1 = HAS_TLSv1_1 = HAS_PSK = HAS_PHA = False
PROTOCOL_TLS, PROTOCOL_TLSv1, PROTOCOL_TLSv1_1, PROTOCOL_TLSv1_2 = 2, 3, 4, 5
PROTOCOL_TLS_CLIENT, PROTOCOL_TLS_SERVER = 16, 17
PROTO_MINIMUM_SUPPORTED, PROTO_MAXIMUM_SUPPORTED = -2, -1
PROTO_SSLv3, PROTO_TLSv1, PROTO_TLSv1_1, PROTO_TLSv1_2, PROTO_TLSv1_3 = range(0x300, 0x305)
CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED = range(3)
VERIFY_DEFAULT, VERIFY_CRL_CHECK_LEAF, VERIFY_CRL_CHECK_CHAIN, VERIFY_X509_STRICT = 0, 0x4, 0xC, 0x20
VERIFY_ALLOW_PROXY_CERTS, VERIFY_X509_TRUSTED_FIRST, VERIFY_X509_PARTIAL_CHAIN = 0x40, 0x8000, 0x80000
OP_ALL, OP_NO_SSLv2, OP_SINGLE_DH_USE, OP_SINGLE_ECDH_USE = 0x80000050, 0, 0, 0
OP_LEGACY_SERVER_CONNECT, OP_IGNORE_UNEXPECTED_EOF, OP_NO_TICKET, OP_NO_COMPRESSION = 0x4, 0x80, 0x4000, 0x20000
OP_ENABLE_MIDDLEBOX_COMPAT, OP_CIPHER_SERVER_PREFERENCE = 1 << 20, 1 << 22
OP_NO_SSLv3, OP_NO_TLSv1, OP_NO_TLSv1_2, OP_NO_TLSv1_1, OP_NO_TLSv1_3, OP_NO_RENEGOTIATION = (
    1 << bit for bit in range(25, 31)
)
SSL_ERROR_SSL, SSL_ERROR_WANT_READ, SSL_ERROR_WANT_WRITE = tls.ERROR_SSL, tls.ERROR_WANT_READ, tls.ERROR_WANT_WRITE
SSL_ERROR_SYSCALL, SSL_ERROR_ZERO_RETURN, SSL_ERROR_EOF = 5, 6, tls.ERROR_EOF
ALERT_DESCRIPTION_HANDSHAKE_FAILURE, ALERT_DESCRIPTION_INTERNAL_ERROR = 40, 80
HOSTFLAG_NEVER_CHECK_SUBJECT = 0x20
ENCODING_PEM, ENCODING_DER = tls.ENCODING_PEM, tls.ENCODING_DER

MemoryBIO, Certificate, SSLError, SSLEOFError = tls.MemoryBIO, tls.Certificate, tls.SSLError, tls.SSLEOFError
SSLWantReadError, SSLWantWriteError = tls.SSLWantReadError, tls.SSLWantWriteError
SSLCertVerificationError = tls.SSLCertVerificationError
RAND_bytes = os.urandom

_PURPOSES = [
    (129, "serverAuth", "TLS Web Server Authentication", "1.3.6.1.5.5.7.3.1"),
    (130, "clientAuth", "TLS Web Client Authentication", "1.3.6.1.5.5.7.3.2"),
]
_Path = str | bytes | os.PathLike[str]


class SSLZeroReturnError(tls.SSLError):
    """Libraries catch this. A session that its peer has closed reads as empty instead."""


class SSLSyscallError(tls.SSLError):
    """Libraries catch this. A socket's error is raised as it is instead."""


class SSLSession:
    """Libraries name this. No session is resumed."""


def txt2obj(text: str | int, name: bool = False) -> tuple[int, str, str, str]:
    for purpose in _PURPOSES:
        if text in purpose:
            return purpose
    raise ValueError(f"unknown object {text!r}")


nid2obj = txt2obj


def RAND_status() -> bool:
    return True


def RAND_add(data: object, entropy: float, /) -> None:
    """The host's randomness needs no seed."""


def get_default_verify_paths() -> tuple[str, str, str, str]:
    """The file is there to be found by libraries that look for one. It stands for the roots that the host trusts."""
    return "SSL_CERT_FILE", __file__, "SSL_CERT_DIR", "/etc/ssl/certs"


def failure(message: str, *, is_certificate: bool) -> tls.SSLError:
    """Makes the error for a failure that the host reports."""
    if not is_certificate:
        return tls.SSLError(SSL_ERROR_SSL, message)
    error = tls.SSLCertVerificationError(SSL_ERROR_SSL, f"[SSL: CERTIFICATE_VERIFY_FAILED] {message}")
    error.library, error.reason, error.verify_message = "SSL", "CERTIFICATE_VERIFY_FAILED", message
    return error


def _setting(name: str) -> Any:  # noqa: ANN401
    """`ssl.SSLContext` reaches these through `super`, so each has to be a descriptor."""
    return property(lambda self: self._settings[name], lambda self, value: self._settings.update({name: value}))


def _read(path: _Path) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read() + "\n"


class _SSLContext:
    protocol, options, verify_flags = map(_setting, ("protocol", "options", "verify_flags"))
    minimum_version, maximum_version = map(_setting, ("minimum_version", "maximum_version"))
    _msg_callback = _setting("_msg_callback")
    post_handshake_auth, sni_callback, num_tickets, security_level = False, None, 2, 2
    _host_flags = HOSTFLAG_NEVER_CHECK_SUBJECT

    _settings: dict[str, Any]
    # The files of trusted certificates are read only for real TCP, as most sessions are the host's affair.
    _root_files: tuple[_Path, ...] = ()
    _roots, _has_system_roots = "", False
    identity = ""
    protocols: tuple[str, ...] = ()

    def __new__(cls, protocol: int) -> Self:
        self, is_client = object.__new__(cls), protocol == PROTOCOL_TLS_CLIENT
        self._settings = {
            "protocol": protocol,
            "options": OP_ALL | OP_NO_COMPRESSION | OP_NO_SSLv3,
            "verify_flags": VERIFY_X509_TRUSTED_FIRST,
            "verify_mode": CERT_REQUIRED if is_client else CERT_NONE,
            "check_hostname": is_client,
            "minimum_version": PROTO_TLSv1_2,
            "maximum_version": PROTO_MAXIMUM_SUPPORTED,
            "_msg_callback": None,
        }
        return self

    def __init__(self, *_: object, **__: object) -> None:
        """Subclasses pass their arguments on, and `__new__` has used them."""

    @property
    def verify_mode(self) -> int:
        return int(self._settings["verify_mode"])

    @verify_mode.setter
    def verify_mode(self, mode: int) -> None:
        if mode == CERT_NONE and self._settings["check_hostname"]:
            raise ValueError("Cannot set verify_mode to CERT_NONE when check_hostname is enabled.")
        self._settings["verify_mode"] = mode

    @property
    def check_hostname(self) -> bool:
        return bool(self._settings["check_hostname"])

    @check_hostname.setter
    def check_hostname(self, is_checked: bool) -> None:
        if is_checked and self._settings["verify_mode"] == CERT_NONE:
            self._settings["verify_mode"] = CERT_REQUIRED
        self._settings["check_hostname"] = is_checked

    def set_default_verify_paths(self) -> None:
        if os.path.isfile(named := os.environ.get("SSL_CERT_FILE", "")):
            self._root_files += (named,)
        self._has_system_roots = True

    def load_verify_locations(
        self, cafile: _Path | None = None, capath: _Path | None = None, cadata: str | bytes | None = None
    ) -> None:
        if cafile is None and capath is None and cadata is None:
            raise TypeError("cafile, capath and cadata cannot be all omitted")
        if cafile == __file__:
            self._has_system_roots = True
        elif cafile:
            os.stat(cafile)
            self._root_files += (cafile,)
        if capath and os.path.isdir(capath):
            self._root_files += tuple(entry.path for entry in os.scandir(os.fsdecode(capath)) if entry.is_file())
        if cadata:
            self._roots += f"{cadata}\n" if isinstance(cadata, str) else tls.pem_of(bytes(cadata))

    def load_cert_chain(
        self, certfile: _Path, keyfile: _Path | None = None, password: Callable[[], object] | str | bytes | None = None
    ) -> None:
        identity = _read(certfile) + (_read(keyfile) if keyfile else "")
        if "ENCRYPTED" in identity:
            raise blockers.blocked("encrypted keys", f"give {os.fsdecode(keyfile or certfile)} without its password")
        self.identity = identity

    def _set_alpn_protocols(self, encoded: bytes, /) -> None:
        self.protocols = ()
        while encoded:
            self.protocols += (encoded[1 : encoded[0] + 1].decode(),)
            encoded = encoded[encoded[0] + 1 :]

    def _leave_to_host(self, *_: object) -> None:
        """The host offers only suites that are sound today."""

    set_ciphers = set_ecdh_curve = load_dh_params = _leave_to_host

    def _unlisted(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("the host keeps its ciphers and its certificates to itself")

    get_ciphers = get_ca_certs = cert_store_stats = _unlisted

    def options_for(self, name: str | None) -> connections.TlsOptions:
        if self._settings["verify_mode"] == CERT_NONE:
            verification = connections.Verification.NONE
        else:
            verification = connections.Verification.FULL if self.check_hostname else connections.Verification.CHAIN
        roots = self._roots + "".join(map(_read, self._root_files))
        # An address is sent as no name at all.
        name = name or "0.0.0.0"
        return connections.TlsOptions(
            name, verification, self._has_system_roots, roots, self.identity, [*self.protocols]
        )

    def _wrap_socket(
        self, sock: Socket, server_side: bool, server_hostname: str | None = None, **_: object
    ) -> tls.Session:
        return self._session(tls.SocketWire(sock), server_side, server_hostname)

    def _wrap_bio(
        self,
        incoming: tls.MemoryBIO,
        outgoing: tls.MemoryBIO,
        server_side: bool,
        server_hostname: str | None = None,
        **_: object,
    ) -> tls.Session:
        return self._session(tls.BufferWire(incoming, outgoing), server_side, server_hostname)

    def _session(self, wire: tls.Wire, is_server: bool, name: str | None) -> tls.Session:
        if is_server:
            raise blockers.blocked("listening ports", "the program tried to be the server of a TLS session")
        if self.check_hostname and not name:
            raise ValueError("check_hostname requires server_hostname")
        return tls.Session(self, wire, name)
