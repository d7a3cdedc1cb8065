"""Single cells on servers whose true figures come from a long replay."""

import math
import random
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from virtual import VirtualRun

from locust_llm_core.model import roofline
from locust_llm_core.model.accelerator import Accelerator
from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.buckets import token_buckets
from locust_llm_core.model.queue_server import QueueServer, QueueTraits
from locust_llm_core.model.replay import Replay
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.model.transformer import find_model
from locust_llm_core.workload.conversations import Conversations
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_core.workload.timing.pacing import Ramp

FIXED = "input_tokens: 500\noutput_tokens: 100\n"
VARIED = """input_tokens: {distribution: lognormal, median: 400, p95: 1200, max: 3000}
output_tokens: {distribution: lognormal, median: 80, p95: 250, max: 600}
"""
THINKING = (
    VARIED + "turns: {distribution: uniform, min: 2, max: 4}\nthink_time: {min: 1s, max: 5s}\n"
)


@dataclass(frozen=True)
class Queue:
    """A request of 500 tokens in and 100 out takes `seconds` alone, a tenth of it in prefill."""

    seats: float = math.inf
    seconds: float = 1.0
    cv: float = 0.0  # of a lognormal factor on each request's time
    half_speed_at: float = math.inf  # requests being served
    longest_queue: float = math.inf

    def __call__(self, seed=0):
        chance, sigma = random.Random(seed), math.sqrt(math.log(1 + self.cv**2))

        def idle_seconds(job):
            seconds = self.seconds * chance.lognormvariate(-(sigma**2) / 2, sigma)
            return 0.1 * seconds * job.prompt_tokens / 500, 0.9 * seconds * job.max_tokens / 100

        return QueueServer(
            QueueTraits(
                seats=self.seats,
                longest_queue=self.longest_queue,
                idle_seconds=idle_seconds,
                decode_slowdown=lambda served: 1 + (served - 1) / self.half_speed_at,
            )
        )


@dataclass(frozen=True)
class Batching:
    """vLLM's scheduler, with steps that grow with their tokens and the KV cache that they read."""

    seqs: int = 256
    kv_tokens: int = 10**6
    step_s: float = 0.04

    def __call__(self, seed=0):
        def step_seconds(step):
            return self.step_s * (max(1, step.tokens / 250) + sum(step.decodes) / 80_000)

        return BatchingServer(Limits(self.seqs, 2048, self.kv_tokens), step_seconds)


@dataclass(frozen=True)
class Simulated:
    """The model that `locust-llm simulate` serves, with its default flags."""

    kv_tokens: int | None = None

    def __call__(self, seed=0):
        model, chips = find_model("gemma-3-12b", "--model"), roofline.parse_hardware("v6e-2x2")
        limits = Limits(512, 8192, self.kv_tokens or roofline.kv_cache_tokens(model, chips))
        steps = Accelerator(model, chips, token_buckets(8192, 0))
        return BatchingServer(limits, steps.step_seconds)


@dataclass(frozen=True)
class Case:
    server: Queue | Batching | Simulated
    profile: str = FIXED
    users: int | None = None
    rate: float | None = None

    def at_share_of_capacity(self, share, folder):
        """Return the case at a rate. Its `users` must be enough to keep the server full."""
        profile = self.profile.partition("think_time")[0]
        capacity = truth(replace(self, profile=profile), folder)["conversations_per_s"]
        return replace(self, users=None, rate=round(share * capacity, 4))

    def profile_in(self, folder):
        path = folder / f"{abs(hash(self.profile))}.yaml"
        path.write_text("name: case\n" + self.profile)
        return str(path)

    def measure(self, folder, seed=0, **typed):
        """Return the cell, and the seconds that it took."""
        out = folder / f"run-{random.getrandbits(60)}"
        load = {"users": self.users} if self.users else {"rate": self.rate}
        options = load | typed | {"profile": self.profile_in(folder), "seed": seed}
        run = VirtualRun(out, self.server(seed), **options)
        return run.source().cells[0], run.seconds


@cache
def truth(case, folder, requests=20_000):
    """Return a long run's figures, by summary.csv's names."""
    workload = load_workload(case.profile_in(folder))
    replay = Replay(case.server(-1), Conversations(workload, {"case": 0}, seed=99, cell=1).draw)
    if case.users:
        replay.start_users(Ramp(case.users, 0))
    else:
        replay.start_arrivals(arrivals(workload, case.rate, seed=99, worker=0, workers=1))
    while sum(not played.job.refused_with for played in replay.ended) < requests:
        replay.run_until(1.2 * replay.now + 10)
    start = replay.now / 10
    kept = [p for p in replay.ended if p.job.ended_at >= start and not p.job.refused_with]
    jobs, seconds = [played.job for played in kept], replay.now - start
    # A long open loop still has chance in its count, and its true rate is known.
    if case.rate:
        seconds = sum(p.turn == 1 for p in replay.ended if p.job.ended_at >= start) / case.rate
    figures = {
        "conversations_per_s": sum(played.turn == 1 for played in kept) / seconds,
        "requests_per_s": len(jobs) / seconds,
        "total_tokens_per_s": sum(job.prompt_tokens + job.max_tokens for job in jobs) / seconds,
    }
    latencies = {
        "ttft": [job.first_token_at - job.arrived_at for job in jobs],
        "tpot": [(job.ended_at - job.first_token_at) / max(1, job.max_tokens - 1) for job in jobs],
        "e2e": [job.ended_at - job.arrived_at for job in jobs],
    }
    for metric, values in latencies.items():
        for percent in (50, 95):
            figures[f"{metric}_p{percent}_ms"] = float(np.percentile(values, percent)) * 1e3
    return figures


def covered(cell, figures):
    """Return, for each figure that has an interval, whether it holds the truth."""
    intervals = cell.intervals.items()
    return {
        name: low <= figures[name] <= high for name, (low, high) in intervals if name in figures
    }


# Each server, with its profile and the users that keep it full.
KINDS = {
    "slots": [
        Case(Queue(8, 2), FIXED, 16),
        Case(Queue(64, 10), FIXED, 128),
        Case(Queue(20, 4, cv=0.1), FIXED, 40),
        Case(Queue(16, 4), VARIED, 32),
    ],
    "smooth curves": [
        Case(Queue(128, 2, half_speed_at=10), FIXED, 160),
        Case(Queue(64, 3, cv=0.2, half_speed_at=4), VARIED, 96),
    ],
    "continuous batching": [
        Case(Batching(32), FIXED, 64),
        Case(Batching(kv_tokens=12_000), FIXED, 48),
        Case(Batching(24), VARIED, 48),
    ],
    "shedding": [Case(Queue(16, 2, cv=0.3, longest_queue=24), FIXED, 36)],
    "heavy tails": [Case(Queue(8, 2, cv=1.2), FIXED, 16), Case(Queue(48, 5, cv=0.8), VARIED, 96)],
    "think time": [Case(Queue(24, 2, cv=0.1), THINKING, 64)],
}
