"""When an open loop's conversations begin."""

import itertools
import random
from collections.abc import Iterator

import msgspec

from locust_llm_core.workload.workload import Workload


class Arrival(msgspec.Struct, frozen=True):
    at_s: float  # from the start of the cell
    input_tokens: int | None = None  # a trace's own lengths
    output_tokens: int | None = None


def arrivals(
    workload: Workload, level: float, *, seed: int, worker: int, workers: int
) -> Iterator[Arrival]:
    """This worker's share of one sequence, which every worker draws alike.

    `level` is the mean rate per second, or for all_at_once the number of requests. That process
    and a trace come to an end.
    """
    return itertools.islice(_sequence(workload, level, seed), worker, None, workers)


def _sequence(workload: Workload, level: float, seed: int) -> Iterator[Arrival]:
    if trace := workload.trace:
        scale = (workload.trace_rate or level) / level
        rows = itertools.zip_longest(trace.at_s, trace.input_tokens, trace.output_tokens)
        return (Arrival(at_s * scale, inputs, outputs) for at_s, inputs, outputs in rows)
    if workload.process == "all_at_once":
        return itertools.repeat(Arrival(0.0), max(1, round(level)))
    if workload.process == "constant":
        return (Arrival(index / level) for index in itertools.count())
    # A Poisson process is the gamma process whose gaps have a cv of 1.
    generator, variance = random.Random(f"{seed}/arrivals"), workload.cv**2
    gaps = (generator.gammavariate(1 / variance, variance / level) for _ in itertools.count())
    return map(Arrival, itertools.accumulate(gaps, initial=0.0))
