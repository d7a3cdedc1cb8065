"""Cuts matplotlib's SVG of a chart into panels that the page can stack, recolour and explain."""

import math
import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import COLOURS, Chart, Panel
from locust_llm_reports.formats.charts.drawing import PanelDrawing, Point
from locust_llm_reports.formats.charts.panels import EDGE, GREY, GRID, INK, PAPER

# report.css gives each of these a light and a dark value.
_VARIABLES = {colour: f"line-{number}" for number, colour in enumerate(COLOURS)} | {
    INK: "ink",
    GREY: "grey",
    EDGE: "edge",
    GRID: "rule",
    PAPER: "card",
}
_FONT_FAMILY = re.compile(r"font-family: [^;]*;? ?")
_EXTRA_DIGITS = re.compile(r"(?<=\.\d)\d+")


def split_into_panels(
    svg: bytes, figure: Figure, chart: Chart, margins: tuple[float, float, float, float]
) -> list[PanelDrawing]:
    """`margins` are the room around each plot: to the left, above, to the right and below."""
    root = ElementTree.fromstring(svg)
    groups = [each for each in root.iter() if each.get("id", "").startswith("axes_")]
    for element in root.iter():
        _adapt(element)
    groups[0].extend(root.findall("defs/clipPath"))
    left, above, right, below = margins
    drawings = []
    for group, axes, panel in zip(groups, figure.axes, chart.panels, strict=True):
        box = axes.bbox
        corner = box.x0 - left, figure.bbox.height - box.y1 - above
        view = (*corner, left + box.width + right, above + box.height + below)
        whole = Element("svg", viewBox=" ".join(f"{each:.0f}" for each in view), role="img")
        whole.set("aria-label", f"{panel.title}: {panel.y_label} against {panel.x_label}")
        whole.append(group)
        markup = ElementTree.tostring(whole, "unicode")
        if isinstance(panel, Panel):
            names = [f"{line.name} {line.statistic}".strip() for line in panel.lines]
            colours = [line.style % len(COLOURS) for line in panel.lines]
            points = list(_points(axes, panel, figure.bbox.height))
            drawings.append(PanelDrawing(markup, list(zip(names, colours, strict=True)), points))
        else:
            drawings.append(PanelDrawing(markup, [], []))
    return drawings


def _adapt(element: Element) -> None:
    """Drop what HTML does not need, and name each colour by its variable."""
    element.tag = element.tag.rpartition("}")[2]
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    element.tail = None
    if element.tag != "text":
        element.text = None
    if element.tag == "g":
        element.attrib.pop("id", None)  # they repeat from chart to chart
    if path := element.get("d"):
        element.set("d", _EXTRA_DIGITS.sub("", " ".join(path.split())))
    if style := element.get("style"):
        element.set("style", re.sub("#[0-9a-f]{6}", _themed, _FONT_FAMILY.sub("", style)))


def _themed(colour: re.Match[str]) -> str:
    return f"var(--{_VARIABLES[colour[0]]})" if colour[0] in _VARIABLES else colour[0]


def _points(axes: Axes, panel: Panel, height: float) -> Iterator[Point]:
    for number, line in enumerate(panel.lines):
        if not line.x:
            continue
        places = axes.transData.transform(list(zip(line.x, line.y, strict=True)))
        for index, (left, up) in enumerate(places):
            x, y = line.x[index], line.y[index]
            if not math.isfinite(y):
                continue
            value = say.exact(y) if y == int(y) else say.number(y)
            if line.loads:
                value += f" at {line.loads[index]}"
            if line.suspect and line.suspect[index]:
                value += " (suspect)"
            down = height - max(up, axes.bbox.y0)  # zero has no place on a logarithmic axis
            yield Point(round(left, 1), round(down, 1), _place(panel, x), number, value)


def _place(panel: Panel, x: float) -> str:
    if panel.time:
        return say.moment(x, clock=panel.time == "clock")
    return f"{panel.x_label}: {say.exact(x) if panel.levels else say.number(x)}"
