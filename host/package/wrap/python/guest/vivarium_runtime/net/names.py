"""Looking up names.

The host judges a connection by its name, and resolves that itself. So each name gets a made-up address here, which
`connect` turns back into the name.
"""

import _socket
import contextlib

from ..patching import patch

# 28.0.0.0/8 is not routed on the internet. It is not private either, which servers that fetch pages would refuse.
_FIRST = 28 << 24
_SERVICES = {"http": 80, "https": 443, "ws": 80, "wss": 443}

_addresses: dict[str, str] = {}
_names: dict[str, str] = {}


def family_of(host: str) -> int | None:
    """The family of an IP address, or `None` for a name."""
    for family in (_socket.AF_INET, _socket.AF_INET6):
        with contextlib.suppress(OSError):
            _socket.inet_pton(family, host)
            return family
    return None


def name_of(address: str) -> str:
    return _names.get(address.removeprefix("::ffff:"), address)


def text_of(host: str | bytes | None) -> str:
    if isinstance(host, str) and not host.isascii():
        host = host.encode("idna")
    return (host.decode("ascii") if isinstance(host, bytes) else host) or "127.0.0.1"


def address_of(host: str | bytes | None) -> str:
    name = text_of(host).lower()
    if family_of(name):
        return name
    if name not in _addresses:
        _addresses[name] = _socket.inet_ntoa((_FIRST + len(_addresses) + 1).to_bytes(4, "big"))
        _names[_addresses[name]] = name
    return _addresses[name]


def _getaddrinfo(
    host: str | bytes | None,
    port: str | bytes | int | None,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> list[tuple[int, int, int, str, tuple[object, ...]]]:
    service = port.decode() if isinstance(port, bytes) else str(int(port) if isinstance(port, int) else port or 0)
    if not (service.isdecimal() or service in _SERVICES):
        raise _socket.gaierror(_socket.EAI_SERVICE, "Servname not supported for ai_socktype")
    if flags & _socket.AI_NUMERICHOST and not family_of(text_of(host)):
        raise _socket.gaierror(_socket.EAI_NONAME, "Name or service not known")
    address, number = address_of(host), _SERVICES.get(service) or int(service)
    if family == _socket.AF_INET6 and address in _names:
        address = f"::ffff:{address}"
    found = family_of(address) or _socket.AF_INET
    if family not in (_socket.AF_UNSPEC, found):
        raise _socket.gaierror(_socket.EAI_ADDRFAMILY, "Address family for hostname not supported")
    protocol = proto or (_socket.IPPROTO_UDP if type == _socket.SOCK_DGRAM else _socket.IPPROTO_TCP)
    place = (address, number) if found == _socket.AF_INET else (address, number, 0, 0)
    return [(found, type or _socket.SOCK_STREAM, protocol, "", place)]


def _entry(host: str) -> tuple[str, list[str], list[str]]:
    return name_of(host), [], [address_of(host)]


def install() -> None:
    patch(
        _socket,
        getaddrinfo=_getaddrinfo,
        gethostbyname=address_of,
        gethostbyname_ex=_entry,
        gethostbyaddr=_entry,
        getnameinfo=lambda place, flags: (place[0], str(place[1])),
        gethostname=lambda: "sandbox",
    )
