"""What is known of one cell, whether it was measured here or imported."""

from dataclasses import dataclass, field

from locust_llm_core.runfolder.keys import Axis, CellKey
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


@dataclass(frozen=True)
class TurnFigures:
    """Of the requests that were one turn of their conversations, or one of a few."""

    first_turn: int
    last_turn: int
    requests: int
    input_tokens_mean: float
    ttft_p50_ms: float
    ttft_p95_ms: float | None
    cache_hit_share: float | None


@dataclass
class ReplicaFigures:
    """Of one replica: our own if we sent to it directly, and its server's if it was scraped."""

    replica: str
    requests: int | None = None
    failed: int | None = None
    ttft_p50_ms: float | None = None
    tpot_p50_ms: float | None = None
    e2e_p50_ms: float | None = None
    server_finished: float | None = None
    server_running_mean: float | None = None


@dataclass(frozen=True)
class Trend:
    """One figure at the start of a long cell, and at its end."""

    figure: str
    first: float
    last: float
    is_drift: bool


@dataclass
class CellSummary:
    label: str
    key: CellKey
    # By summary.csv's column names. A figure that was not measured is absent.
    figures: dict[str, float] = field(default_factory=dict)
    # 95% intervals, by the same names.
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    # For a percentile that a few like requests cannot give: a time that it should stay under.
    upper_bounds: dict[str, float] = field(default_factory=dict)
    # Of a prediction: where nine measurements in ten should fall. It moves a whole curve, so it
    # says nothing of how two levels compare.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    warnings: list[CellWarning] = field(default_factory=list)
    failures: list[FailureCause] = field(default_factory=list)
    refused: int = 0  # of the failures, those with which a server says that it is full
    parts: list["CellSummary"] = field(default_factory=list)  # a mix's
    slo: str | None = None  # the one that goodput was counted against
    arrivals: str | None = None  # of an imported rate: constant, poisson or gamma, if it says
    diagnosis: Diagnosis | None = None
    trends: list[Trend] = field(default_factory=list)
    load_changed: bool = False  # its level is then a mean, and never was a steady load
    simulated: bool = False
    predicted: bool = False  # by a twin
    has_turns: bool = False
    # Whether the server kept up with a rate. None where the evidence shows neither, and for users.
    kept_up: bool | None = None
    by_turn: list[TurnFigures] = field(default_factory=list)
    by_replica: list[ReplicaFigures] = field(default_factory=list)
    has_first_token: bool = True  # embeddings have none
    inputs_per_request: float = 1.0  # vLLM counts each text of a batch as a request

    @property
    def wait_metric(self) -> str:
        """The latency that a user first waits for."""
        return "ttft" if self.has_first_token else "e2e"

    @property
    def profile(self) -> str:
        return self.key.curve.profile

    @property
    def input_tokens(self) -> int | None:
        return self.key.curve.input_tokens

    @property
    def output_tokens(self) -> int | None:
        return self.key.curve.output_tokens

    @property
    def axis(self) -> Axis:
        return self.key.curve.axis

    @property
    def users(self) -> int | None:
        return self.key.users

    @property
    def rate(self) -> float | None:
        return self.key.rate

    @property
    def unit(self) -> str:
        """What the level counts."""
        if self.users is not None:
            return "users"
        return "conversations/s" if self.has_turns else "requests/s"

    @property
    def level(self) -> float:
        return self.key.level

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.warnings)

    def warns(self, *codes: str) -> bool:
        return any(warning.code in codes for warning in self.warnings)
