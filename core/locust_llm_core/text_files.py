"""Text files as Windows, editors and spreadsheets save them."""

import json
import logging
import re
from pathlib import Path

from locust_llm_core.errors import InputError

_ONE_BYTE_ENCODINGS = ("windows-1252", "latin-1")


def read_text(path: Path, limit_bytes: int) -> str:
    """Return the file's text, whatever its encoding, with every line ending made a line feed."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit_bytes
            content = b"" if too_large else file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if too_large or len(content) > limit_bytes:
        raise InputError(f"{path} is over the limit of {limit_bytes / 1e6:g} MB. Use a part of it.")
    text = _decode(content)
    if text is None or "\0" in text:
        raise InputError(
            f"{path} is not text in one encoding. Unpack it if it is compressed, export it as CSV "
            "if it is a workbook, or else save it as UTF-8."
        )
    # Files that were joined keep their marks, and DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r\r?\n?", "\n", text).replace("\n\ufeff", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _decode(content: bytes) -> str | None:
    """Return the text in the first encoding that fits, or None for damaged UTF-8."""
    if content.isascii() and b"\0" not in content:  # spares most commands a slow import
        return content.decode()
    # Detectors that weigh the text, in place of trying encodings in order, misread short files.
    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # it calls an empty text a failure
    encodings = [json.detect_encoding(content), *_ONE_BYTE_ENCODINGS]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    one_byte = decoded.original_encoding in _ONE_BYTE_ENCODINGS
    if one_byte and not content.decode("utf-8", "ignore").isascii():
        return None
    return decoded.unicode_markup
