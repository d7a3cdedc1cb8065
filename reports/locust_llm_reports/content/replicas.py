"""Sentences about the replicas that a traffic needs, and what they cost."""

from collections.abc import Iterator

from locust_llm_core.flags import flag
from locust_llm_reports.advice.capacity import replicas_for
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.levels import how_to_measure


def replicas_and_cost(result: CurveResult) -> Iterator[str]:
    options, cell = result.source.options, result.planned
    if not (options.target_rate or options.price_per_hour):
        return
    if cell is None:
        yield "No level is known to be safe, so no replicas or cost are quoted."
        return
    where = f"{say.load_of(cell)}, " + ("the cap" if result.shape.cap else "the best level seen")
    if options.target_rate:
        yield from _replicas(result, cell, options.target_rate, where)
    if costs := unit_costs(cell):
        prices = say.listed(f"{say.money(cost)} per {unit}" for unit, cost in costs.items())
        price = say.money(options.price_per_hour or 0)
        yield f"At {price} a replica-hour, it costs {prices} when fully used at {where}."


def why_no_replicas(result: CurveResult) -> str:
    """Return why a curve that has a safe level has no count of replicas."""
    if result.sizing is None:
        lengths = f"{flag('input_tokens')} and {flag('output_tokens')}"
        return f"To count replicas, give {lengths}: requests/s are unknown."
    return (
        "No replicas are quoted: in a replay, requests that arrive at random break the SLO "
        f"at every rate. To check that, {how_to_measure(result, 'rate', 'auto')}"
    )


def _replicas(result: CurveResult, cell: CellSummary, target: float, where: str) -> Iterator[str]:
    options, sizing, needed = result.source.options, result.sizing, result.replicas_needed
    if not (sizing and needed):
        yield why_no_replicas(result)
        return
    cost, each = cell.figures.get("cost_per_hour"), say.number(sizing.per_replica)
    count = say.counted(needed, "replica")
    known = "is predicted" if cell.predicted else "was measured"
    reason = {
        "measured": f"each {known} to be safe at {each} requests/s",
        "replay": f"each can take an estimated {each} requests/s that arrive at random",
        "throughput": f"each completes {each} requests/s at {where}",
    }[sizing.basis]
    yield (
        f"To carry {say.exact(target)} requests/s with {say.exact(options.headroom * 100)}% "
        f"headroom, run {f'at most {count}' if result.replicas_are_at_most else count}"
        f"{f' for {say.money(cost)} an hour' if cost else ''}: {reason}."
    )
    if (bare := replicas_for(target, sizing.per_replica, 0)) != needed:
        yield f"It takes {say.counted(bare, 'replica')} with no headroom."


def replica_doubts(result: CurveResult) -> Iterator[str]:
    """Yield how sure the count of replicas is, and the command that confirms it."""
    if not (result.replicas_needed and result.sizing and result.planned):
        return
    # A prediction has a range of its own, which is wider.
    if (span := result.replicas_between) and span[0] != span[1] and not result.source.predicted:
        yield f"The levels that were measured allow {span[0]} to {span[1]} replicas."
    if (basis := result.sizing.basis) != "measured":
        yield _how_to_confirm(result, result.planned, result.sizing.per_replica, basis == "replay")
    elif result.curve.key.axis == "users":
        rate = say.number(result.sizing.per_replica)
        yield f"The replicas are measured: each is safe at {rate} requests/s that arrive at random."


def _how_to_confirm(result: CurveResult, cell: CellSummary, rate: float, replayed: bool) -> str:
    total = rate * result.source.options.replicas
    # A rate counts conversations, and at all that a server completes, its queue never settles.
    searched = cell.has_turns or not replayed
    confirm = how_to_measure(result, "rate", "auto" if searched else f"{float(f'{total:.3g}'):g}")
    if not replayed:
        return (
            "The replicas are an estimate from throughput alone: only with an SLO does it allow "
            f"for waiting. To measure the highest safe rate, {confirm}"
        )
    return (
        "The replicas are an estimate, from a replay with requests routed at random, as by a "
        f"Kubernetes Service. To confirm it, {confirm}"
    )


def unit_costs(cell: CellSummary) -> dict[str, float]:
    units = ("million_tokens", "million_output_tokens", "million_input_tokens")
    tokens = next((unit for unit in units if f"cost_per_{unit}" in cell.figures), "")
    return {
        unit.replace("_", " "): cell.figures[f"cost_per_{unit}"]
        for unit in (tokens, "thousand_requests")
        if f"cost_per_{unit}" in cell.figures
    }
