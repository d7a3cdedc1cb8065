"""What the page and the plots both know of a drawn chart. It does not load matplotlib."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from locust_llm_reports.content.document import COLOURS, Chart, Panel

# matplotlib's name for each marker, and the character that looks like it.
_MARKERS = dict(zip("os^Dvp<>XhP", "●■▲◆▼⬟◀▶✖⬢✚", strict=True))


class Point(NamedTuple):
    """A value to show under the pointer. x and y are in the units of its panel's SVG."""

    x: float
    y: float
    place: str  # its x, in words
    line: int  # an index into the drawing's lines
    value: str


@dataclass(frozen=True)
class PanelDrawing:
    svg: str
    lines: list[tuple[str, int]]  # each one's name, and the number of its colour
    points: list[Point]


@dataclass(frozen=True)
class Key:
    """One entry of a legend."""

    name: str
    kind: Literal["points", "line", "safe", "suspect", "linear"]
    style: int = 0

    @property
    def colour_number(self) -> int:
        return self.style % len(COLOURS)

    @property
    def character(self) -> str:
        others = {"line": "━", "safe": "★", "suspect": "○", "linear": "⋯"}
        return others.get(self.kind) or _MARKERS[marker_of(self.style)]


def colour_of(style: int) -> str:
    return COLOURS[style % len(COLOURS)]


def marker_of(style: int) -> str:
    return list(_MARKERS)[style % len(_MARKERS)]


def legend_of(chart: Chart) -> list[Key]:
    lines = sorted((line for line in chart.lines if line.name), key=lambda line: line.style)
    keys = [Key(line.name, "points" if line.suspect else "line", line.style) for line in lines]
    keys = list(dict.fromkeys(keys))
    if len(keys) == 1 and keys[0].name in chart.title:
        keys = []
    if any(isinstance(panel, Panel) and panel.linear_from for panel in chart.panels):
        keys.append(Key("linear scaling", "linear"))
    if any(line.safe for line in lines):
        keys.append(Key("safe load", "safe"))
    if any(any(line.suspect) for line in lines):
        keys.append(Key("hollow: a suspect cell", "suspect"))
    return keys
