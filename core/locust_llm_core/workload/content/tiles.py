"""Unique JPEG images of any size, at the cost of joining texts.

With a restart marker after each square of 16 pixels, a JPEG's squares decode in any order. So one
picture is encoded before the load, and each request's image is a new arrangement of its squares.
"""

import base64
import functools
import io
import math
import os
import random
import re
import struct

import msgspec

_TILE_PIXELS = 16
_MARKERS = 8  # restart markers count from 0 to 7, again and again
_PICTURE_PIXELS, _GRAIN_PIXELS = 1024, 8  # gives about as many bytes a pixel as a photograph
_QUALITY = 85
_START, _COMMENT, _FRAME, _END = b"\xff\xd8", b"\xff\xfe", b"\xff\xc0", b"\xff\xd9"
_RANDOM_TILES = 8


class Tiles(msgspec.Struct):
    head: bytes  # all that comes before the second tile
    ring: list[str]  # in base64, each after its marker

    def unique_url(self, width: int, height: int) -> str:
        """Return the data URL of an image whose pixels no earlier one had."""
        ring, head = self.ring, bytearray(self.head)
        struct.pack_into(">HH", head, head.index(_FRAME) + 5, height, width)
        *picks, start = (
            number % (len(ring) // _MARKERS) * _MARKERS
            for number in memoryview(os.urandom(2 * _RANDOM_TILES + 2)).cast("H")
        )
        left = math.ceil(width / _TILE_PIXELS) * math.ceil(height / _TILE_PIXELS) - 1
        left -= _RANDOM_TILES
        return "".join(
            [
                "data:image/jpeg;base64,",
                _base64(head),
                *(ring[pick + marker] for marker, pick in enumerate(picks)),
                *(ring * (2 + left // len(ring)))[start : start + left],
                _base64(_END),
            ]
        )


@functools.cache
def make_tiles() -> Tiles:
    from PIL import Image  # slow to import

    grains = _PICTURE_PIXELS // _GRAIN_PIXELS
    noise = Image.frombytes("RGB", (grains, grains), random.Random(0).randbytes(3 * grains**2))
    file = io.BytesIO()
    picture = noise.resize((_PICTURE_PIXELS, _PICTURE_PIXELS), Image.Resampling.BICUBIC)
    picture.save(file, "JPEG", quality=_QUALITY, subsampling="4:2:0", restart_marker_blocks=1)
    head, *tiles = re.split(rb"\xff[\xd0-\xd7]", file.getvalue()[len(_START) : -len(_END)])
    # Pieces of base64 can be joined only if each stands for a multiple of three bytes.
    tiles = [tile for tile in tiles if (2 + len(tile)) % 3 == 0]
    padding = 3 - len(head) % 3
    comment = _COMMENT + struct.pack(">H", 2 + padding) + b" " * padding
    ring = [
        _base64(bytes([0xFF, 0xD0 + index % _MARKERS]) + tile)
        for index, tile in enumerate(tiles[: len(tiles) // _MARKERS * _MARKERS])
    ]
    after_jfif = 2 + int.from_bytes(head[2:4])
    return Tiles(_START + head[:after_jfif] + comment + head[after_jfif:], ring)


def _base64(content: bytes | bytearray) -> str:
    return base64.b64encode(content).decode()
