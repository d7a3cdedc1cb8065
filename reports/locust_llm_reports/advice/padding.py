"""Estimates what each padding gap costs, by replaying a workload through the scheduler.

A TPU pads each step's whole batch of tokens, not each prompt, so the cost depends on how the
scheduler packs prompts and decodes together, and that on the load.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from locust_llm_core.errors import InputError
from locust_llm_core.model.accelerator import Accelerator
from locust_llm_core.model.buckets import padded, token_buckets
from locust_llm_core.model.scheduler import Job, Limits, Scheduler

_ROUNDS = 3  # of requests for each user, after one of warm-up
_FEWEST_REQUESTS = 200
_MOST_WORK = 1_000_000  # tokens generated, with 20 more for each step: about a second
AS_GOOD = 0.01


class Lengths(NamedTuple):
    input_tokens: int  # that the prefix cache does not serve
    output_tokens: int


@dataclass(frozen=True)
class Replay:
    steps: Counter[tuple[int, int]]  # by tokens in the step, and tokens generated
    attention_s: float


@dataclass(frozen=True)
class Estimate:
    gap: int
    buckets: list[int]
    padding_share: float  # of the tokens that the chips compute
    time_share: float  # of the modelled time; padding is free while memory is the limit


def replay(
    lengths: Sequence[Lengths], users: int, limits: Limits, accelerator: Accelerator
) -> Replay:
    """A closed loop whose users start one by one, over about a request's duration."""
    if (longest := max(map(sum, lengths))) > limits.kv_cache_tokens:
        raise InputError(
            f"A request of {longest:,} tokens does not fit in a KV cache of "
            f"{limits.kv_cache_tokens:,}. Change --hardware, --model or --kv-cache-tokens."
        )
    scheduler, coming = Scheduler(limits), itertools.cycle(lengths)
    ramp_steps = fmean(length.output_tokens for length in lengths)
    steps: Counter[tuple[int, int]] = Counter()
    attention_s, started, finished, work, returning = 0.0, 0, 0, 0, 0
    warm = False
    for index in itertools.count(1):
        joining = min(users, 1 + int(users * index / ramp_steps)) - started
        scheduler.waiting.extend(Job(*next(coming)) for _ in range(joining + returning))
        started += joining
        step = scheduler.step()
        steps[step.tokens, step.generated] += 1
        attention_s += accelerator.attention_seconds(step)
        returning = len(step.finished)
        finished += returning
        work += step.generated + 20
        if not warm and (finished >= users or work > _MOST_WORK):
            warm, steps, attention_s, finished, work = True, Counter(), 0.0, 0, 0
        elif warm and (finished >= max(_FEWEST_REQUESTS, _ROUNDS * users) or work > _MOST_WORK):
            break
    return Replay(steps, attention_s)


def estimate(
    replays: Sequence[Replay], gap: int, limits: Limits, accelerator: Accelerator
) -> Estimate:
    """The mean over the replays."""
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
    """The fewest shapes to compile, among the gaps that are as good as the best."""
    best = min(estimate.time_share for estimate in estimates)
    good = [estimate for estimate in estimates if estimate.time_share <= best + AS_GOOD]
    return min(good, key=lambda estimate: (len(estimate.buckets), estimate.gap))
