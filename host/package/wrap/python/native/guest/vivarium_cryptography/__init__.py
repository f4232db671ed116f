"""Stands in for the native module of the package `cryptography`, which cannot be built for WASI without OpenSSL.

It has hashes, HMAC, HKDF, PBKDF2, AES-GCM, and RSA signatures as PKCS #1 v1.5. Everything else can be imported, as
libraries do whether or not they need it, and fails by name when it is used.
"""

import sys
from dataclasses import dataclass
from enum import Enum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from . import aes, digests, rsa
from .absent import absent

_RUST = "cryptography.hazmat.bindings._rust"
_BINDING = "cryptography.hazmat.bindings.openssl.binding"


@dataclass(frozen=True)
class ObjectIdentifier:
    dotted_string: str


def _enum(name: str, members: str) -> object:
    return Enum(name, members)


def _rust() -> dict[str, object]:
    flags = ("IS_LIBRESSL", "IS_BORINGSSL", "IS_AWSLC", *(f"OPENSSL_{v}_OR_GREATER" for v in (309, 320, 330, 350)))
    return {
        "ObjectIdentifier": ObjectIdentifier,
        "_oid_names": dict,
        "Encoding": _enum("Encoding", "PEM DER OpenSSH Raw X962 SMIME"),
        "PrivateFormat": _enum("PrivateFormat", "PKCS8 TraditionalOpenSSL Raw OpenSSH PKCS12"),
        "PublicFormat": _enum(
            "PublicFormat", "SubjectPublicKeyInfo PKCS1 OpenSSH Raw CompressedPoint UncompressedPoint"
        ),
        "openssl": absent(
            "",
            aead=absent("", AESGCM=aes.AESGCM),
            hashes=absent("", Hash=digests.Hash, hash_supported=digests.is_supported),
            hmac=absent("", HMAC=digests.HMAC),
            kdf=absent("", HKDF=digests.HKDF, HKDFExpand=digests.HKDFExpand, PBKDF2HMAC=digests.PBKDF2HMAC),
            keys=absent("", **{load.__name__: load for load in rsa.LOADERS}),
            rsa=absent("rsa", RSAPrivateKey=rsa.PrivateKey, RSAPublicKey=rsa.PublicKey, RSAPublicNumbers=rsa.Numbers),
            is_fips_enabled=lambda: False,
            **{f"CRYPTOGRAPHY_{flag}": False for flag in flags},
        ),
    }


def _binding() -> dict[str, Any]:
    """The real module asks OpenSSL for its version as it is imported."""
    openssl = SimpleNamespace(ffi=absent("OpenSSL.ffi"), lib=absent("OpenSSL"))
    return {"Binding": lambda: openssl}


class _Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in (_RUST, _BINDING) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        rest = absent("")
        vars(module).update(_rust() if module.__name__ == _RUST else _binding())
        vars(module)["__getattr__"] = lambda name: getattr(rest, name)


def install() -> None:
    sys.meta_path.insert(0, _Importer())
