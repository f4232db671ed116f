"""A server on `mcp` 1 that uses the native packages that need a C compiler."""

import io

import documents
import numpy as np
import numpy.random
from mcp.server.fastmcp import FastMCP
from PIL import Image, ImageDraw

server = FastMCP("pictures")


@server.tool()
def compute() -> dict[str, object]:
    solved = np.linalg.solve([[3, 1], [1, 2]], [9, 8]).round(9)
    seeded = np.random.default_rng(1).integers(100)
    return {"results": [solved.tolist(), np.fft.fft([4, 2]).real.tolist(), np.unique([3, 1, 3]).tolist(), int(seeded)]}


@server.tool()
def draw() -> dict[str, object]:
    return {"results": np.random.rand(3).tolist()}


@server.tool()
def paint() -> dict[str, object]:
    image, saved = Image.new("RGB", (64, 64), "red"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((8, 8, 56, 56), "blue")
    image.resize((32, 32)).save(saved, "PNG")
    pixels = np.asarray(Image.open(saved))[[16, 0], [16, 0]].tolist()
    try:
        image.save(io.BytesIO(), "JPEG")
    except OSError as error:
        return {"results": [pixels, str(error)]}
    return {"results": [pixels]}


@server.tool()
def parse() -> dict[str, object]:
    return {"results": documents.use()}


def main() -> None:
    server.run()
