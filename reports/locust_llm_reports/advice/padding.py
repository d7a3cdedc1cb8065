"""Estimates what each padding gap costs, by replaying a workload through the scheduler.

A TPU pads each step's whole batch of tokens, not each prompt, so the cost depends on how the
scheduler packs prompts and decodes together, and that on the load.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from locust_llm_core.errors import InputError
from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.buckets import padded, token_buckets
from locust_llm_core.model.replay import Replay
from locust_llm_core.model.scheduler import Limits, Step
from locust_llm_core.model.step_times import StepModel
from locust_llm_core.workload.conversations import Conversation, Turn
from locust_llm_core.workload.timing.arrivals import Arrival
from locust_llm_core.workload.timing.pacing import Ramp
from locust_llm_core.workload.workload import Part

_ROUNDS = 3  # of requests for each user, after one of warm-up
_FEWEST_REQUESTS = 200
_MOST_WORK = 1_000_000  # requests in each distinct step, and 20 more for it: about a second
_STRIDE_S = 0.25
AS_GOOD = 0.01


class Lengths(NamedTuple):
    input_tokens: int  # that the prefix cache does not serve
    output_tokens: int


@dataclass
class StepCounts:
    steps: Counter[tuple[int, int]] = field(default_factory=Counter)  # by tokens, and generated
    attention_s: float = 0.0
    work: int = 0


@dataclass(frozen=True)
class Estimate:
    gap: int
    buckets: list[int]
    padding_share: float  # of the tokens that the chips compute
    time_share: float  # of the modelled time; padding is free while memory is the limit


def replay(
    lengths: Sequence[Lengths], users: int, limits: Limits, accelerator: StepModel
) -> StepCounts:
    """Count the steps of a closed loop, after its first round of requests."""
    if (longest := max(map(sum, lengths))) > limits.kv_cache_tokens:
        raise InputError(
            f"A request of {longest:,} tokens does not fit in a KV cache of "
            f"{limits.kv_cache_tokens:,}. Change --hardware, --model or --kv-cache-tokens."
        )
    part, coming = Part(name="padding"), itertools.cycle(lengths)

    def draw(_: Arrival | None) -> Conversation:
        return Conversation(part, [Turn(*next(coming))])

    def count(step: Step, times: int) -> None:
        counts.steps[step.tokens, step.generated] += times
        counts.attention_s += times * accelerator.attention_seconds(step)
        counts.work += step.generated + 20

    played = Replay(BatchingServer(limits, accelerator.step_seconds, count), draw)
    played.start_users(Ramp(users, played.now))
    for requests in (users, max(_FEWEST_REQUESTS, _ROUNDS * users)):
        counts, played.ended = StepCounts(), []
        while len(played.ended) < requests and counts.work < _MOST_WORK:
            played.run_until(played.now + _STRIDE_S)
    return counts


def estimate(
    replays: Sequence[StepCounts], gap: int, limits: Limits, accelerator: StepModel
) -> Estimate:
    """Return what this gap would cost, as a mean over the replays."""
    buckets = token_buckets(limits.max_num_batched_tokens, gap)
    padding_shares, time_shares = [], []
    for played in replays:
        tokens = computed = 0
        exact_s = padded_s = played.attention_s
        for (size, generated), count in played.steps.items():
            bucket = padded(size, buckets)
            tokens += count * size
            computed += count * bucket
            exact_s += count * accelerator.matmul_seconds(size, size, generated)
            padded_s += count * accelerator.matmul_seconds(size, bucket, generated)
        padding_shares.append(1 - tokens / computed)
        time_shares.append(1 - exact_s / padded_s)
    return Estimate(gap, buckets, fmean(padding_shares), fmean(time_shares))


def recommend(estimates: Sequence[Estimate]) -> Estimate:
    """Return the gap with the fewest shapes, among those that are as good as the best."""
    best = min(estimate.time_share for estimate in estimates)
    good = [estimate for estimate in estimates if estimate.time_share <= best + AS_GOOD]
    return min(good, key=lambda estimate: (len(estimate.buckets), estimate.gap))
