"""What the master asks its analysis process, and the answers. Each is one line of JSON."""

import msgspec

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_core.runfolder.tried import Tried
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
    rough: bool = False  # the window would not do for a level that decides the answer


class SummarizeCell(msgspec.Struct, tag=True):
    rows: AttemptRows


class CellResult(msgspec.Struct, tag=True):
    line: str
    warnings: list[str]
    figures: dict[str, float]
    verdict: str
    restarted: bool = False  # the server did, during the cell
    new_warnings: list[str] = []  # of kinds that no earlier cell has had


class ChooseLevel(msgspec.Struct, tag=True):
    folder: str
    curve: CurveKey
    cells_left: int


class LevelChoice(msgspec.Struct, tag=True):
    level: float | None  # None when the search is over
    deciding: float | None = None  # a level with a rough window, on which the answer now rests


class FindInvalidCells(msgspec.Struct, tag=True):
    folder: str


class ChooseDriftChecks(msgspec.Struct, tag=True):
    """Which cells should be measured again, now that all have run?"""

    folder: str
    earlier_attempts: int  # those from before the run was resumed


class CellNumbers(msgspec.Struct, tag=True):
    cells: list[int]


class DescribeRun(msgspec.Struct, tag=True):
    folder: str
    is_final: bool  # all rows are then read again, as the report reads them


class RunView(msgspec.Struct, tag=True):
    curves: msgspec.Raw  # JSON, which only the web page reads


class WriteReport(msgspec.Struct, tag=True):
    folders: list[str]
    out: str
    screen: Screen
    junit: str = ""
    variants: list[Tried] = []  # to rank, in place of `folders`
    said: list[str] = []  # what the terminal has shown already


class WrittenReport(msgspec.Struct, tag=True):
    text: str
    exit_code: int


class Failure(msgspec.Struct, tag=True):
    message: str


Question = (
    ChooseWindow
    | SummarizeCell
    | ChooseLevel
    | FindInvalidCells
    | ChooseDriftChecks
    | DescribeRun
    | WriteReport
)
Answer = WindowChoice | CellResult | LevelChoice | CellNumbers | RunView | WrittenReport | Failure
