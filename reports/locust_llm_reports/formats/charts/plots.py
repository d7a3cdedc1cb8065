"""Draws a chart once, for a PNG file and for the page. matplotlib is slow to import."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D

from locust_llm_reports.content.document import Chart, Panel
from locust_llm_reports.formats.charts.drawing import (
    Key,
    PanelDrawing,
    colour_of,
    legend_of,
    marker_of,
)
from locust_llm_reports.formats.charts.panels import (
    EDGE,
    GREY,
    GRID,
    INK,
    clipped,
    draw_heat_map,
    draw_panel,
)
from locust_llm_reports.formats.charts.svg import split_into_panels

_FONT = "DejaVu Sans"  # comes with matplotlib
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays a name
    "svg.fonttype": "none",  # the browser sets the text, with its own fonts
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": GREY,
    "axes.edgecolor": EDGE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # or it is searched for at each drawing
    "grid.color": GRID,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
}
# In points, as in the SVG. The layout is fixed, because a layout engine draws everything twice.
_PANEL_WIDTH, _PLOT_HEIGHT, _TIME_PLOT_HEIGHT = 432, 165, 115
_LEFT, _RIGHT, _ABOVE, _BELOW = 46, 18, 8, 38
_TITLE, _PANEL_TITLE, _LEGEND_ROW = 34, 36, 18
_LONGEST_NAME = 60


def draw(chart: Chart, path: Path) -> list[PanelDrawing]:
    """Write the PNG file, and return each panel as SVG."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": chart.name})
        matplotlib.rcParams["font.family"] = _fonts_for(chart)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, svg = _figure(chart), io.BytesIO()
        figure.savefig(svg, format="svg")
        margins = _LEFT, _ABOVE, _RIGHT, _BELOW
        drawings = split_into_panels(svg.getvalue(), figure, chart, margins)
        _add_headings(figure, chart)  # the page has them as HTML, which wraps
        figure.savefig(path, dpi=115, pil_kwargs={"compress_level": 3})
    return drawings


def _fonts_for(chart: Chart) -> list[str]:
    """Return the usual font, and installed ones for the characters that it lacks."""
    texts = [chart.title, *(panel.title + panel.y_label for panel in chart.panels)]
    texts += (line.name for line in chart.lines)
    missing = {ord(each) for each in "".join(texts) if each.isprintable() and not each.isascii()}
    fonts = [_FONT]
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name != _FONT):
        usable = (entry.style, entry.weight) == ("normal", 400) and "Last Resort" not in entry.name
        if not (missing and usable and Path(entry.fname).exists()):
            continue
        if found := missing & FT2Font(entry.fname).get_charmap().keys():
            fonts.append(entry.name)
            missing -= found
    return list(dict.fromkeys(fonts))


def _legend_columns(chart: Chart) -> int:
    longest = max((min(len(key.name), _LONGEST_NAME) for key in legend_of(chart)), default=0)
    return max(1, min(6, 70 * min(2, len(chart.panels)) // (longest + 9)))


def _figure(chart: Chart) -> Figure:
    columns = min(2, len(chart.panels))
    over_time = all(isinstance(panel, Panel) and panel.time for panel in chart.panels)
    plot_height = _TIME_PLOT_HEIGHT if over_time else _PLOT_HEIGHT
    row_height = _PANEL_TITLE + _ABOVE + plot_height + _BELOW
    legend_height = _LEGEND_ROW * math.ceil(len(legend_of(chart)) / _legend_columns(chart)) + 8
    width = columns * _PANEL_WIDTH
    height = _TITLE + math.ceil(len(chart.panels) / columns) * row_height + legend_height
    figure = Figure((width / 72, height / 72), dpi=72)
    for index, panel in enumerate(chart.panels):
        row, column = divmod(index, columns)
        left, bottom = column * _PANEL_WIDTH + _LEFT, height - _TITLE - (row + 1) * row_height
        plot_width = _PANEL_WIDTH - _LEFT - _RIGHT
        box = left / width, (bottom + _BELOW) / height, plot_width / width, plot_height / height
        axes = figure.add_axes(box)
        axes.set_xlabel(clipped(panel.x_label, _LONGEST_NAME))
        # Placed here, or matplotlib measures every tick label to place them.
        axes.xaxis.set_label_coords(0.5, -22 / plot_height)
        axes.yaxis.set_label_coords(0, 0)
        if isinstance(panel, Panel):
            draw_panel(axes, panel)
        else:
            draw_heat_map(axes, panel)
    return figure


def _add_headings(figure: Figure, chart: Chart) -> None:
    width, height = figure.bbox.size
    top = 1 - 22 / height
    title = clipped(chart.title, int(width / 8.5) - 12)
    figure.text(8 / width, top, title, size=12, weight="bold")
    if chart.stamp:
        stamp = chart.stamp.upper()
        figure.text(1 - 8 / width, top, stamp, weight="bold", color="#b45309", ha="right")
    for axes, panel in zip(figure.axes, chart.panels, strict=True):
        _above(axes, clipped(panel.title, 55), 24, weight="bold")
        _above(axes, clipped(panel.y_label, 80), 10, color=GREY, size=9)
    if keys := legend_of(chart):
        names = [clipped(key.name, _LONGEST_NAME) for key in keys]
        ncols = _legend_columns(chart)
        figure.legend(
            list(map(_handle, keys)), names, loc="lower center", ncols=ncols, frameon=False
        )


def _above(axes: Axes, text: str, points: float, **look: Any) -> None:
    place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
    axes.annotate(text, (0, 1), (8 - _LEFT, points), **place, **look)


def _handle(key: Key) -> Line2D:
    match key.kind:
        case "safe":
            return Line2D([], [], color=GREY, marker="*", markersize=11, linestyle="")
        case "linear":
            return Line2D([], [], color=GREY, linestyle=":")
        case "suspect":
            return Line2D([], [], color=GREY, marker="o", markerfacecolor="white", linestyle="")
    marker = marker_of(key.style) if key.kind == "points" else ""
    return Line2D([], [], color=colour_of(key.style), marker=marker, markersize=5)
