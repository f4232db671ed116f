"""A library that draws a random name as it is imported."""

import uuid

NAME = str(uuid.uuid4())
