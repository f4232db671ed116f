"""Uses packages that have native code, in ways that give the same results wherever they run."""

import datetime
import decimal

import jwt
import pydantic
import rpds
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC


def _pydantic(_: str) -> list[object]:
    class Tide(pydantic.BaseModel):
        port: str = pydantic.Field(pattern=r"^\p{Lu}")
        at: datetime.datetime
        height: decimal.Decimal
        source: pydantic.HttpUrl
        count: int

    text = '{"port": "Århus", "at": 1e9, "height": "2.50", "source": "https://münchen.example", "count": 1099511627776}'
    results: list[object] = [Tide.model_validate_json(text).model_dump_json()]
    try:
        Tide.model_validate({"port": "oslo", "at": "soon"})
    except pydantic.ValidationError as error:
        results += [problem["msg"] for problem in error.errors()]
    return results


def _rpds(_: str) -> list[object]:
    first = rpds.HashTrieMap({number: str(number) for number in range(100)})
    second = first.insert(100, "new").remove(0)
    return [len(first), sorted(second.items())[::33], list(rpds.List([1, 2]).push_front(0))]


def _cryptography(key: str) -> list[object]:
    derived = HKDF(hashes.SHA256(), 32, b"salt", b"info").derive(b"material")
    sealed = AESGCM(derived).encrypt(bytes(12), b"the tide is high " * 9, b"header")
    token = jwt.encode({"sub": "ada"}, key, "RS256")
    public = serialization.load_pem_private_key(key.encode(), None).public_key()
    return [
        sealed.hex(),
        AESGCM(derived).decrypt(bytes(12), sealed, b"header").decode(),
        PBKDF2HMAC(hashes.SHA512(), 80, b"salt", 10).derive(b"password").hex(),
        token,
        jwt.decode(token, public, ["RS256"]),
    ]


def use(package: str, key: str) -> list[object]:
    """`key` is an RSA key in PEM."""
    return {"pydantic": _pydantic, "rpds": _rpds, "cryptography": _cryptography}[package](key)
