"""Draws charts as PNG files with matplotlib, which is slow to import: load this only to draw."""

import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from locust_llm_core.text import one_line
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, HeatMap, Line, Panel

# Twelve colours against eleven markers: no two of 132 lines look alike, in colour or in print.
_COLOURS = (
    *("#1f6fd0", "#e8710a", "#13925b", "#c9308f", "#7a52c7", "#8c5a2b"),
    *("#12a9c4", "#d62f2f", "#9aa10f", "#222b38", "#f291b8", "#8a94a3"),
)
_MARKERS = "os^Dvp<>XhP"
_RANGE_COLOURS = {"interactive": "#13925b", "batch": "#1f6fd0", "avoid": "#d62f2f"}
_INK, _GREY = "#222b38", "#66707f"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays a name
    "font.size": 9.5,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": "#b9c0ca",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
}
# Inches. The layout is fixed, because a layout engine would draw everything twice.
_WIDTH, _ROW, _HEAD, _FOOT, _LEFT, _GAP, _LEGEND_ROW = 10.5, 3.0, 0.85, 0.6, 0.85, 0.95, 0.24
_LONGEST_NAME = 60


def draw(chart: Chart, path: Path) -> None:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _figure(chart).savefig(path, dpi=130, pil_kwargs={"compress_level": 3})


def _clipped(text: str, length: int) -> str:
    text = one_line(text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _figure(chart: Chart) -> Figure:
    lines = [line for panel in chart.panels if isinstance(panel, Panel) for line in panel.lines]
    legend = _legend(lines, chart.title)
    legend_columns = max(1, min(6, 125 // (max(map(len, legend.values()), default=0) + 9)))
    foot = _FOOT + _LEGEND_ROW * math.ceil(len(legend) / legend_columns) + 0.1 * bool(legend)
    columns = min(2, len(chart.panels))
    rows = math.ceil(len(chart.panels) / columns)
    row = _ROW * (1.25 if columns == 1 or not lines else 1)
    height = _HEAD + rows * row + (rows - 1) * _GAP + foot
    figure = Figure((_WIDTH, height))
    figure.subplots_adjust(_LEFT / _WIDTH, foot / height, 0.98, 1 - _HEAD / height, 0.2, _GAP / row)
    top = 1 - 0.3 / height
    figure.text(0.012, top, _clipped(chart.title, 90), size=12, weight="bold")
    if chart.simulated:
        figure.text(0.988, top, "SIMULATED", size=10, weight="bold", color="#b45309", ha="right")
    for index, panel in enumerate(chart.panels, start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(_clipped(panel.title, 55), loc="left", y=1.03, size=10.5)
        axes.set_xlabel(panel.x_label)
        axes.set_ylabel(textwrap.fill(_clipped(panel.y_label, 90), 48))
        if isinstance(panel, Panel):
            _draw_panel(axes, panel)
        else:
            _draw_heat_map(axes, panel)
    if legend:
        keys, names = list(legend), list(legend.values())
        figure.legend(keys, names, loc="lower center", ncols=legend_columns, frameon=False)
    return figure


def _legend(lines: list[Line], title: str) -> dict[Artist, str]:
    names = {line.style: _clipped(line.name, _LONGEST_NAME) for line in lines}
    legend = {_key(style): names[style] for style in sorted(names)}
    if len(legend) == 1 and lines[0].name in title:
        legend = {}
    if any(any(line.suspect) for line in lines):  # a plot is often passed on without its caption
        hollow = Line2D([], [], color=_GREY, marker="o", markerfacecolor="white", linestyle="")
        legend[hollow] = "hollow: a suspect cell"
    return legend


def _look(style: int) -> tuple[str, str]:
    return _COLOURS[style % len(_COLOURS)], _MARKERS[style % len(_MARKERS)]


def _key(style: int) -> Artist:
    colour, marker = _look(style)
    return Line2D([], [], color=colour, marker=marker, markersize=5)


def _tick(value: float, _: object = None) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _draw_panel(axes: Axes, panel: Panel) -> None:
    for line in panel.lines:
        _draw_line(axes, line)
    heights = [y for line in panel.lines for y in line.y if y > 0] + list(panel.limits.values())
    axes.grid(True)
    if panel.levels:
        _set_level_axis(axes, sorted({x for line in panel.lines for x in line.x}))
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    # With both axes logarithmic, linear scaling is a straight line that no chord can cross.
    if heights and (panel.linear_from or (panel.log_y and max(heights) > 8 * min(heights))):
        axes.set_yscale("log")
        reach = max(heights) / min(heights)
        room = max(1.1, reach**0.06)
        axes.set_ylim(min(heights) / room, max(heights) * room**2.5)
        steps = (1,) if reach > 1e3 else (1, 2, 5) if reach > 8 else (1, 1.5, 2, 3, 4, 6, 8)
        axes.yaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, max(heights, default=1) * 1.18)
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    _annotate(axes, panel)


def _set_level_axis(axes: Axes, levels: list[float]) -> None:
    axes.set_xscale("log", base=2)
    room = (levels[-1] / levels[0]) ** 0.05 if len(levels) > 1 else 2
    axes.set_xlim(levels[0] / room, levels[-1] * room)
    ticks = levels[:1]
    for level in levels[1:]:
        if level > ticks[-1] * room**1.7:  # closer labels would overlap
            ticks.append(level)
    axes.set_xticks(ticks, [say.exact(tick) for tick in ticks], size=8.5)
    axes.xaxis.set_minor_locator(NullLocator())


def _draw_line(axes: Axes, line: Line) -> None:
    colour, marker = _look(line.style)
    dashes, width = ("--", 1.1) if line.dashes else ("-", 1.8)
    axes.plot(line.x, line.y, dashes, color=colour, linewidth=width)
    if line.bounds:
        lows, highs = zip(*line.bounds, strict=True)
        axes.fill_between(line.x, lows, highs, color=colour, alpha=0.16, linewidth=0)
        axes.vlines(line.x, lows, highs, color=colour, alpha=0.5, linewidth=1)
    if line.suspect:
        faces = ["white" if suspect else colour for suspect in line.suspect]
        size = 12 if line.dashes else 28
        axes.scatter(line.x, line.y, size, faces, marker=marker, edgecolors=colour, zorder=3)
    if line.knee in line.x:
        y = line.y[line.x.index(line.knee)]
        axes.plot(line.knee, y, "o", color=colour, markersize=13, fillstyle="none")
    last = (math.inf, math.inf)
    for tag, x, y in zip(line.tags, line.x, line.y, strict=False):
        if abs(x - last[0]) > 0.05 * max(line.x) or y > 1.25 * last[1]:  # else they would overlap
            axes.annotate(
                tag, (x, y), (-5, 5), textcoords="offset points", ha="right", color=colour, size=8
            )
            last = x, y


def _annotate(axes: Axes, panel: Panel) -> None:
    along_x, along_y = axes.get_xaxis_transform(), axes.get_yaxis_transform()
    left, right = axes.get_xlim()
    if start := panel.linear_from:
        end = min(right, start * axes.get_ylim()[1] * 0.93)
        x = np.geomspace(left, end, 60)
        axes.plot(x, x / start, ":", color=_GREY, linewidth=1.3)
        side = "right" if end > left * (right / left) ** 0.2 else "left"
        offset = (-26 if side == "right" else 8, 0)
        place: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "top"}
        axes.annotate("linear scaling", (end, end / start), offset, color=_GREY, **place)
    for name, (low, high) in panel.ranges.items():
        room, colour = (right / left) ** 0.018, _RANGE_COLOURS[name]
        low, high = low / room, right if name == "avoid" else high * room
        axes.axvspan(low, high, color=colour, alpha=0.08, linewidth=0)
        # Batch can overlap the others, so its name stands a row lower.
        height = 0.93 if name == "batch" else 0.985
        middle = math.sqrt(low * high)
        at_edge = middle < left * (right / left) ** 0.09  # centred, it would run into the ticks
        axes.text(
            low if at_edge else middle,
            height,
            name,
            transform=along_x,
            color=colour,
            size=8.5,
            ha="left" if at_edge else "center",
            va="top",
        )
    for row, (name, level) in enumerate(panel.marks.items()):
        axes.axvline(level, 0, 0.87, color=_INK, linewidth=0.9, linestyle=(0, (4, 3)))
        side = "right" if level > left * (right / left) ** 0.65 else "left"
        axes.text(
            level,
            0.03 + 0.07 * row,
            f" {name} ",
            transform=along_x,
            ha=side,
            size=8.5,
            weight="bold",
        )
    for name, limit in panel.limits.items():
        axes.axhline(limit, color="#d62f2f", linewidth=1, linestyle="-.")
        axes.text(0.01, limit, name, transform=along_y, color="#d62f2f", size=8.5, va="bottom")


def _draw_heat_map(axes: Axes, heat: HeatMap) -> None:
    xs, ys = (sorted(set(each)) for each in zip(*heat.values, strict=True))
    grid = np.array([[heat.values.get((x, y)) or np.nan for x in xs] for y in ys])
    scale = LogNorm(np.nanmin(grid), np.nanmax(grid) * 1.001)
    axes.imshow(grid, "YlGnBu", scale, aspect="auto", origin="lower", interpolation="nearest")
    size = min(9, 68 / len(xs))
    axes.set_xticks(range(len(xs)), map(say.exact, xs), size=size)
    axes.set_yticks(range(len(ys)), map(say.exact, ys))
    for (x, y), value in heat.values.items():
        text = _tick(float(f"{value:.3g}")) + "*" * ((x, y) in heat.suspect)
        colour = "white" if value and scale(value) > 0.55 else _INK
        axes.text(xs.index(x), ys.index(y), text, ha="center", va="center", color=colour, size=size)
