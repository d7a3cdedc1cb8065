"""Ranks the variants of one server by the most work that each does safely."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from locust_llm_core.runfolder.tried import Tried
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.curves.safety import obstacle

_ALIKE = 1.03


@dataclass(frozen=True)
class Ranked:
    tried: Tried
    results: list[CurveResult]  # one for each curve that it measured
    # The geometric mean, over the curves, of the throughput at the safe load. 0 if one has none.
    score: float
    score_high: float

    @property
    def unjudged(self) -> bool:
        """It has no safe level, but one of its cells had too few requests to check the SLO."""
        return any(
            obstacle(cell, result.slo) == "slo_unmeasured"
            for result in self.results
            if not result.planned
            for cell in result.curve.points
        )

    def is_like(self, best: "Ranked") -> bool:
        """Tell whether the measurements leave it as good as the best."""
        return bool(self.score) and max(self.score * _ALIKE, self.score_high) >= best.score


def rank(tried: Sequence[Tried], results: Sequence[CurveResult]) -> list[Ranked]:
    """Return the best first. A variant that lacks a curve of the others ranks with no score."""
    curves = {result.curve.key for result in results}
    ranked = []
    for each in tried:
        own = [result for result in results if result.source.path == Path(each.folder)]
        rates = [_safe_throughput(result) for result in own]
        if own and len(own) == len(curves) and all(value for value, _ in rates):
            score, high = map(geometric_mean, zip(*rates, strict=True))
            ranked.append(Ranked(each, own, score, high))
        else:
            ranked.append(Ranked(each, own, 0.0, 0.0))
    return sorted(ranked, key=lambda each: (-each.score, not each.results))


def _safe_throughput(result: CurveResult) -> tuple[float, float]:
    if not (cell := result.planned):
        return 0.0, 0.0
    if cell.rate:  # what was offered and kept up with, free of the luck of the arrivals
        return cell.rate, cell.rate
    value = result.curve.throughput(cell)
    return value, cell.intervals.get(result.curve.figure, (value, value))[1]
