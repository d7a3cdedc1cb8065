"""Text files as Windows, editors and spreadsheets save them."""

import codecs
import re
from pathlib import Path

from locust_llm_core.errors import InputError

_MARKS = (  # UTF-32's mark opens with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_text(path: Path, limit_bytes: int) -> str:
    """The file's text, whatever its encoding, with every line ending made a line feed."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit_bytes
            content = b"" if too_large else file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        if isinstance(error, IsADirectoryError):
            raise InputError(f"{path} is a folder. Name a file.") from None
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
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and content[:4].count(0) == 2:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        # Damaged UTF-8 would turn to nonsense if read as Windows text.
        if encoding or not content.decode("utf-8", "ignore").isascii():
            return None
        return content.decode("cp1252", "replace")
