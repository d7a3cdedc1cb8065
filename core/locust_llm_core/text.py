"""Text from users and servers, made safe to show."""

import shutil
from dataclasses import dataclass
from typing import TextIO

_FORMULA_OPENERS = ("=", "+", "-", "@", "'")
_CONTROLS = dict.fromkeys([*range(32), *range(127, 160), 0x2028, 0x2029], " ")


@dataclass(frozen=True)
class Screen:
    """What an output can show, for a process that lays out text for another to print."""

    width: int = 80
    is_terminal: bool = False
    is_unicode: bool = True

    @classmethod
    def of(cls, output: TextIO) -> "Screen":
        is_unicode = (output.encoding or "utf-8").lower().startswith("utf")
        return cls(shutil.get_terminal_size().columns, output.isatty(), is_unicode)


def one_line(text: str) -> str:
    """Return the text with no line breaks or terminal escapes."""
    return text if text.isprintable() else text.translate(_CONTROLS).strip()


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def spreadsheet_text(text: str) -> str:
    """Return one line that a spreadsheet will not run as a formula. Readers drop the apostrophe."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_OPENERS) else text
