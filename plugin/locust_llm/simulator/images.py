"""An image's tokens. Its encoder's time is not modelled."""

import base64
import io
import math
import zlib

_PATCH_PIXELS = 56  # which makes 896x896 cost 256 tokens, as in Gemma 3
_LINKED_SIZE = (896, 896)  # a URL is never fetched


def image_tokens(url: str) -> list[str]:
    """Return one for each patch, alike only for the same image. Raise ValueError if it is none."""
    from PIL import Image  # slow to import

    size = _LINKED_SIZE
    if url.startswith("data:"):
        try:
            size = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size
        except (OSError, Image.DecompressionBombError):
            raise ValueError("An image cannot be read.") from None
    patches = math.prod(math.ceil(side / _PATCH_PIXELS) for side in size)
    return [f"<image {zlib.crc32(url.encode())}>"] * patches
