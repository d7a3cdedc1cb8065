"""What a report says, in no particular format. All text is plain: each rendering escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# By a line's style. Against eleven markers, no two of 132 lines look alike, in colour or in print.
COLOURS = (
    *("#1f6fd0", "#e8710a", "#13925b", "#c9308f", "#7a52c7", "#8c5a2b"),
    *("#12a9c4", "#d62f2f", "#9aa10f", "#222b38", "#f291b8", "#8a94a3"),
)
RANGE_COLOURS = {"interactive": "#13925b", "batch": "#1f6fd0", "avoid": "#d62f2f"}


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
    steps: bool = False  # each value holds until the next
    statistic: str = ""  # tells it from another line of the same name, like p95
    loads: list[str] = field(default_factory=list)  # each point's, where x is not the load
    safe: tuple[float, float] | None = None  # the point of the safe load


@dataclass(frozen=True)
class Period:
    """A shaded stretch of a time axis."""

    name: str
    start: float
    end: float
    is_trouble: bool = False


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
    time: Literal["elapsed", "clock"] | None = None  # x is seconds, from the start or midnight
    periods: list[Period] = field(default_factory=list)
    parity: bool = False  # points alone, on like axes, with the diagonal
    short_y_label: str = ""  # for a terminal, which has little room and no dashed lines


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
    predicted: bool = False

    @property
    def path(self) -> str:
        return f"plots/{self.name}.png"

    @property
    def stamp(self) -> str:
        """Return the word that marks figures which no real hardware gave."""
        return "predicted" if self.predicted else "simulated" if self.simulated else ""

    @property
    def lines(self) -> list[Line]:
        return [line for panel in self.panels if isinstance(panel, Panel) for line in panel.lines]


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
    leading: int = 0  # how many of the sentences go with the headline to the first screen

    @property
    def leading_sentences(self) -> list[str]:
        return self.sentences[: self.leading]


@dataclass(frozen=True)
class Notes:
    title: str
    sentences: list[str]


@dataclass(frozen=True)
class Command:
    title: str
    text: str


@dataclass(frozen=True)
class File:
    """One of the report's own files, for the reader to copy."""

    name: str  # within the report's folder
    text: str


Block = Answer | Chart | ReportTable | Notes | Command | File


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    in_terminal: bool = False


@dataclass(frozen=True)
class Doubt:
    """One kind of warning, over all the cells that have it."""

    code: str
    severity: str
    where: str
    explanation: str  # one cell's evidence, and the fix

    @property
    def heading(self) -> str:
        return f"{self.severity.capitalize()}, {self.code} ({self.where})"


@dataclass(frozen=True)
class FirstScreen:
    """All that a reader needs in order to decide. The sections hold the evidence."""

    decisions: list[Answer] = field(default_factory=list)
    table: ReportTable | None = None
    chart: Chart | None = None
    doubts: list[Doubt] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    title: str
    cautions: list[str]  # what to know before believing any figure
    sections: list[Section]
    first_screen: FirstScreen = field(default_factory=FirstScreen)
    has_first_token: bool = True  # a report on embeddings alone explains no term for tokens

    @property
    def charts(self) -> list[Chart]:
        blocks = (block for section in self.sections for block in section.blocks)
        charts = (block.chart if isinstance(block, Answer) else block for block in blocks)
        return [chart for chart in (self.first_screen.chart, *charts) if isinstance(chart, Chart)]


@dataclass(frozen=True)
class Report:
    folder: Path
    document: Document
    exit_code: int
