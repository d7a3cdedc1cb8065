"""Seeded servers of six families, and their truth from long replays."""

import itertools
import math
import random
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml

from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.queue_server import QueueServer, QueueTraits
from locust_llm_core.model.replay import Replay
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.workload.conversations import Conversations
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.timing.arrivals import Arrival
from locust_llm_core.workload.timing.pacing import Ramp

FAMILIES = ("slots", "smooth", "batching", "shedding", "heavy tails", "think time")
INPUT_TOKENS, OUTPUT_TOKENS = 200, 20
_LONG_REPLAY = 8000  # requests, at the least
_DRAWS = 1000
_SETTLING = 0.2  # of a replay


@dataclass
class KnownServer:
    family: str
    number: int
    folder: Path
    chance: random.Random = field(init=False)

    def __post_init__(self):
        self.chance = chance = random.Random(f"{self.family}/{self.number}")
        self.seats = round(math.exp(chance.uniform(math.log(4), math.log(64))))
        self.seconds = chance.uniform(2, 8)  # of a lone request
        self.first_share = chance.uniform(0.05, 0.2)
        self.slowing = chance.uniform(0.5, 3)  # of a request, with every seat taken
        self.longest_queue = chance.choice([0, 0, self.seats // 2])
        self.varies = self.family == "heavy tails" or chance.random() < 0.25
        self.think_s = self.seconds * chance.uniform(0.5, 1.5) if self.family == "think time" else 0
        self.folder.mkdir(parents=True)

    def __str__(self):
        return f"{self.family} {self.number}"

    @property
    def slots(self):
        """N, where the server plainly serves N users at a time."""
        return self.seats if self.family in ("slots", "shedding", "heavy tails") else None

    @property
    def full_at(self):
        """About the users that fill it, to choose levels around."""
        return self.seats * (1 + self.think_s / self.seconds)

    @cached_property
    def profile(self):
        output = OUTPUT_TOKENS
        if self.family == "heavy tails":
            output = {"distribution": "lognormal", "median": 14, "p95": 56, "max": 400}
        elif self.varies:
            output = {"distribution": "uniform", "min": 10, "max": 30}
        fields = {"name": "work", "input_tokens": INPUT_TOKENS, "output_tokens": output}
        if self.think_s:
            fields["think_time"] = {"min": "0.1s", "max": f"{2 * self.think_s - 0.1:.2f}s"}
        path = self.folder / "work.yaml"
        path.write_text(yaml.safe_dump(fields))
        return path

    def start(self):
        if self.family == "batching":
            return self._batching()
        first_s = self.seconds * self.first_share
        token_s = (self.seconds - first_s) / (OUTPUT_TOKENS - 1)
        traits = {"idle_seconds": lambda job: (first_s, token_s * (job.max_tokens - 1))}
        if self.family == "smooth":  # no limit: each request only slows the others

            def slowdown(served):
                return (1 + (served / self.seats) ** 3) ** (1 / 3)

            traits |= {"first_token_slowdown": slowdown, "decode_slowdown": slowdown}
        else:
            traits["seats"] = self.seats
        if self.family == "shedding":
            traits["longest_queue"] = self.longest_queue
        return QueueServer(QueueTraits(**traits))

    def _batching(self):
        step_s = self.seconds / OUTPUT_TOKENS
        token_s = self.slowing * self.seconds / self.seats / (INPUT_TOKENS + OUTPUT_TOKENS)
        limits = Limits(self.seats, 1024, 1_000_000)
        return BatchingServer(limits, lambda step: step_s + token_s * step.tokens)

    @cached_property
    def _conversations(self):
        workload = load_workload(self.profile)
        overheads = dict.fromkeys((part.name for part in workload.parts), 0)
        draw = Conversations(workload, overheads, seed=99, cell=0).draw
        return [draw() for _ in range(_DRAWS if self.varies or self.think_s else 1)]

    def _replay(self):
        conversations = itertools.cycle(self._conversations)  # drawing costs as much as playing
        return Replay(self.start(), lambda _: next(conversations))

    def _settled(self, replay, requests):
        """Play this many requests that succeed, and return the span after the first of them."""
        done = 0
        while done < requests and not replay.exhausted:
            seen = len(replay.ended)
            replay.run_until(replay.now + 10 * self.seconds)
            done += sum(not each.job.refused_with for each in replay.ended[seen:])
        start = _SETTLING * replay.now
        return [each.job for each in replay.ended if each.job.ended_at > start], replay.now - start

    def closed_loop(self, users):
        """Return the true tokens and requests a second."""
        replay = self._replay()
        replay.start_users(Ramp(users, 0.0))
        random_lengths = self.varies or self.think_s
        jobs, seconds = self._settled(replay, max(25 * users, 2500 if random_lengths else 200))
        served = [job for job in jobs if not job.refused_with]
        tokens = sum(job.prompt_tokens + job.max_tokens for job in served)
        return tokens / seconds, len(served) / seconds

    def meets(self, limit, rate):
        """Tell whether Poisson arrivals at this rate keep a p95 limit, with under 1% refused."""
        count = max(_LONG_REPLAY, 150 * self.seats)
        gaps = np.random.default_rng(self.number).exponential(size=count)
        times = np.cumsum(gaps / gaps.mean() / rate).tolist()
        replay = self._replay()
        replay.start_arrivals(map(Arrival, times))
        replay.run_until(math.inf)
        jobs = [each.job for each in replay.ended if each.job.arrived_at > _SETTLING * times[-1]]
        served = [job for job in jobs if not job.refused_with]
        ends = (job.first_token_at if limit.metric == "ttft" else job.ended_at for job in served)
        seconds = [end - job.arrived_at for end, job in zip(ends, served, strict=True)]
        within = np.percentile(seconds, 95) * 1e3 < limit.limit_ms
        return bool(within and len(served) > 0.99 * len(jobs))

    def levels(self):
        """Return a sweep as someone might type it: from under the knee to well past it."""
        chance, factor = self.chance, self.chance.choice([2, 3, 4])
        top = self.full_at * chance.uniform(2, 4)
        levels = {max(1, round(top / factor**step)) for step in range(4)}
        if min(levels) > self.full_at / 2 or chance.random() < 0.5:
            levels.add(1)
        return sorted(levels)

    def slo(self):
        """Return a limit that an idle server meets with room to spare."""
        tail = {"heavy tails": 3.0}.get(self.family, 1.5 if self.varies else 1.0)
        first_s = self.seconds * self.first_share
        if self.family == "batching":
            first_s = self.seconds * (2 / OUTPUT_TOKENS + self.slowing / self.seats)
            tail *= 1 + self.slowing / 2
        if self.chance.random() < 0.3:
            return f"e2e_p95<{self.seconds * tail * self.chance.uniform(1.5, 2.5):.2f}s"
        return f"ttft_p95<{first_s * self.chance.uniform(2.5, 6):.2f}s"
