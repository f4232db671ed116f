"""Hashes and what is made of them, over Python's own `hashlib` and `hmac`."""

import copy
import hashlib
import hmac
from typing import Any, Protocol, Self

from .absent import Partial, refuse

_NAMES = {"md5", "sha1", "blake2b", "blake2s"} | {
    f"{family}{bits}" for family in ("sha", "sha3-") for bits in (224, 256, 384, 512)
}


class Algorithm(Protocol):
    name: str
    digest_size: int


def is_supported(algorithm: Algorithm) -> bool:
    return algorithm.name in _NAMES


def hashlib_name(algorithm: Algorithm) -> str:
    if not is_supported(algorithm):
        refuse(f"The hash {algorithm.name}")
    return algorithm.name.replace("-", "_")


def _finalized() -> Exception:
    from cryptography.exceptions import AlreadyFinalized

    return AlreadyFinalized("Context was already finalized.")


class _Context:
    def __init__(self, algorithm: Algorithm, state: Any) -> None:  # noqa: ANN401
        self.algorithm, self._state = algorithm, state

    def _open(self) -> Any:  # noqa: ANN401
        if self._state is None:
            raise _finalized()
        return self._state

    def update(self, data: bytes) -> None:
        self._open().update(data)

    def finalize(self) -> bytes:
        digest: bytes = self._open().digest()
        self._state = None
        return digest

    def copy(self) -> Self:
        other = copy.copy(self)
        other._state = self._open().copy()
        return other


class Hash(_Context):
    def __init__(self, algorithm: Algorithm, backend: object = None) -> None:
        super().__init__(algorithm, hashlib.new(hashlib_name(algorithm)))

    @staticmethod
    def hash(algorithm: Algorithm, data: bytes) -> bytes:
        return hashlib.new(hashlib_name(algorithm), data).digest()


class HMAC(_Context):
    def __init__(self, key: bytes, algorithm: Algorithm, backend: object = None) -> None:
        super().__init__(algorithm, hmac.new(bytes(memoryview(key)), digestmod=hashlib_name(algorithm)))

    def verify(self, signature: bytes) -> None:
        from cryptography.exceptions import InvalidSignature

        if not hmac.compare_digest(self.finalize(), signature):
            raise InvalidSignature("Signature did not match digest.")


class _Derivation(Partial):
    """Makes a key from numbered blocks, each as long as a digest."""

    def __init__(self, algorithm: Algorithm, length: int) -> None:
        self._hash, self._length, self._is_used = hashlib_name(algorithm), length, False
        self._blocks = range(1, -(-length // algorithm.digest_size) + 1)

    def _derive(self, material: bytes) -> bytes:
        raise NotImplementedError

    def derive(self, key_material: bytes) -> bytes:
        if self._is_used:
            raise _finalized()
        self._is_used = True
        return self._derive(bytes(memoryview(key_material)))[: self._length]

    def verify(self, key_material: bytes, expected_key: bytes) -> None:
        from cryptography.exceptions import InvalidKey

        if not hmac.compare_digest(self.derive(key_material), expected_key):
            raise InvalidKey("Keys do not match.")


class HKDFExpand(_Derivation):
    """RFC 5869 §2.3."""

    def __init__(self, algorithm: Algorithm, length: int, info: bytes | None, backend: object = None) -> None:
        super().__init__(algorithm, length)
        if len(self._blocks) > 255:
            raise ValueError(f"Cannot derive keys larger than {255 * algorithm.digest_size} octets.")
        self._info = info or b""

    def _derive(self, material: bytes) -> bytes:
        key = block = b""
        for number in self._blocks:
            block = hmac.digest(material, block + self._info + bytes([number]), self._hash)
            key += block
        return key


class HKDF(HKDFExpand):
    """RFC 5869. HMAC pads its key with zeros, so an empty salt is the default one."""

    def __init__(
        self, algorithm: Algorithm, length: int, salt: bytes | None, info: bytes | None, backend: object = None
    ) -> None:
        super().__init__(algorithm, length, info)
        self._salt = salt or b""

    @staticmethod
    def extract(algorithm: Algorithm, salt: bytes | None, key_material: bytes) -> bytes:
        return hmac.digest(salt or b"", key_material, hashlib_name(algorithm))

    def _derive(self, material: bytes) -> bytes:
        return super()._derive(hmac.digest(self._salt, material, self._hash))


class PBKDF2HMAC(_Derivation):
    """RFC 8018 §5.2. `hashlib` has this only where it has OpenSSL."""

    def __init__(self, algorithm: Algorithm, length: int, salt: bytes, iterations: int, backend: object = None) -> None:
        super().__init__(algorithm, length)
        if iterations < 1:
            raise ValueError("iterations must be greater than or equal to 1.")
        self._salt, self._iterations = salt, iterations

    def _derive(self, material: bytes) -> bytes:
        key = b""
        for number in self._blocks:
            link, block = self._salt + number.to_bytes(4), 0
            for _ in range(self._iterations):
                link = hmac.digest(material, link, self._hash)
                block ^= int.from_bytes(link)
            key += block.to_bytes(len(link))
        return key
