"""The report's first screen in a terminal: plain words, a table and a plot that need no colour."""

import io
import sys
from collections.abc import Collection, Iterator

import rich.box
import rich.table
from rich.console import Console, RenderableType
from rich.text import Text

from locust_llm_core.text import Screen, one_line
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import (
    Answer,
    Block,
    Chart,
    Column,
    Document,
    Doubt,
    FirstScreen,
    Notes,
    Report,
    ReportTable,
)
from locust_llm_reports.formats.charts.text_plots import text_plot

_VERDICT_STYLES = {"valid": "green", "suspect": "yellow", "invalid": "bold red"}
_WIDEST, _NARROWEST = 160, 60


def cell_line(cell: CellSummary) -> str:
    """Return the line that is printed when a cell ends, above its warnings."""
    figures = cell.figures
    rates = ("total_tokens_per_s", "requests_per_s", "inputs_per_s")
    facts = [f"{say.number(figures[name])} {say.UNITS[name]}" for name in rates if name in figures]
    facts += dict.fromkeys([*say.latencies(cell), *say.limited_figures(cell)])
    if "task_p50_ms" in figures:
        facts.append(f"task p50 {say.duration(figures['task_p50_ms'])}")
    if figures.keys() >= {"cache_hit_share", "cache_allowed_share"}:
        reached, allowed = figures["cache_hit_share"], figures["cache_allowed_share"]
        facts.append(f"cache hits {say.percent(reached)} ({say.percent(allowed)} allowed)")
    facts.append(f"{figures.get('failed', 0):,.0f} of {figures.get('requests', 0):,.0f} failed")
    length = f" ({cell.input_tokens:,} in)" if cell.input_tokens else ""
    verdict = cell.verdict + (" (simulated)" if cell.simulated else "")
    if cell.warnings:
        verdict += f": {', '.join(dict.fromkeys(each.code for each in cell.warnings))}"
    return one_line(f"{cell.profile}{length}, {say.load_of(cell)}: {', '.join(facts)}, {verdict}")


def warning_line(warning: CellWarning) -> str:
    return one_line(f"{warning.code}: {warning.evidence} {warning.fix}")


def kind_of(warning: CellWarning | Doubt) -> str:
    """Return what a terminal explains only once."""
    return f"{warning.severity} {warning.code}"


def print_report(report: Report) -> None:
    print(to_terminal(report, Screen.of(sys.stdout)))


def to_terminal(report: Report, screen: Screen, said: Collection[str] = ()) -> str:
    """`said` holds the notes, and the kinds of warning, that the run has printed already."""
    console = Console(
        file=io.StringIO(),
        force_terminal=screen.is_terminal or None,
        width=max(_NARROWEST, min(screen.width, _WIDEST)),
        highlight=False,
        emoji=False,
        markup=False,
    )
    with console.capture() as captured:
        for part in _parts(report.document, console.width, said):
            # In a pipe a sentence stays on one line, for grep.
            piped = isinstance(part, Text) and not console.is_terminal
            console.print(part, soft_wrap=piped, crop=False)
        console.print()
        console.print(f"Report: {one_line(str(report.folder / 'report.html'))}", soft_wrap=True)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    return text if screen.is_unicode else text.translate(str.maketrans("─│┌┐└┘┬┤±", "-|++++++~"))


def _parts(document: Document, width: int, said: Collection[str]) -> Iterator[RenderableType]:
    """Yield the decision last, since a terminal shows the end."""
    first = document.first_screen
    for section in document.sections:
        for block in section.blocks if section.in_terminal else ():
            yield from _block(block, width, said)
    for block_or_none in (first.chart, first.table):
        yield from _block(block_or_none, width, said) if block_or_none else ()
    cautions = [*document.cautions, *_doubts(first, said)]
    if cautions:
        yield Text()
        yield from (Text(one_line(caution), "yellow") for caution in cautions)
    if first.decisions:
        yield Text()
    for answer in first.decisions:
        yield Text.assemble(f"{one_line(answer.subject)}: ", (one_line(answer.headline), "bold"))
        yield from (Text(f"- {one_line(sentence)}") for sentence in answer.leading_sentences)


def _doubts(first: FirstScreen, said: Collection[str]) -> Iterator[str]:
    for doubt in first.doubts:
        explanation = "explained above." if kind_of(doubt) in said else doubt.explanation
        yield f"{doubt.heading}: {explanation}"


def _block(block: Block, width: int, said: Collection[str]) -> Iterator[RenderableType]:
    match block:
        case Answer():
            yield Text("\n" + one_line(block.subject), "underline")
            yield Text(one_line(block.headline), "bold")
            yield from (Text(f"- {one_line(sentence)}") for sentence in block.sentences)
        case Notes():
            if unsaid := [sentence for sentence in block.sentences if sentence not in said]:
                yield Text("\n" + one_line(block.title), "underline")
                yield from (Text(f"- {one_line(sentence)}") for sentence in unsaid)
        case ReportTable():
            yield Text("\n" + one_line(block.title), "underline")
            yield _table(block, width)
            yield from [Text(one_line(block.note), "dim")] if block.note else ()
        case Chart():
            if plot := text_plot(block, min(width, 120)):
                stamp = f", {block.stamp}" if block.stamp not in block.title else ""
                yield Text("\n" + one_line(block.title + stamp), "underline")
                yield Text(plot)


def _table(table: ReportTable, width: int) -> rich.table.Table:
    def least_width(column: Column) -> int:
        values = column.values if column.numeric else " ".join(column.values).split()
        widest = max(len(word) for word in [*values, *column.heading.split()])
        return widest if column.numeric else min(widest, 40)

    first, *rest = table.columns
    if table.marked_row is not None:
        values = [
            f"cap {v}" if row == table.marked_row else v for row, v in enumerate(first.values)
        ]
        first = Column(first.heading, values)
    columns = [first, *rest]
    for column in reversed([column for column in rest if column.detail]):
        if sum(least_width(each) + 2 for each in columns) > width:
            columns.remove(column)
    drawn = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
    )
    if (needed := sum(least_width(column) + 2 for column in columns) - 2) > width:
        drawn.width = needed  # a line that runs over is better than a figure cut off
    for column in columns:
        heading = Text(one_line(column.heading))
        if column.numeric:
            drawn.add_column(heading, justify="right", width=least_width(column), overflow="fold")
        else:
            drawn.add_column(heading, min_width=least_width(column), overflow="fold")
    for row in zip(*(column.values for column in columns), strict=True):
        drawn.add_row(*(Text(one_line(value), _VERDICT_STYLES.get(value, "")) for value in row))
    return drawn
