"""report.md."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from locust_llm_core.text import one_line
from locust_llm_reports.content.document import (
    Answer,
    Block,
    Chart,
    Command,
    Document,
    File,
    FirstScreen,
    Notes,
    ReportTable,
)

# An underscore inside a word starts nothing, and a backslash before it would only hurt reading.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\w):(?=//)|(?<=www)\.")
_NUMBERED = re.compile(r"^(\d+)([.)])(?=\s|$)")


def to_markdown(document: Document) -> str:
    parts = [f"# {escaped(document.title)}"]
    parts += [f"> **{escaped(caution)}**" for caution in document.cautions]
    parts += _first_screen(document.first_screen)
    for section in document.sections:
        parts.append(f"## {escaped(section.title)}")
        parts += [part for block in section.blocks for part in _block(block)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _first_screen(first: FirstScreen) -> Iterator[str]:
    for answer in first.decisions:
        yield f"{escaped(answer.subject)}: **{escaped(answer.headline)}**"
        yield _bullets(answer.leading_sentences)
    for block in (first.table, first.chart):
        yield from _block(block) if block else ()
    if first.doubts:
        yield "### Warnings"
        yield _bullets([f"{doubt.heading}: {doubt.explanation}" for doubt in first.doubts])


def escaped(text: str) -> str:
    text = one_line(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text if text == "-" else _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text))


def _bullets(sentences: list[str]) -> str:
    return "\n".join(f"- {escaped(sentence)}" for sentence in sentences)


def _block(block: Block) -> Iterator[str]:
    match block:
        case Answer():
            yield f"### {escaped(block.subject)}"
            yield f"**{escaped(block.headline)}**"
            yield _bullets(block.sentences)
            yield from _block(block.chart) if block.chart else ()
        case Chart():
            yield f"![{escaped(block.title)}]({block.path})"
            yield escaped(block.caption)
        case ReportTable():
            yield f"### {escaped(block.title)}"
            yield "\n".join(f"| {' | '.join(row)} |" for row in _table_rows(block))
            yield escaped(block.note)
        case Notes():
            yield f"### {escaped(block.title)}"
            yield _bullets(block.sentences)
        case Command():
            yield f"{block.title}:"
            yield f"    {one_line(block.text)}"
        case File():
            yield f"[{escaped(block.name)}]({quote(block.name)})"


def _table_rows(table: ReportTable) -> Iterator[list[str]]:
    yield [escaped(column.heading) for column in table.columns]
    yield ["--:" if column.numeric else ":--" for column in table.columns]
    for index, row in enumerate(table.rows):
        first, *rest = map(escaped, row)
        yield [f"**{first}** (cap)" if index == table.marked_row else first, *rest]
