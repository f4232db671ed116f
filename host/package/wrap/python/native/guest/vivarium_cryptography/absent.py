"""What takes the place of each part of `cryptography` that the sandbox does not have."""

from typing import NoReturn


def refuse(what: str) -> NoReturn:
    from cryptography.exceptions import UnsupportedAlgorithm

    raise UnsupportedAlgorithm(f"{what} is a part of the package cryptography that cannot run in the sandbox")


class _Absent(type):
    """Makes classes, since the package registers many of these with its abstract classes as it is imported."""

    def __getattr__(cls, name: str) -> type:
        # Python asks for special names to learn what kind of thing a class is.
        if name.startswith(("__", "_abc_")):
            raise AttributeError(name)
        member = absent(f"{cls.__name__}.{name}".lstrip("."))
        setattr(cls, name, member)
        return member

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        refuse(cls.__name__)


def absent(name: str, /, **present: object) -> type:
    """Returns a thing that has every member. Calling it, or any member that is not `present`, fails by name."""
    return _Absent(name, (), present)


class Partial:
    """A class of which only some methods are here."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return absent(f"{type(self).__name__}.{name}")
