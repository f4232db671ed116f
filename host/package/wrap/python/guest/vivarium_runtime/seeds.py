"""Gives each instance its own random numbers, although all begin with the same memory."""

import random
import weakref
from collections.abc import Callable
from typing import Any

_seed = random.Random.seed
# Generators that were seeded from the system while the plugin was built. One with a chosen seed keeps it.
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()


def watch() -> None:
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:  # noqa: ANN401
        (_unseeded.add if a is None else _unseeded.discard)(self)
        _seed(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]


def renew_at_first_call(then: Callable[[], None]) -> None:
    """componentize-py calls whatever `random.seed` now is, once, ahead of an instance's first call."""
    random.Random.seed = _seed  # type: ignore[method-assign]
    seed_shared = random.seed

    def renew() -> None:
        random.seed = seed_shared
        seed_shared()
        for generator in list(_unseeded):
            generator.seed()
        then()

    random.seed = renew  # type: ignore[assignment]
