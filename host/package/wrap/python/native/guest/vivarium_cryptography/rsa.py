"""RSA signatures as PKCS #1 v1.5 (RFC 8017 §8.2), which is how service accounts sign their tokens."""

import base64
import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from typing import Any

from .absent import Partial, refuse
from .digests import Algorithm, hashlib_name

_INTEGER, _BIT_STRING, _OCTET_STRING, _NULL, _IDENTIFIER, _SEQUENCE = 0x02, 0x03, 0x04, 0x05, 0x06, 0x30
_RSA = (_IDENTIFIER, bytes.fromhex("2a864886f70d010101"))
# RFC 8017 appendix B.1.
_HASHES = {
    "sha1": bytes.fromhex("2b0e03021a"),
    **{f"sha{bits}": bytes.fromhex(f"60864801650304020{n}") for n, bits in enumerate((256, 384, 512, 224), start=1)},
}
_PEM = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_MALFORMED = "Could not deserialize key data."

_Element = tuple[int, bytes]


def _elements(content: bytes) -> list[_Element]:
    """Splits DER into the tag and the content of each element."""
    found, at = [], 0
    while at + 2 <= len(content):
        tag, length, at = content[at], content[at + 1], at + 2
        if length & 0x80:
            length, at = int.from_bytes(content[at : at + length - 0x80]), at + length - 0x80
        found.append((tag, content[at : at + length]))
        at += length
    if at != len(content):
        raise ValueError(_MALFORMED)
    return found


def _sequence(content: bytes) -> list[_Element]:
    found = _elements(content)
    if [tag for tag, _ in found] != [_SEQUENCE]:
        raise ValueError(_MALFORMED)
    return _elements(found[0][1])


def _integers(elements: list[_Element], count: int) -> list[int]:
    if [tag for tag, _ in elements] != [_INTEGER] * count:
        raise ValueError(_MALFORMED)
    return [int.from_bytes(content) for _, content in elements]


def _require_rsa(algorithm: bytes) -> None:
    if _elements(algorithm)[:1] != [_RSA]:
        refuse("A key that is not RSA")


def _short(tag: int, content: bytes) -> bytes:
    return bytes([tag, len(content)]) + content


def _encoded(data: bytes, padding: Any, algorithm: Algorithm, size: int) -> bytes:  # noqa: ANN401
    """RFC 8017 §9.2."""
    if padding.name != "EMSA-PKCS1-v1_5":
        refuse(f"RSA with the padding {padding.name}")
    name = getattr(algorithm, "name", type(algorithm).__name__)
    if name not in _HASHES:
        refuse(f"RSA with {name}")
    digest = hashlib.new(hashlib_name(algorithm), data).digest()
    named = _short(_SEQUENCE, _short(_IDENTIFIER, _HASHES[name]) + _short(_NULL, b""))
    info = _short(_SEQUENCE, named + _short(_OCTET_STRING, digest))
    if size < len(info) + 11:
        raise ValueError("Digest too large for key size. Use a larger key or different digest.")
    return b"\0\1" + b"\xff" * (size - len(info) - 3) + b"\0" + info


@dataclass(frozen=True)
class Numbers:
    e: int
    n: int

    def public_key(self, backend: object = None) -> "PublicKey":
        if not (3 <= self.e < self.n and self.e % 2):
            raise ValueError("e must be odd, at least 3 and less than n.")
        return PublicKey(self)


@dataclass(frozen=True)
class PublicKey(Partial):
    _numbers: Numbers

    @property
    def key_size(self) -> int:
        return self._numbers.n.bit_length()

    def public_numbers(self) -> Numbers:
        return self._numbers

    def verify(self, signature: bytes, data: bytes, padding: object, algorithm: Algorithm) -> None:
        from cryptography.exceptions import InvalidSignature

        size, value = (self.key_size + 7) // 8, int.from_bytes(signature)
        expected = _encoded(data, padding, algorithm, size)
        if len(signature) != size or value >= self._numbers.n:
            raise InvalidSignature
        if not hmac.compare_digest(pow(value, self._numbers.e, self._numbers.n).to_bytes(size), expected):
            raise InvalidSignature


class PrivateKey(Partial):
    def __init__(self, elements: list[_Element]) -> None:
        _, n, e, _, self._p, self._q, self._dp, self._dq, self._inverse = _integers(elements, 9)
        if self._p * self._q != n:
            raise ValueError("Invalid private key")
        self._public = Numbers(e, n).public_key()
        self.key_size = self._public.key_size

    def public_key(self) -> PublicKey:
        return self._public

    def sign(self, data: bytes, padding: object, algorithm: Algorithm) -> bytes:
        size, numbers = (self.key_size + 7) // 8, self._public.public_numbers()
        message, e, n = int.from_bytes(_encoded(data, padding, algorithm, size)), numbers.e, numbers.n
        # Python's arithmetic takes a time that depends on its operands, so it works on a random multiple.
        blind = secrets.randbelow(n - 2) + 2
        blinded = message * pow(blind, e, n) % n
        first, second = pow(blinded, self._dp, self._p), pow(blinded, self._dq, self._q)
        signature = (second + (first - second) * self._inverse % self._p * self._q) * pow(blind, -1, n) % n
        # A signature that is wrong for only one of the primes would give the other away.
        if pow(signature, e, n) != message:
            raise ValueError("Invalid private key")
        return signature.to_bytes(size)


def _from_pem(data: bytes, kind: bytes) -> bytes:
    for label, body in _PEM.findall(bytes(memoryview(data))):
        if label.endswith(kind):
            if b"ENCRYPTED" in label or b"Proc-Type:" in body:
                refuse("A key that is encrypted with a password")
            if label.removeprefix(b"RSA ") != kind:
                refuse(f"A key in the form {label.decode()}")
            return base64.b64decode(body)
    raise ValueError(_MALFORMED)


def load_der_private_key(
    data: bytes, password: bytes | None, backend: object = None, *, unsafe_skip_rsa_key_validation: bool = False
) -> PrivateKey:
    elements = _sequence(bytes(memoryview(data)))
    tags = [tag for tag, _ in elements]
    if tags == [_SEQUENCE, _OCTET_STRING]:
        refuse("A key that is encrypted with a password")
    if password:
        raise TypeError("Password was given but private key is not encrypted.")
    # RFC 5208 §5 wraps the key with the name of its algorithm.
    if tags[:3] == [_INTEGER, _SEQUENCE, _OCTET_STRING]:
        _require_rsa(elements[1][1])
        elements = _sequence(elements[2][1])
    return PrivateKey(elements)


def load_pem_private_key(
    data: bytes, password: bytes | None, backend: object = None, *, unsafe_skip_rsa_key_validation: bool = False
) -> PrivateKey:
    return load_der_private_key(_from_pem(data, b"PRIVATE KEY"), password)


def load_der_public_key(data: bytes, backend: object = None) -> PublicKey:
    elements = _sequence(bytes(memoryview(data)))
    # RFC 5280 §4.1 does the same, in a string of bits whose first byte counts those that are unused.
    if [tag for tag, _ in elements] == [_SEQUENCE, _BIT_STRING]:
        _require_rsa(elements[0][1])
        elements = _sequence(elements[1][1][1:])
    n, e = _integers(elements, 2)
    return Numbers(e, n).public_key()


def load_pem_public_key(data: bytes, backend: object = None) -> PublicKey:
    return load_der_public_key(_from_pem(data, b"PUBLIC KEY"))


LOADERS = (load_der_private_key, load_pem_private_key, load_der_public_key, load_pem_public_key)
