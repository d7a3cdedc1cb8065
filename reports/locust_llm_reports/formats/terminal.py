"""The report in a terminal: plain words, tables and text plots that need no colour."""

import io
import math
import string
import sys
from collections.abc import Callable, Iterator

import rich.box
import rich.table
from rich.console import Console, RenderableType
from rich.text import Text

from locust_llm_core.text import Screen, one_line
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import (
    Answer,
    Block,
    Chart,
    Column,
    Notes,
    Panel,
    Report,
    ReportTable,
)

_VERDICT_STYLES = {"valid": "green", "suspect": "yellow", "invalid": "bold red"}
_WIDEST, _NARROWEST = 160, 60


def cell_line(cell: CellSummary) -> str:
    """Return the line that is printed when a cell ends, above its warnings."""
    figures = cell.figures
    rates = (name for name in ("total_tokens_per_s", "requests_per_s") if name in figures)
    facts = [f"{say.number(figures[name])} {say.UNITS[name]}" for name in rates]
    facts += say.latencies(cell)
    facts.append(f"{figures.get('failed', 0):,.0f} of {figures.get('requests', 0):,.0f} failed")
    length = f" ({cell.input_tokens:,} in)" if cell.input_tokens else ""
    verdict = cell.verdict + (" (simulated)" if cell.simulated else "")
    return one_line(f"{cell.profile}{length}, {say.load_of(cell)}: {', '.join(facts)}, {verdict}")


def warning_lines(cell: CellSummary) -> list[str]:
    return [one_line(f"{each.code}: {each.evidence} {each.fix}") for each in cell.warnings]


def print_report(report: Report) -> None:
    print(to_terminal(report, Screen.of(sys.stdout)))


def to_terminal(report: Report, screen: Screen) -> str:
    console = Console(
        file=io.StringIO(),
        force_terminal=screen.is_terminal or None,
        width=max(_NARROWEST, min(screen.width, _WIDEST)),
        highlight=False,
        emoji=False,
        markup=False,
    )
    with console.capture() as captured:
        console.print()
        for caution in report.document.cautions:
            _say(console, caution, "yellow")
        for section in report.document.sections:
            parts = [part for block in section.blocks for part in _block(block, console.width)]
            if section.in_terminal and parts:
                console.print(f"\n== {section.title} ==", style="bold cyan")
                for part in parts:
                    # In a pipe a sentence stays on one line, for grep.
                    piped = isinstance(part, Text) and not console.is_terminal
                    console.print(part, soft_wrap=piped, crop=False)
        for part in _reminder(report):
            console.print(part, soft_wrap=not console.is_terminal)
        console.print()
        console.print(f"Report: {one_line(str(report.folder / 'report.html'))}", soft_wrap=True)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    return text if screen.is_unicode else text.translate(str.maketrans("─│┌┐└┘┬┤±", "-|++++++~"))


def _reminder(report: Report) -> Iterator[Text]:
    """A terminal shows the end of a long report, so the headlines come again."""
    sections = report.document.sections
    if report.document.charts:
        yield Text("\n== In short ==", "bold cyan")
        for block in sections[0].blocks:
            if isinstance(block, Answer):
                yield Text.assemble(
                    f"{one_line(block.subject)}: ", (one_line(block.headline), "bold")
                )


def _say(console: Console, sentence: str, style: str) -> None:
    console.print(Text(one_line(sentence), style), soft_wrap=not console.is_terminal)


def _block(block: Block, width: int) -> Iterator[RenderableType]:
    match block:
        case Answer():
            yield Text("\n" + one_line(block.subject), "underline")
            yield Text(one_line(block.headline), "bold")
            yield from (Text(f"- {one_line(sentence)}") for sentence in block.sentences)
        case Notes():
            yield Text("\n" + one_line(block.title), "underline")
            yield from (Text(f"- {one_line(sentence)}") for sentence in block.sentences)
        case ReportTable():
            yield Text("\n" + one_line(block.title), "underline")
            yield _table(block, width)
            yield from [Text(one_line(block.note), "dim")] if block.note else ()
        case Chart(in_terminal=True):
            for panel in block.panels:
                if isinstance(panel, Panel):
                    title = f"{block.title}{', simulated' * block.simulated}. {panel.y_label}:"
                    yield Text("\n" + one_line(title), "underline")
                    yield Text(_plot(panel, min(width, 100)))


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


def _plot(panel: Panel, width: int) -> str:
    """Each line's points carry a letter, which tells them apart without colour."""
    import plotext  # type: ignore[import-untyped]

    top = max(y for line in panel.lines for y in line.y) or 1.0
    bottom = min(y for line in panel.lines for y in line.y)
    logarithmic = panel.log_y and 0 < 8 * bottom < top
    place: Callable[[float], float] = math.log2 if logarithmic else float
    heights = [
        bottom * (top / bottom) ** (step / 4) if logarithmic else top * step / 4
        for step in range(5)
    ]
    figure = plotext.figure
    plotext.terminal.limit(False, False)
    figure.clear()
    figure.plot_size(width, 18)
    lettered = list(zip(string.ascii_uppercase + string.ascii_lowercase, panel.lines, strict=False))
    for joined in (True, False):  # letters go on top of every line
        for letter, line in lettered:
            if line.x:
                x, y = list(map(math.log2, line.x)), list(map(place, line.y))
                signal = figure.signal(x, y, marker="." if joined else letter)
                signal.lines(joined)
                figure.draw(signal)
    levels = sorted({x for line in panel.lines for x in line.x})
    figure.ruler("x").ticks(list(map(math.log2, levels)), list(map(say.exact, levels)))
    figure.ruler("y").lim(place(heights[0]), place(top))
    figure.ruler("y").ticks(list(map(place, heights)), list(map(say.number, heights)))
    figure.label(panel.x_label, "x")
    legend = "\n".join(f"  {letter}  {one_line(line.name)}" for letter, line in lettered)
    return f"{figure.build().string(colorless=True).rstrip()}\n{legend}"
