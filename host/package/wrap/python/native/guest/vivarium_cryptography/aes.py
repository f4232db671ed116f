"""AES (FIPS 197) in Galois/Counter Mode (NIST SP 800-38D). It does not take constant time."""

import hmac
import os

from .absent import Partial

_BLOCK = 16
_KEY_BITS = (128, 192, 256)


def _double(byte: int) -> int:
    return (byte << 1) ^ (0x11B if byte & 0x80 else 0)


def _substitution() -> bytes:
    """FIPS 197 §5.1.1: each byte's inverse, transformed. The powers of 3 are all the bytes that have an inverse."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _double(powers[-1]))
    box = bytearray([0x63] * 256)
    for exponent, byte in enumerate(powers):
        inverse = powers[-exponent]
        spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
        box[byte] ^= (spread ^ spread >> 8) & 0xFF
    return bytes(box)


_SUBSTITUTE = _substitution()
_DOUBLE = bytes(map(_double, range(256)))
# Where each byte of a block comes from when its rows are shifted, and when its columns are turned by one.
_SHIFTED = [(place + 4 * (place % 4)) % _BLOCK for place in range(_BLOCK)]
_TURNED = [place - place % 4 + (place + 1) % 4 for place in range(_BLOCK)]


def _xor(*parts: bytes) -> bytes:
    total = 0
    for part in parts:
        total ^= int.from_bytes(part)
    return total.to_bytes(len(parts[0]))


def _moved(blocks: bytes, sources: list[int]) -> bytes:
    moved = bytearray(len(blocks))
    for place, source in enumerate(sources):
        moved[place::_BLOCK] = blocks[source::_BLOCK]
    return bytes(moved)


def _round_keys(key: bytes) -> list[bytes]:
    """FIPS 197 §5.2."""
    words, constant = [key[at : at + 4] for at in range(0, len(key), 4)], 1
    count = len(words)
    for index in range(count, 4 * (count + 7)):
        word = words[-1]
        if index % count == 0:
            word = _xor((word[1:] + word[:1]).translate(_SUBSTITUTE), bytes([constant, 0, 0, 0]))
            constant = _double(constant)
        elif count > 6 and index % count == 4:
            word = word.translate(_SUBSTITUTE)
        words.append(_xor(words[-count], word))
    return [b"".join(words[at : at + 4]) for at in range(0, len(words), 4)]


def _encrypt(keys: list[bytes], blocks: bytes) -> bytes:
    """FIPS 197 §5.1, on all blocks at once, so that Python's own loops do the work."""
    count = len(blocks) // _BLOCK
    state = _xor(blocks, keys[0] * count)
    for key in keys[1:-1]:
        state = _moved(state.translate(_SUBSTITUTE), _SHIFTED)
        second = _moved(state, _TURNED)
        third = _moved(second, _TURNED)
        state = _xor(_xor(state, second).translate(_DOUBLE), second, third, _moved(third, _TURNED), key * count)
    return _xor(_moved(state.translate(_SUBSTITUTE), _SHIFTED), keys[-1] * count)


class AESGCM(Partial):
    def __init__(self, key: bytes) -> None:
        key = bytes(memoryview(key))
        if 8 * len(key) not in _KEY_BITS:
            raise ValueError("AESGCM key must be 128, 192, or 256 bits.")
        self._keys = _round_keys(key)
        # SP 800-38D §6.3: the product of the hash key with each bit of a block, from the first.
        self._products = [int.from_bytes(_encrypt(self._keys, bytes(_BLOCK)))]
        while len(self._products) < 128:
            last = self._products[-1]
            self._products.append(last >> 1 ^ (last & 1) * (0xE1 << 120))

    @staticmethod
    def generate_key(bit_length: int) -> bytes:
        if bit_length not in _KEY_BITS:
            raise ValueError("bit_length must be 128, 192, or 256")
        return os.urandom(bit_length // 8)

    def encrypt(self, nonce: bytes, data: bytes, associated_data: bytes | None) -> bytes:
        data = bytes(memoryview(data))
        mask, stream = self._stream(nonce, len(data))
        sealed = _xor(data, stream)
        return sealed + _xor(self._hash(associated_data or b"", sealed), mask)

    def decrypt(self, nonce: bytes, data: bytes, associated_data: bytes | None) -> bytes:
        from cryptography.exceptions import InvalidTag

        data = bytes(memoryview(data))
        sealed, tag = data[:-_BLOCK], data[-_BLOCK:]
        mask, stream = self._stream(nonce, len(sealed))
        if not hmac.compare_digest(_xor(self._hash(associated_data or b"", sealed), mask), tag):
            raise InvalidTag
        return _xor(sealed, stream)

    def _stream(self, nonce: bytes, length: int) -> tuple[bytes, bytes]:
        """SP 800-38D §7.1: returns what hides the tag, and what hides the data."""
        nonce = bytes(memoryview(nonce))
        if not 8 <= len(nonce) <= 128:
            raise ValueError("Nonce must be between 8 and 128 bytes")
        first = nonce + b"\0\0\0\1" if len(nonce) == 12 else self._hash(b"", nonce)
        start, steps = int.from_bytes(first[12:]), range(length // _BLOCK + 2)
        stream = _encrypt(self._keys, b"".join(first[:12] + ((start + step) % 2**32).to_bytes(4) for step in steps))
        return stream[:_BLOCK], stream[_BLOCK : _BLOCK + length]

    def _hash(self, associated: bytes, sealed: bytes) -> bytes:
        """SP 800-38D §6.4, over both parts padded, and then their lengths in bits."""
        parts = (bytes(memoryview(associated)), sealed)
        blocks = b"".join(part + bytes(-len(part) % _BLOCK) for part in parts)
        blocks += b"".join((8 * len(part)).to_bytes(8) for part in parts)
        total = 0
        for at in range(0, len(blocks), _BLOCK):
            bits, total = f"{total ^ int.from_bytes(blocks[at : at + _BLOCK]):0128b}", 0
            for bit, product in zip(bits, self._products, strict=True):
                if bit == "1":
                    total ^= product
        return total.to_bytes(_BLOCK)
