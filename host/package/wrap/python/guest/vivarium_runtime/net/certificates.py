"""Reads from a certificate what `SSLSocket.getpeercert` gives (RFC 5280 §4.1). The host has done the checking."""

import _socket
import time
from collections.abc import Iterator

_ATTRIBUTES = {
    b"\x55\x04\x03": "commonName",
    b"\x55\x04\x06": "countryName",
    b"\x55\x04\x07": "localityName",
    b"\x55\x04\x08": "stateOrProvinceName",
    b"\x55\x04\x0a": "organizationName",
    b"\x55\x04\x0b": "organizationalUnitName",
}
_ALTERNATIVE_NAMES = b"\x55\x1d\x11"
_VERSION, _EXTENSIONS, _DNS_NAME, _IP_ADDRESS, _UTC_TIME = 0xA0, 0xA3, 0x82, 0x87, 0x17


def describe(certificate: bytes) -> dict[str, object]:
    fields = list(_items(_values(_values(certificate)[0])[0]))
    version = int.from_bytes(_values(fields.pop(0)[1])[0], "big") + 1 if fields[0][0] == _VERSION else 1
    serial, _, issuer, validity, subject = (value for _, value in fields[:5])
    start, end = (_moment(*item) for item in _items(validity))
    described: dict[str, object] = {"version": version, "serialNumber": serial.lstrip(b"\0").hex().upper()}
    described |= {"subject": _name(subject), "issuer": _name(issuer), "notBefore": start, "notAfter": end}
    for tag, value in fields[5:]:
        for parts in map(_values, _values(_values(value)[0]) if tag == _EXTENSIONS else ()):
            if parts[0] == _ALTERNATIVE_NAMES:
                described["subjectAltName"] = tuple(_alternative_names(_values(parts[-1])[0]))
    return described


def _items(der: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(der):
        tag, length, at = der[at], der[at + 1], at + 2
        if length > 0x80:
            length, at = int.from_bytes(der[at : at + length - 0x80], "big"), at + length - 0x80
        yield tag, der[at : at + length]
        at += length


def _values(der: bytes) -> list[bytes]:
    return [value for _, value in _items(der)]


def _name(der: bytes) -> tuple[tuple[tuple[str, str], ...], ...]:
    pairs = (_values(pair) for group in _values(der) for pair in _values(group))
    return tuple(((_ATTRIBUTES[kind], text.decode(errors="replace")),) for kind, text in pairs if kind in _ATTRIBUTES)


def _moment(tag: int, text: bytes) -> str:
    century = "" if tag != _UTC_TIME else "19" if text >= b"50" else "20"
    parts = time.strptime(century + text.decode(), "%Y%m%d%H%M%SZ")
    return time.strftime(f"%b {parts.tm_mday:2} %H:%M:%S %Y GMT", parts)


def _alternative_names(der: bytes) -> Iterator[tuple[str, str]]:
    for tag, value in _items(der):
        if tag == _DNS_NAME:
            yield "DNS", value.decode(errors="replace")
        elif tag == _IP_ADDRESS:
            yield "IP Address", _socket.inet_ntop(_socket.AF_INET if len(value) == 4 else _socket.AF_INET6, value)
