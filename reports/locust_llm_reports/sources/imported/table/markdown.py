"""The tables of a Markdown page, as plain text."""

import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from locust_llm_core.errors import InputError
from locust_llm_core.tables import Table

_LARGEST_PAGE = 1_000_000
_UNDER_A_HEADER = re.compile(r"(?m)^[ >|:]*-[-: ]*\|[-:| \t]*$")


def markdown_tables(text: str, path: Path) -> list[tuple[str, Table]]:
    """Return each table with the heading that it stands under. Other text holds none."""
    if not _UNDER_A_HEADER.search(text):
        return []
    if len(text) > _LARGEST_PAGE:
        raise InputError(f"{path} is over the limit of 1 MB for Markdown. Use a part of it.")
    section = ""
    found: list[tuple[str, list[list[str]], list[int]]] = []
    for token, following in pairwise(MarkdownIt().enable(["table", "strikethrough"]).parse(text)):
        if token.type == "heading_open":
            section = _plain(following)
        elif token.type == "table_open":
            found.append((section, [], []))
        elif token.type == "tr_open" and token.map:
            found[-1][1].append([])
            found[-1][2].append(token.map[0] + 1)
        elif token.type in ("th_open", "td_open"):
            found[-1][1][-1].append(_plain(following))
    return [(name, Table(path, ",", rows[0], rows[1:], lines[1:])) for name, rows, lines in found]


def _plain(inline: Token) -> str:
    """Return the text without emphasis, links or tags. A tag may be a line break."""
    parts = (" " if t.type == "html_inline" else t.content for t in inline.children or [])
    return " ".join("".join(parts).split())
