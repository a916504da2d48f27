"""Heat maps as PNG."""

import base64
import struct
import zlib

import numpy as np
from numpy.typing import ArrayLike

HEAT = ("#fbf8ef", "#cfe3d4", "#6db7b8", "#2f6fa8", "#1d2260")
"""From a cosine of 0 or less to one of 1."""


def heat_map(cosines: ArrayLike) -> str:
    """A data URL of an image with a pixel for each cell."""
    levels = np.round(np.clip(np.nan_to_num(cosines), 0, 1) * 255).astype(np.uint8)
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in HEAT])
    palette = [np.interp(range(256), np.linspace(0, 255, len(HEAT)), channel) for channel in stops.T]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 8, 3, 0, 0, 0),
        b"PLTE" + np.column_stack(palette).astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),  # Each row starts with its filter: none.
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
