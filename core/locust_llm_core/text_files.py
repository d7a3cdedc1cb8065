"""Text files as Windows, editors and spreadsheets save them, plain or gzipped."""

import contextlib
import gzip
import io
import json
import logging
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from locust_llm_core.errors import InputError

PIECE_CHARACTERS = 1_000_000

_ONE_BYTE_ENCODINGS = ("windows-1252", "latin-1")
_GZIP_MARK = b"\x1f\x8b"


class DecodedFile(NamedTuple):
    text: str
    assumed_encoding: str | None  # where the file is not Unicode, and so cannot prove it


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Open a file, unpacked if it is gzipped. A failure to read it raises InputError."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MARK) else file
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{path} is a gzip file that is cut short or damaged. Get it again."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def is_larger(path: Path, limit_bytes: int) -> bool:
    """Tell whether a file unpacks to more than the limit, without holding it in memory."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    with open_bytes(path) as file:
        file.seek(limit_bytes)
        return bool(file.read(1))


def read_text(path: Path, limit_bytes: int) -> str:
    """Return the file's text, whatever its encoding, with every line ending made a line feed."""
    return decode_file(path, limit_bytes).text


def decode_file(path: Path, limit_bytes: int) -> DecodedFile:
    too_large = is_larger(path, limit_bytes)
    with open_bytes(path) as file:
        content = b"" if too_large else file.read(limit_bytes + 1)
    if too_large or len(content) > limit_bytes:
        raise InputError(f"{path} is over the limit of {limit_bytes / 1e6:g} MB. Use a part of it.")
    text, assumed = _decode(content)
    damaged_utf8 = assumed and not content.decode("utf-8", "ignore").isascii()
    if damaged_utf8 or "\0" in text:
        raise _not_text(path)
    # Files that were joined keep their marks, and DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r\r?\n?", "\n", text).replace("\n\ufeff", "\n")
    return DecodedFile(text.lstrip("\ufeff").removesuffix("\x1a"), assumed)


def _decode(content: bytes) -> DecodedFile:
    """Return the text in the first encoding that fits."""
    if content.isascii() and b"\0" not in content:  # spares most commands a slow import
        return DecodedFile(content.decode(), None)
    # Detectors that weigh the text, in place of trying encodings in order, misread short files.
    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # it calls an empty text a failure
    encodings = [json.detect_encoding(content), *_ONE_BYTE_ENCODINGS]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    encoding = decoded.original_encoding
    return DecodedFile(
        decoded.unicode_markup or "", encoding if encoding in _ONE_BYTE_ENCODINGS else None
    )


def utf8_pieces(path: Path) -> Iterator[str]:
    """Yield a UTF-8 file of any size in pieces. A bad byte becomes half of a surrogate pair."""
    with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
        while piece := text.read(PIECE_CHARACTERS):
            if "\0" in piece:
                raise _not_text(path)
            yield piece


def _not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not text in one encoding. Unpack it if it is an archive, export it as CSV "
        "if it is a workbook, or else save it as UTF-8."
    )
