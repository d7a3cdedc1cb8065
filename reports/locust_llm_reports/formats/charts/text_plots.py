"""A chart's first two panels in characters, side by side."""

import math
import string
from collections.abc import Callable, Mapping
from itertools import groupby, zip_longest
from statistics import fmean

from rich.cells import set_cell_size

from locust_llm_core.text import one_line
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, Panel

_ROWS = 10
_GAP = "  "
_FRAME_COLUMNS = 10  # the axis and its numbers

Points = list[tuple[float, float]]


def text_plot(chart: Chart, width: int) -> str:
    """Each line's points carry a letter, which tells them apart without colour."""
    panels = [panel for panel in chart.panels if isinstance(panel, Panel) and not panel.parity][:2]
    names = dict.fromkeys(line.name for panel in panels for line in panel.lines if not line.dashes)
    letters = dict(zip(names, string.ascii_uppercase + string.ascii_lowercase, strict=False))
    needs_legend = len(letters) > 1 and not all(map(_is_one_line_over_time, panels))
    if not needs_legend:
        letters = dict.fromkeys(letters, "*")
    each = (width - len(_GAP)) // 2
    columns = [_panel(panel, letters, each) for panel in panels]
    rows = [
        _GAP.join(set_cell_size(part, each) for part in row)
        for row in zip_longest(*columns, fillvalue="")
    ]
    if needs_legend:
        rows.append("   ".join(f"{letters[name]} {one_line(name)}" for name in letters if name))
    return "\n".join(rows)


def _is_one_line_over_time(panel: Panel) -> bool:
    return panel.time == "elapsed" and sum(not line.dashes for line in panel.lines) == 1


def _one_for_each_column(points: Points, columns: int) -> Points:
    """Return the mean of the points that share a column, where all of them would be a blur."""
    if len(points) <= columns:
        return points
    first, step = points[0][0], (points[-1][0] - points[0][0]) / (columns - 1)
    groups = (list(own) for _, own in groupby(points, lambda p: round((p[0] - first) / step)))
    return [(fmean(x for x, _ in own), fmean(y for _, y in own)) for own in groups]


def _panel(panel: Panel, letters: Mapping[str, str], width: int) -> list[str]:
    import plotext  # type: ignore[import-untyped]

    lines = [
        (letters[line.name], [(x, y) for x, y in zip(line.x, line.y, strict=True) if y >= 0])
        for line in panel.lines
        if not line.dashes and line.name in letters
    ]
    if not (points := [point for _, own in lines for point in own]):
        return []
    ticks = _ticks(panel, sorted({x for x, _ in points}))
    if panel.time == "elapsed":
        lines = [(mark, _one_for_each_column(own, width - _FRAME_COLUMNS)) for mark, own in lines]
        points = [point for _, own in lines for point in own]
    bottom, top = min(y for _, y in points), max(y for _, y in points) or 1.0
    logarithmic = panel.log_y and 0 < 8 * bottom < top
    up: Callable[[float], float] = math.log2 if logarithmic else float
    across: Callable[[float], float] = math.log2 if panel.levels else float
    heights = [bottom, math.sqrt(bottom * top), top] if logarithmic else [0, top / 2, top]
    figure = plotext.figure
    plotext.terminal.limit(False, False)
    figure.clear()
    figure.plot_size(width, _ROWS)
    for joined in (True, False):  # letters go on top of every line
        for letter, own in lines:
            if own:
                xs, ys = [across(x) for x, _ in own], [up(y) for _, y in own]
                signal = figure.signal(xs, ys, marker="." if joined else letter)
                signal.lines(joined)
                figure.draw(signal)
    if panel.time == "elapsed":
        figure.ruler("x").lim(min(ticks), max(ticks))
    figure.ruler("x").ticks(list(map(across, ticks)), list(ticks.values()))
    figure.ruler("y").lim(up(heights[0]), up(top))
    figure.ruler("y").ticks(list(map(up, heights)), list(map(say.number, heights)))
    plot: list[str] = figure.build().string(colorless=True).rstrip().splitlines()
    heading = one_line(f"{panel.title}, by {panel.x_label.lower()}")
    return [heading, one_line(panel.short_y_label or panel.y_label), *plot]


def _ticks(panel: Panel, xs: list[float]) -> dict[float, str]:
    if panel.levels:
        return {x: say.exact(x) for x in xs}
    ends = xs[0], (xs[0] + xs[-1]) / 2, xs[-1]
    clock = panel.time == "clock"
    return {x: say.moment(x, clock=clock) if panel.time else say.number(x) for x in ends}
