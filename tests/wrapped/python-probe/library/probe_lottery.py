"""A library that draws from `random` as it is imported."""

import random

TICKET = random.getrandbits(48)
