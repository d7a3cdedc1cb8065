"""A chart's first two panels in characters, side by side."""

import math
import string
from collections.abc import Callable, Mapping
from itertools import zip_longest

from rich.cells import set_cell_size

from locust_llm_core.text import one_line
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, Panel

_ROWS = 10
_GAP = "  "


def text_plot(chart: Chart, width: int) -> str:
    """Each line's points carry a letter, which tells them apart without colour."""
    panels = [panel for panel in chart.panels if isinstance(panel, Panel) and not panel.parity][:2]
    names = dict.fromkeys(line.name for panel in panels for line in panel.lines if not line.dashes)
    letters = dict(zip(names, string.ascii_uppercase + string.ascii_lowercase, strict=False))
    if len(letters) == 1:
        letters = dict.fromkeys(letters, "*")
    each = (width - len(_GAP)) // 2
    columns = [_panel(panel, letters, each) for panel in panels]
    rows = [
        _GAP.join(set_cell_size(part, each) for part in row)
        for row in zip_longest(*columns, fillvalue="")
    ]
    if len(letters) > 1:
        rows.append("   ".join(f"{letters[name]} {one_line(name)}" for name in letters if name))
    return "\n".join(rows)


def _panel(panel: Panel, letters: Mapping[str, str], width: int) -> list[str]:
    import plotext  # type: ignore[import-untyped]

    lines = [
        (letters[line.name], [(x, y) for x, y in zip(line.x, line.y, strict=True) if y >= 0])
        for line in panel.lines
        if not line.dashes and line.name in letters
    ]
    if not (points := [point for _, own in lines for point in own]):
        return []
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
    ticks = _ticks(panel, sorted({x for x, _ in points}))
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
