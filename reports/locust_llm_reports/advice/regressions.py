"""The regression gate: changes for the worse that are over a share, and beyond the error bars."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share, obstacle
from locust_llm_reports.sources.source import Source

_FALSE_ALARMS = 0.005  # of gates, over all the figures that one compares
_DEVIATIONS_IN_AN_INTERVAL = 1.96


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
    # Of many figures, some fall outside their 95% intervals by chance, so the bars are widened.
    tests = sum(len(each.ratios) for c in comparisons for each in c.differences)
    deviations = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(1, tests))
    found = [each for c in comparisons for each in _worse(c, share, deviations)]
    for lost in (cell for source in sources for cell in source.never_measured):
        curve = references.get(lost.key.curve)
        worked = curve and curve.at(lost.level)
        if worked and lost.label != first:
            found.append(Regression(worked, lost, "failed", failure_share(worked), 1.0))
    compared = sum(len(comparison.differences) for comparison in comparisons)
    wanted = sum(len(curve.points) for curve in references.values()) * (len(labels) - 1)
    return RegressionGate(share, found, compared, wanted - compared)


def _worse(comparison: Comparison, share: float, deviations: float) -> Iterator[Regression]:
    power = deviations / _DEVIATIONS_IN_AN_INTERVAL
    for difference in comparison.differences:
        before, after = difference.reference, difference.candidate
        for name, change in difference.ratios.items():
            value, low, high = change
            if name == comparison.figure:
                worse = value < 1 - share and value + (high - value) * power < 1
            else:
                # The latency of a queue that grows tells only how long the cell ran.
                settled = obstacle(before, None) not in ("overload", "not_established")
                worse = settled and value > 1 + share and value * (low / value) ** power > 1
            if worse:
                yield Regression(before, after, name, before.figures[name], after.figures[name])
        failed_before, failed_after = failure_share(before), failure_share(after)
        chance = deviations * math.hypot(_failure_error(before), _failure_error(after))
        least_rise = max(failed_before * share + MOST_FAILURES, chance if failed_before else 0)
        if failed_after - failed_before >= least_rise:
            yield Regression(before, after, "failed", failed_before, failed_after)


def _failure_error(cell: CellSummary) -> float:
    """Return the standard error of the share that failed, doubled as failures come in runs."""
    share, requests = failure_share(cell), cell.figures.get("requests")
    return 2 * math.sqrt(share * (1 - share) / requests) if requests else 0.0
