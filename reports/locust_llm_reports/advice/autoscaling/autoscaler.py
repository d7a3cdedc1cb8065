"""The autoscaler that the manifests describe, and what Kubernetes' HPA does with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from locust_llm_reports.advice.autoscaling.thresholds import Thresholds

STEP_S = 15  # between two scrapes, and between two decisions of the HPA
WINDOW_S = 120  # that each metric is averaged over
TOLERANCE = 0.1  # the HPA's default
DOUBLING_S = 300
PATIENCE_S = 300  # that fewer replicas must have been enough for, before one goes
SHRINKING_S = 120
SHRINKING_PERCENT = 10  # or one replica, if that is more

_SHORTEST_DOUBLING_S = 60


class Metrics(NamedTuple):
    """The whole fleet's, as its queries give them."""

    in_flight: float
    waiting: float
    e2e_s: float
    requests_per_s: float  # completed and refused


@dataclass(frozen=True)
class Autoscaler:
    thresholds: Thresholds
    min_replicas: int
    max_replicas: int
    doubling_s: int = DOUBLING_S

    def wish(self, metrics: Metrics, replicas: int, ready: int) -> int:
        """Return the replicas that the most demanding metric asks for."""
        thresholds = self.thresholds
        asked = [metrics.in_flight / thresholds.in_flight, metrics.waiting / thresholds.waiting]
        if thresholds.requests_per_s:
            asked.append(metrics.requests_per_s / thresholds.requests_per_s)
        if thresholds.latency and thresholds.latency.metric == "e2e":
            asked.append(ready * metrics.e2e_s / thresholds.latency.threshold_s)
        most = max(asked)
        return replicas if abs(most / replicas - 1) <= TOLERANCE else math.ceil(most - 1e-9)

    def scale(self, replicas: Sequence[int], wishes: Sequence[int]) -> int:
        """Return the next step's replicas, given those of each step so far and the wishes."""
        now = replicas[-1]
        if wishes[-1] > now:
            wanted = max(now, min(wishes[-1], 2 * replicas[-self.doubling_s // STEP_S]))
        elif (patient := max(wishes[-PATIENCE_S // STEP_S :])) < now:
            before = replicas[-SHRINKING_S // STEP_S]
            least = min(before - 1, before * (100 - SHRINKING_PERCENT) // 100)
            wanted = min(now, max(patient, least))
        else:
            wanted = now
        return min(max(wanted, self.min_replicas), self.max_replicas)


def doubling_for(startup_s: float) -> int:
    """Return how often the fleet may double: twice while its first new replicas start."""
    steps = math.ceil(startup_s / 2 / STEP_S)
    return min(DOUBLING_S, max(_SHORTEST_DOUBLING_S, steps * STEP_S))
