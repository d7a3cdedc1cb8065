"""Sets each label beside a reference label, workload by workload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from locust_llm_reports.advice.picks import Ranking, rank
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import THROUGHPUTS, Ratio, ratio

_STATISTICS = ("p95", "p50", "mean", "p99", "p90")


@dataclass(frozen=True)
class Difference:
    """One level of both curves. Ratios are the candidate's figure over the reference's."""

    reference: CellSummary
    candidate: CellSummary
    ratios: dict[str, Ratio]  # throughput, and one figure each for TTFT and E2E


@dataclass(frozen=True)
class Comparison:
    reference: CurveResult
    candidate: CurveResult
    differences: list[Difference]
    ranking: Ranking  # of all the labels that ran this workload
    not_comparable: list[str]  # why the two may not be comparable

    @property
    def figure(self) -> str:
        """The throughput that they all have."""
        return self.ranking.figure


def compare(results: Sequence[CurveResult], baseline_label: str | None = None) -> list[Comparison]:
    """The reference is --baseline, or else the first label that ran the workload."""
    comparisons = []
    for key in dict.fromkeys(result.curve.key for result in results):
        figure, rivals = _sharing_a_figure([each for each in results if each.curve.key == key])
        if len(rivals) < 2:
            continue
        ranking = rank(rivals, figure)
        reference = next((r for r in rivals if r.curve.label == baseline_label), rivals[0])
        comparisons += [_compare(reference, r, ranking) for r in rivals if r is not reference]
    return comparisons


def _sharing_a_figure(results: Sequence[CurveResult]) -> tuple[str, list[CurveResult]]:
    """Return the throughput that the most curves have, and those curves."""
    having = {
        name: [r for r in results if all(name in cell.figures for cell in r.curve.points)]
        for name in THROUGHPUTS
    }
    return max(having.items(), key=lambda pair: len(pair[1]))


def _compare(reference: CurveResult, candidate: CurveResult, ranking: Ranking) -> Comparison:
    pairs = [(c, other) for c in reference.curve.points if (other := candidate.curve.at(c.level))]
    differences = [Difference(*pair, dict(_ratios(*pair, ranking.figure))) for pair in pairs]
    not_comparable = list(_setup_differences(reference, candidate))
    if not (reference.curve.points and candidate.curve.points):
        not_comparable.append("one of them has no valid level")
    return Comparison(reference, candidate, differences, ranking, not_comparable)


def _ratios(before: CellSummary, after: CellSummary, figure: str) -> Iterator[tuple[str, Ratio]]:
    names = [figure]
    for metric in ("ttft", "e2e"):
        columns = [f"{metric}_{statistic}_ms" for statistic in _STATISTICS]
        shared = [name for name in columns if name in before.figures and name in after.figures]
        bounded = [name for name in shared if name in before.intervals and name in after.intervals]
        # Our own cells lack a latency's interval only when they have too few requests to judge.
        names += (bounded if before.intervals and after.intervals else shared)[:1]
    for name in names:
        if change := ratio(after, before, name):
            yield name, change


def _setup_differences(reference: CurveResult, candidate: CurveResult) -> Iterator[str]:
    one, other = reference.source, candidate.source
    if one.simulated != other.simulated:
        yield "only one of them is simulated"
    if one.options.replicas != other.options.replicas:
        yield "they ran on different numbers of replicas"
    if reference.slo != candidate.slo:
        yield "their SLOs differ (give the report one --slo)"
    if (one.info is None) != (other.info is None):
        yield "one was imported, and its tool may define the figures differently"
    if one.info and other.info:
        if one.info.server.time_scale != other.info.server.time_scale:
            yield "their clocks ran at different speeds"
        if len({m.options.get("transport") == "openai" for m in (one.info, other.info)}) > 1:
            yield "they used different transports"
        old, new = _profile(reference), _profile(candidate)
        if changed := sorted(name for name in old | new if old.get(name) != new.get(name)):
            yield f"their profiles differ in {', '.join(changed)}"


def _profile(result: CurveResult) -> dict[str, Any]:
    profile = result.source.profile_of(result.curve.key)
    return {name: value for name, value in profile.items() if name not in ("slo", "description")}
