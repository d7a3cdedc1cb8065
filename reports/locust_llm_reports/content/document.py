"""What a report says, in no particular format. All text is plain: each rendering escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Line:
    name: str
    x: list[float]
    y: list[float]
    style: int  # picks the colour and the marker
    bounds: list[tuple[float, float]] = field(default_factory=list)  # 95% intervals; NaN for none
    suspect: list[bool] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)  # written beside the points
    knee: float | None = None
    dashes: int = 0  # 0 is solid


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    levels: bool = True  # x doubles from tick to tick
    log_y: bool = False
    linear_from: float | None = None  # draws linear scaling, through 1 at this x
    limits: dict[str, float] = field(default_factory=dict)  # horizontal lines
    marks: dict[str, float] = field(default_factory=dict)  # vertical lines
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class HeatMap:
    title: str
    x_label: str
    y_label: str
    values: dict[tuple[float, float], float]  # by x and y
    suspect: set[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    title: str
    caption: str
    panels: Sequence[Panel | HeatMap]
    simulated: bool
    in_terminal: bool = False

    @property
    def path(self) -> str:
        return f"plots/{self.name}.png"


@dataclass(frozen=True)
class Column:
    heading: str
    values: list[str]
    numeric: bool = True
    detail: bool = False  # a narrow terminal leaves it out


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: list[Column]
    note: str = ""
    marked_row: int | None = None  # the cap

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.values for column in self.columns), strict=True))


@dataclass(frozen=True)
class Answer:
    subject: str
    headline: str
    sentences: list[str]
    key_figures: dict[str, str] = field(default_factory=dict)  # each is also in a sentence
    chart: Chart | None = None


@dataclass(frozen=True)
class Notes:
    title: str
    sentences: list[str]


@dataclass(frozen=True)
class Command:
    title: str
    text: str


Block = Answer | Chart | ReportTable | Notes | Command


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    in_terminal: bool = True


@dataclass(frozen=True)
class Document:
    title: str
    cautions: list[str]  # what to know before believing any figure
    sections: list[Section]

    @property
    def charts(self) -> list[Chart]:
        blocks = (block for section in self.sections for block in section.blocks)
        charts = (block.chart if isinstance(block, Answer) else block for block in blocks)
        return [chart for chart in charts if isinstance(chart, Chart)]


@dataclass(frozen=True)
class Report:
    folder: Path
    document: Document
    exit_code: int
