"""Draws one panel of a chart on matplotlib's axes."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import RANGE_COLOURS, HeatMap, Line, Panel
from locust_llm_reports.formats.charts.drawing import colour_of, marker_of

INK, GREY, EDGE, GRID, PAPER = "#222b38", "#66707f", "#b9c0ca", "#e8ebef", "#ffffff"
_RED = RANGE_COLOURS["avoid"]
_ON_DARK_CELL, _ON_LIGHT_CELL = "#fefefe", "#101010"  # the same on a dark page
_SMALL = 9
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


def clipped(text: str, length: int) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _tick(value: float, _: object = None) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def draw_panel(axes: Axes, panel: Panel) -> None:
    if panel.parity:
        _draw_parity(axes, panel)
        return
    for line in panel.lines:
        _draw_line(axes, line)
    xs = sorted({x for line in panel.lines for x in line.x})
    if panel.time:
        _set_time_axis(axes, xs, clock=panel.time == "clock")
    elif panel.levels:
        _set_level_axis(axes, xs)
    else:
        axes.set_xlim(0, 1.06 * xs[-1] or 1)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    _set_value_axis(axes, panel)
    axes.grid(True, axis="y" if panel.time else "both")
    _draw_linear_scaling(axes, panel)
    _draw_ranges(axes, panel)
    _draw_periods(axes, panel)
    _draw_marks_and_limits(axes, panel)


def _draw_parity(axes: Axes, panel: Panel) -> None:
    values = [value for line in panel.lines for value in (*line.x, *line.y)]
    ends = min(values) / 1.4, max(values) * 1.4
    axes.plot(ends, ends, ":", color=GREY, linewidth=1.3)
    for line in panel.lines:
        colour, (lows, highs) = colour_of(line.style), zip(*line.bounds, strict=True)
        axes.vlines(line.x, lows, highs, color=colour, alpha=0.5, linewidth=1)
        axes.scatter(line.x, line.y, 14, colour, marker=marker_of(line.style), zorder=3)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    reach = ends[1] / ends[0]
    steps = (1,) if reach > 200 else (1, 2, 5) if reach > 6 else (1, 1.5, 2, 3, 4, 6, 8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=steps, numticks=20))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_tick))
    axes.grid(True)


def _set_value_axis(axes: Axes, panel: Panel) -> None:
    heights = [y for line in panel.lines for y in line.y if y > 0] + list(panel.limits.values())
    # With both axes logarithmic, linear scaling is a straight line that no chord can cross.
    if heights and (panel.linear_from or (panel.log_y and max(heights) > 8 * min(heights))):
        axes.set_yscale("log")
        reach = max(heights) / min(heights)
        room = max(1.1, reach**0.06)
        axes.set_ylim(min(heights) / room, max(heights) * room**2.5)
        steps: tuple[float, ...] = (1, 2, 5) if reach > 6 else (1, 1.5, 2, 3, 4, 6, 8)
        if reach > (60 if panel.time else 500):
            steps = (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, max(heights, default=1) * 1.2)
        axes.yaxis.set_major_locator(MaxNLocator(4 if panel.time else 6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))


def _set_level_axis(axes: Axes, levels: list[float]) -> None:
    axes.set_xscale("log", base=2)
    room = (levels[-1] / levels[0]) ** 0.05 if len(levels) > 1 else 2
    axes.set_xlim(levels[0] / room, levels[-1] * room)
    ticks = levels[:1]
    for level in levels[1:]:
        if level > ticks[-1] * room ** (0.5 + 0.4 * len(say.exact(level))):  # or they overlap
            ticks.append(level)
    axes.set_xticks(ticks, [say.exact(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def _set_time_axis(axes: Axes, times: list[float], *, clock: bool) -> None:
    start, end = times[0] if clock else 0, times[-1]
    seconds = max(end - start, 1)
    longest = 86400 * math.ceil(seconds / 6 / 86400)
    step = next((step for step in _TIME_STEPS_S if seconds <= 6 * step), longest)
    ticks = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    axes.set_xticks(ticks, [say.moment(tick, clock=clock) for tick in ticks])
    axes.set_xlim(start, start + seconds)


def _draw_line(axes: Axes, line: Line) -> None:
    colour, marker = colour_of(line.style), marker_of(line.style)
    dashes, width = ("--", 1.1) if line.dashes else ("-", 1.7 if line.suspect else 1.3)
    drawstyle = "steps-post" if line.steps else "default"
    axes.plot(line.x, line.y, dashes, color=colour, linewidth=width, drawstyle=drawstyle)
    known = np.pad(np.isfinite(line.y), 1)
    if len(alone := np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:])):  # no line shows them
        axes.plot(np.take(line.x, alone), np.take(line.y, alone), ".", color=colour, markersize=3)
    if line.bounds:
        lows, highs = zip(*line.bounds, strict=True)
        axes.fill_between(line.x, lows, highs, color=colour, alpha=0.16, linewidth=0)
        axes.vlines(line.x, lows, highs, color=colour, alpha=0.5, linewidth=1)
    if line.suspect:
        faces = [PAPER if suspect else colour for suspect in line.suspect]
        size = 10 if line.dashes else 24
        axes.scatter(line.x, line.y, size, faces, marker=marker, edgecolors=colour, zorder=3)
    if line.knee in line.x:
        y = line.y[line.x.index(line.knee)]
        axes.plot(line.knee, y, "o", color=colour, markersize=16, fillstyle="none")
    if line.safe:
        outline: dict[str, Any] = {"markeredgecolor": PAPER, "markeredgewidth": 0.6}
        axes.plot(*line.safe, "*", color=colour, markersize=15, zorder=2.5, **outline)
    last = (math.inf, math.inf)
    for tag, x, y in zip(line.tags, line.x, line.y, strict=False):
        if abs(x - last[0]) > 0.07 * max(line.x) or y > 1.25 * last[1]:  # else they would overlap
            place: dict[str, Any] = {"textcoords": "offset points", "ha": "right"}
            axes.annotate(tag, (x, y), (-5, 5), color=colour, size=_SMALL, **place)
            last = x, y


def _draw_linear_scaling(axes: Axes, panel: Panel) -> None:
    if not (start := panel.linear_from):
        return
    left, right = axes.get_xlim()
    end = min(right, start * axes.get_ylim()[1] * 0.93)
    axes.plot([left, end], [left / start, end / start], ":", color=GREY, linewidth=1.3)


def _along_x(axes: Axes, x: float, height: float, text: str, **look: Any) -> None:
    axes.text(x, height, text, transform=axes.get_xaxis_transform(), size=_SMALL, **look)


def _draw_ranges(axes: Axes, panel: Panel) -> None:
    left, right = axes.get_xlim()
    for name, (low, high) in panel.ranges.items():
        room, colour = (right / left) ** 0.018, RANGE_COLOURS[name]
        low, high = low / room, right if name == "avoid" else high * room
        axes.axvspan(low, high, color=colour, alpha=0.08, linewidth=0)
        # Batch can overlap the others, so its name stands a row lower.
        height = 0.92 if name == "batch" else 0.985
        middle = math.sqrt(low * high)
        at_edge = middle < left * (right / left) ** 0.09  # centred, it would run into the ticks
        x, side = (low, "left") if at_edge else (middle, "center")
        _along_x(axes, x, height, name, color=colour, ha=side, va="top")


def _draw_periods(axes: Axes, panel: Panel) -> None:
    left, right = axes.get_xlim()
    along_x, free_from = axes.get_xaxis_transform(), left
    for is_trouble, colour, alpha in ((False, GREY, 0.1), (True, _RED, 0.14)):
        spans = [(p.start, p.end - p.start) for p in panel.periods if p.is_trouble == is_trouble]
        if spans:
            axes.broken_barh(spans, (0, 1), transform=along_x, color=colour, alpha=alpha, lw=0)
    for period in panel.periods:
        name, middle = clipped(period.name, 20), (period.start + period.end) / 2
        half = 0.011 * len(name) * (right - left)
        if name and (middle - half >= free_from or free_from == left):
            _along_x(axes, middle, 0.98, name, color=GREY, ha="center", va="top")
            free_from = middle + half


def _draw_marks_and_limits(axes: Axes, panel: Panel) -> None:
    for row, (name, level) in enumerate(sorted(panel.marks.items(), key=lambda mark: mark[1])):
        axes.axvline(level, 0, 0.85, color=INK, linewidth=0.9, linestyle=(0, (4, 3)))
        share = axes.transAxes.inverted().transform(axes.transData.transform((level, 1)))[0]
        side = "right" if share > 0.65 else "left"
        text = f"\N{NO-BREAK SPACE}{clipped(name, 40)}\N{NO-BREAK SPACE}"
        _along_x(axes, level, 0.03 + 0.08 * row, text, ha=side, weight="bold")
    for name, limit in panel.limits.items():
        axes.axhline(limit, color=_RED, linewidth=1, linestyle="-.")
        along_y, text = axes.get_yaxis_transform(), clipped(name, 60)
        axes.text(0.01, limit, text, transform=along_y, color=_RED, size=_SMALL, va="bottom")


def draw_heat_map(axes: Axes, heat: HeatMap) -> None:
    xs, ys = (sorted(set(each)) for each in zip(*heat.values, strict=True))
    grid = np.array([[heat.values.get((x, y)) or np.nan for x in xs] for y in ys])
    scale = LogNorm(np.nanmin(grid), np.nanmax(grid) * 1.001)
    axes.pcolormesh(range(len(xs)), range(len(ys)), grid, cmap="YlGnBu", norm=scale)
    size = min(_SMALL, 62 / len(xs))
    axes.set_xticks(range(len(xs)), map(say.exact, xs), size=size)
    axes.set_yticks(range(len(ys)), map(say.exact, ys))
    for (x, y), value in heat.values.items():
        text = _tick(float(f"{value:.3g}")) + ("*" if (x, y) in heat.suspect else "")
        colour = _ON_DARK_CELL if value and scale(value) > 0.55 else _ON_LIGHT_CELL
        axes.text(xs.index(x), ys.index(y), text, ha="center", va="center", color=colour, size=size)
