"""What the master asks its analysis process, and the answers. Each is one line of JSON."""

import msgspec

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_core.text import Screen


class AttemptRows(msgspec.Struct):
    """Where one attempt's rows lie."""

    folder: str
    from_byte: int
    cell: int
    attempt: int


class ChooseWindow(msgspec.Struct, tag=True):
    """Is this stretch, all of whose requests have ended, enough for the cell?"""

    rows: AttemptRows
    start: float
    end: float
    overloaded: bool = False  # an open loop has reached its limit of requests in flight


class WindowChoice(msgspec.Struct, tag=True):
    window: tuple[float, float] | None  # None to go on
    next_s: float  # the stretch to ask about next
    expected_s: float  # the one that will probably be enough


class SummarizeCell(msgspec.Struct, tag=True):
    rows: AttemptRows


class CellResult(msgspec.Struct, tag=True):
    line: str
    warnings: list[str]
    figures: dict[str, float]
    verdict: str


class ChooseLevel(msgspec.Struct, tag=True):
    folder: str
    curve: CurveKey


class LevelChoice(msgspec.Struct, tag=True):
    level: float | None  # None when the search is over


class WriteReport(msgspec.Struct, tag=True):
    folders: list[str]
    out: str
    screen: Screen
    junit: str = ""


class WrittenReport(msgspec.Struct, tag=True):
    text: str
    exit_code: int


class Failure(msgspec.Struct, tag=True):
    message: str


Question = ChooseWindow | SummarizeCell | ChooseLevel | WriteReport
Answer = WindowChoice | CellResult | LevelChoice | WrittenReport | Failure
