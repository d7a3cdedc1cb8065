"""When an open loop's conversations begin."""

import itertools
import random
from collections.abc import Iterator

import msgspec

from locust_llm_core.workload.timing.following import following
from locust_llm_core.workload.workload import Workload

_MOST_IN_A_PERIOD = 40_000  # chance moves a count this large by half a percent


class Arrival(msgspec.Struct, frozen=True):
    at_s: float  # from the start of the cell
    input_tokens: int | None = None  # a trace's own lengths
    output_tokens: int | None = None
    row: int | None = None  # of the trace


def arrivals(
    workload: Workload,
    level: float,
    *,
    seed: int,
    worker: int,
    workers: int,
    period_s: float | None = None,
) -> Iterator[Arrival]:
    """This worker's share of one sequence, which every worker draws alike.

    `level` is the mean rate per second, or for all_at_once the number of requests. That process
    and a trace come to an end. Random gaps repeat after `period_s`, so that a window of that length
    holds the rate's own count wherever it begins.
    """
    return itertools.islice(_sequence(workload, level, seed, period_s), worker, None, workers)


def _sequence(
    workload: Workload, level: float, seed: int, period_s: float | None
) -> Iterator[Arrival]:
    if workload.traffic:
        steady = _sequence(msgspec.structs.replace(workload, traffic=[]), 1.0, seed, None)
        return map(Arrival, following(workload.traffic, (each.at_s for each in steady)))
    if trace := workload.trace:
        scale = (workload.trace_rate or level) / level
        rows = itertools.zip_longest(trace.at_s, trace.input_tokens, trace.output_tokens)
        return (
            Arrival(at_s * scale, inputs, outputs, row)
            for row, (at_s, inputs, outputs) in enumerate(rows)
        )
    if workload.process == "all_at_once":
        return itertools.repeat(Arrival(0.0), max(1, round(level)))
    if workload.process == "constant":
        return (Arrival(index / level) for index in itertools.count())
    # A Poisson process is the gamma process whose gaps have a cv of 1.
    generator, variance = random.Random(f"{seed}/arrivals"), workload.cv**2
    gaps: Iterator[float] = (
        generator.gammavariate(1 / variance, variance / level) for _ in itertools.count()
    )
    if period_s and 2 <= level * period_s <= _MOST_IN_A_PERIOD:
        drawn = list(itertools.islice(gaps, round(level * period_s)))
        if total_s := sum(drawn):
            gaps = itertools.cycle([gap * len(drawn) / level / total_s for gap in drawn])
    return map(Arrival, itertools.accumulate(gaps, initial=0.0))
