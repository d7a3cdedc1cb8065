"""Imported results as they were read: a row of figures for each load that a file gives."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_reports.curves.curve import THROUGHPUTS

LENGTHS = ("input_tokens", "output_tokens")
SAME_WORKLOAD = 1.25  # mean lengths, as measured, differ a little from level to level
_MOST_LISTED = 12


class NotResultsError(InputError):
    """The file holds something else, so a folder can be read without it."""


@dataclass(eq=False)
class ResultRow:
    line: int
    figures: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # by heading: what could be a setting
    from_benchmark: bool = False  # of vLLM or SGLang, whose keys are known
    finite: bool | None = None  # whether `requests` is all that was sent; None if that is unknown

    @property
    def own_label(self) -> str:
        return self.texts.get("label") or self.texts.get("model", "")

    @property
    def level(self) -> tuple[float | None, float | None]:
        return self.figures.get("users"), self.figures.get("rate")

    @property
    def place(self) -> Hashable:
        """Return what rows share if they measure the same thing."""
        lengths = (round(self.figures.get(name, 0)) for name in LENGTHS)
        return self.own_label, self.texts.get("profile"), *lengths, self.level

    @property
    def throughput(self) -> float:
        return next((self.figures[name] for name in THROUGHPUTS if name in self.figures), 0.0)


@dataclass
class Results:
    """The rows of a table, a file or a sweep, with what the reader should know of them."""

    path: Path
    rows: list[ResultRow] = field(default_factory=list)
    failed: list[ResultRow] = field(default_factory=list)  # the rows with no result
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # what the reader must check
    is_json: bool = False

    def add(self, other: "Results") -> None:
        self.rows += other.rows
        self.failed += other.failed
        self.notes += other.notes
        self.cautions += other.cautions


def grouped(
    rows: Iterable[ResultRow], key: Callable[[ResultRow], Hashable]
) -> list[list[ResultRow]]:
    groups: dict[Hashable, list[ResultRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def grouped_by_length(rows: Iterable[ResultRow], length: str) -> list[list[ResultRow]]:
    """Return groups whose lengths could be those of one workload, the shortest first."""
    groups: list[list[ResultRow]] = []
    shortest = -1.0
    for row in sorted(rows, key=lambda row: row.figures.get(length, 0)):
        if row.figures.get(length, 0) > SAME_WORKLOAD * shortest:
            shortest = row.figures.get(length, 0)
            groups.append([])
        groups[-1].append(row)
    return groups


def tokens_per_request(figures: dict[str, float]) -> dict[str, float]:
    """Return what one request adds to each throughput, where the lengths tell."""
    inputs, outputs = (figures.get(name, 0) for name in LENGTHS)
    counts = {
        "requests_per_s": 1.0,
        "input_tokens_per_s": inputs,
        "output_tokens_per_s": outputs,
        "total_tokens_per_s": inputs + outputs if inputs and outputs else 0,
    }
    return {name: count for name, count in counts.items() if count}


def requests_per_s(figures: dict[str, float]) -> float | None:
    """Return the requests completed each second, as stated or as tokens and lengths imply."""
    counts = tokens_per_request(figures).items()
    return next((figures[name] / count for name, count in counts if figures.get(name)), None)


def e2e_from_parts_ms(figures: dict[str, float]) -> float | None:
    if not {"ttft_mean_ms", "tpot_mean_ms", "output_tokens"} <= figures.keys():
        return None
    return figures["ttft_mean_ms"] + figures["tpot_mean_ms"] * max(0, figures["output_tokens"] - 1)


def typical_e2e_s(figures: dict[str, float]) -> float | None:
    """Return a request's mean time, or else its median."""
    ms = figures.get("e2e_mean_ms") or e2e_from_parts_ms(figures) or figures.get("e2e_p50_ms")
    return ms / 1e3 if ms else None


def in_flight(figures: dict[str, float]) -> float | None:
    """Return the mean number of requests in flight, as stated or by Little's law."""
    rate, seconds = requests_per_s(figures), typical_e2e_s(figures)
    return figures.get("mean_in_flight") or (rate * seconds if rate and seconds else None)


def has_failures(figures: dict[str, float]) -> bool:
    return bool(figures.get("failed") or figures.get("failed_share"))


def some_of(items: Sequence[object]) -> str:
    """Return the first dozen items, for a message."""
    shown = ", ".join(map(str, items[:_MOST_LISTED]))
    return f"{shown}, ..." if len(items) > _MOST_LISTED else shown
