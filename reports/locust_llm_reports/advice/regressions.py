"""The regression gate: changes for the worse that are over a share, and beyond the error bars."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.shape import MOST_FAILURES, failure_share
from locust_llm_reports.sources.source import Source


@dataclass(frozen=True)
class Regression:
    reference: CellSummary
    candidate: CellSummary
    figure: str  # or "failed"
    before: float
    after: float


@dataclass(frozen=True)
class RegressionGate:
    share: float
    regressions: list[Regression]
    compared: int  # levels
    not_compared: int  # the reference's levels for which a candidate has no valid cell


def check_gate(
    sources: Sequence[Source],
    results: Sequence[CurveResult],
    comparisons: Sequence[Comparison],
    share: float,
    baseline_label: str | None = None,
) -> RegressionGate:
    labels = [label for source in sources for label in source.labels]
    first = baseline_label or next(iter(labels), "")
    references = {f.curve.key: f.curve for f in results if f.curve.label == first}
    references |= {c.reference.curve.key: c.reference.curve for c in comparisons}
    found = [each for comparison in comparisons for each in _worse(comparison, share)]
    for lost in (cell for source in sources for cell in source.never_measured):
        curve = references.get(lost.key.curve)
        worked = curve and curve.at(lost.level)
        if worked and lost.label != first:
            found.append(Regression(worked, lost, "failed", failure_share(worked), 1.0))
    compared = sum(len(comparison.differences) for comparison in comparisons)
    wanted = sum(len(curve.points) for curve in references.values()) * (len(labels) - 1)
    return RegressionGate(share, found, compared, wanted - compared)


def _worse(comparison: Comparison, share: float) -> Iterator[Regression]:
    for difference in comparison.differences:
        before, after = difference.reference, difference.candidate
        for name, change in difference.ratios.items():
            slower = change.value > 1 + share and change.low > 1
            weaker = change.value < 1 - share and change.high < 1
            if weaker if name == comparison.figure else slower:
                yield Regression(before, after, name, before.figures[name], after.figures[name])
        failed_before, failed_after = failure_share(before), failure_share(after)
        if failed_after >= failed_before * (1 + share) + MOST_FAILURES:
            yield Regression(before, after, "failed", failed_before, failed_after)
