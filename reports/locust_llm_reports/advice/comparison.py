"""Sets each label beside a reference label, workload by workload."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from locust_llm_reports.advice.capacity import best_safe_cell
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import THROUGHPUTS, Ratio, ratio

ALIKE = 1.05  # a smaller ratio decides nothing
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
    figure: str  # the throughput that both have
    differences: list[Difference]
    best: tuple[CellSummary | None, CellSummary | None]  # each one's best safe cell
    advantage: Ratio | None  # the candidate's there: per replica, or per cost if prices differ
    by_cost: bool
    not_comparable: list[str]  # why the two may not be comparable


def compare(results: Sequence[CurveResult], baseline_label: str | None = None) -> list[Comparison]:
    """The reference is --baseline, or else the first label that ran the workload."""
    comparisons = []
    for key in dict.fromkeys(result.curve.key for result in results):
        rivals = [result for result in results if result.curve.key == key]
        reference = next((f for f in rivals if f.curve.label == baseline_label), rivals[0])
        for candidate in rivals:
            if candidate is not reference and (figure := _shared_figure(reference, candidate)):
                comparisons.append(_compare(reference, candidate, figure))
    return comparisons


def _shared_figure(*results: CurveResult) -> str | None:
    cells = [cell for result in results for cell in result.curve.points]
    return next((name for name in THROUGHPUTS if all(name in c.figures for c in cells)), None)


def _compare(reference: CurveResult, candidate: CurveResult, figure: str) -> Comparison:
    pairs = [(c, other) for c in reference.curve.points if (other := candidate.curve.at(c.level))]
    differences = [Difference(*pair, dict(_ratios(*pair, figure))) for pair in pairs]
    both = (reference, candidate)
    # A curve that was cut short while still rising must not lose to one that went further.
    rising = (f for f in both if f.shape.kind in ("still_scaling", "one_level"))
    unbounded = (f for f in rising if not (f.shape.cap or f.failed_above))
    highest = min((f.curve.points[-1].level for f in unbounded), default=math.inf)
    before, after = (best_safe_cell(f.curve, f.slo, highest) for f in both)
    advantage = ratio(after, before, figure) if before and after else None
    old, new = (result.source.options for result in both)
    scale = old.replicas / new.replicas
    by_cost = False
    if old.price_per_hour and new.price_per_hour and old.price_per_hour != new.price_per_hour:
        scale, by_cost = scale * old.price_per_hour / new.price_per_hour, True
    if advantage:
        advantage = Ratio(*(bound * scale for bound in advantage))
    not_comparable = list(_setup_differences(reference, candidate))
    if not differences:
        not_comparable.append("they have no valid level in common")
    return Comparison(
        reference,
        candidate,
        figure,
        differences,
        (before, after),
        advantage,
        by_cost,
        not_comparable,
    )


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
    profiles = result.source.info.profiles if result.source.info else []
    key = result.curve.key
    named = [profile for profile in profiles if profile.get("name") == key.profile]
    # A context sweep keeps one profile for each length.
    exact = (profile for profile in named if profile.get("input_tokens") == key.input_tokens)
    profile = next(exact, named[0] if named else {})
    return {name: value for name, value in profile.items() if name not in ("slo", "description")}
