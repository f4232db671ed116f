"""A library that keeps what it finds in a variable as it is imported."""

import os

REGION = os.environ.get("PROBE_REGION")
