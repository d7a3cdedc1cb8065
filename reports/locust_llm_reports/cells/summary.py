"""What is known of one cell, whether it was measured here or imported."""

from dataclasses import dataclass, field
from typing import Literal

from locust_llm_reports.cells.warnings import CellWarning, Verdict, verdict_of


@dataclass(frozen=True)
class FailureCause:
    status: str
    count: int
    example: str  # the most common message; the server's text


@dataclass(frozen=True)
class Diagnosis:
    """Why the server gave no more in this cell."""

    cause: str
    evidence: str
    fix: str


@dataclass
class CellSummary:
    label: str
    profile: str
    users: int | None = None
    rate: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    # By summary.csv's column names. A figure that was not measured is absent.
    figures: dict[str, float] = field(default_factory=dict)
    # 95% intervals, by the same names.
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    warnings: list[CellWarning] = field(default_factory=list)
    failures: list[FailureCause] = field(default_factory=list)
    parts: list["CellSummary"] = field(default_factory=list)  # a mix's
    slo: str | None = None  # the one that goodput was counted against
    diagnosis: Diagnosis | None = None
    simulated: bool = False
    finite: bool = False  # all at once, or a trace
    has_turns: bool = False

    @property
    def axis(self) -> Literal["users", "rate"]:
        return "rate" if self.users is None else "users"

    @property
    def unit(self) -> str:
        """What the level counts."""
        if self.users is not None:
            return "users"
        return "conversations/s" if self.has_turns else "requests/s"

    @property
    def level(self) -> float:
        return (self.rate or 0.0) if self.users is None else self.users

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.warnings)
