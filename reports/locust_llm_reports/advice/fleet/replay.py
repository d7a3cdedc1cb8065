"""A fleet under an autoscaler, played one decision of the HPA at a time.

Requests are routed at random, so each ready replica gets an equal share of the rate. The admission
limit keeps queues short, so a replica is taken to settle at once.
"""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from locust_llm_reports.advice.autoscaling.admission import UNROUTING_S
from locust_llm_reports.advice.autoscaling.autoscaler import (
    DOUBLING_S,
    PATIENCE_S,
    STEP_S,
    WINDOW_S,
    Autoscaler,
    Metrics,
)
from locust_llm_reports.advice.fleet.replica import Replica

SCRAPE_DELAY_S = 30  # a scrape, and then a rule or KEDA's poll
_ROUNDING = 1 + 1e-9
_TOTALS = 4  # in flight, waiting, completed, offered


@dataclass
class Course:
    """One entry a step in each list, and `_TOTALS` a step in `totals`."""

    rates: list[float]
    replicas: list[int]  # asked for, and so billed
    ready: list[int]
    wishes: list[int]
    # The fleet's running totals, from which a window's mean is one subtraction.
    totals: "array[float]"

    def part(self, start: int, end: int | None = None) -> "Course":
        kept = slice(start, end)
        return Course(
            self.rates[kept],
            self.replicas[kept],
            self.ready[kept],
            self.wishes[kept],
            self.totals[start * _TOTALS : end and end * _TOTALS],
        )

    def kept_between(self, fewest: int, most: int) -> "Course":
        """Return it with the replicas of each step in that range. Its metrics stay as they were."""
        replicas, ready = (
            np.fromiter(counts, int).clip(fewest, most).tolist()
            for counts in (self.replicas, self.ready)
        )
        return replace(self, replicas=replicas, ready=ready)


class Fleet:
    def __init__(self, replica: Replica, autoscaler: Autoscaler, startup_s: float) -> None:
        self.replica, self.autoscaler = replica, autoscaler
        self._e2e_s = replica.e2e_s(replica.safe_rate)
        self._startup = math.ceil(startup_s / STEP_S)
        self._window = WINDOW_S // STEP_S
        # A request is counted when it ends.
        self._delay = round((SCRAPE_DELAY_S + self._e2e_s) / STEP_S)
        # In steps: until a replica can be there for a rise, and until the metrics showed all of it.
        self.soonest_help = self._delay + self._startup
        self.reaction = self.soonest_help + self._window
        self.memory = 2 + max(self.reaction, max(DOUBLING_S, PATIENCE_S) // STEP_S)

    def settled_at(self, rate: float) -> Course:
        """Return `memory` steps of a fleet that has long carried this rate."""
        scaler = self.autoscaler
        needed = math.ceil(rate / (scaler.thresholds.requests_per_s or math.inf) / _ROUNDING)
        count = min(max(needed, scaler.min_replicas), scaler.max_replicas)
        course = Course([rate], [count], [count], [count], array("d", [0.0] * _TOTALS))
        for _ in range(self.memory - 1):
            course.replicas.append(count)
            course.wishes.append(count)
            self._serve(course, rate, count)
        return course

    def play(self, course: Course, rates: Iterable[float]) -> None:
        """Add a step to the course for each rate."""
        scaler, replicas, wishes = self.autoscaler, course.replicas, course.wishes
        for rate in rates:
            wishes.append(scaler.wish(self._metrics(course), replicas[-1], course.ready[-1]))
            replicas.append(scaler.scale(replicas, wishes))
            # Kubernetes removes the pods that are not ready first, newest first.
            self._serve(course, rate, min(replicas[-1 - self._startup :]))

    def _serve(self, course: Course, rate: float, ready: int) -> None:
        in_flight, waiting, completed, _ = self.replica.at(rate / ready)
        totals = course.totals
        course.rates.append(rate)
        course.ready.append(ready)
        totals.fromlist(
            [
                totals[-4] + ready * in_flight,
                totals[-3] + ready * waiting,
                totals[-2] + ready * completed,
                totals[-1] + rate,
            ]
        )

    def _metrics(self, course: Course) -> Metrics:
        steps, totals = self._window, course.totals
        new = len(totals) - (1 + self._delay) * _TOTALS
        old = new - steps * _TOTALS
        held = totals[new] - totals[old]
        return Metrics(
            held / steps,
            (totals[new + 1] - totals[old + 1]) / steps,
            held / (totals[new + 2] - totals[old + 2]),
            (totals[new + 3] - totals[old + 3]) / steps,
        )

    def outside_slo(self, course: Course, lost: int = 0) -> list[int]:
        """Return the steps in which a replica gets more than its safe rate, with `lost` gone."""
        left = np.maximum(0, np.fromiter(course.ready, float) - lost)
        carried = left * (self.replica.safe_rate * _ROUNDING)
        return np.flatnonzero(np.fromiter(course.rates, float) > carried).tolist()

    def shed(self, course: Course) -> float:
        """Return the requests that are more than the ready replicas can complete."""
        completed = np.fromiter(course.ready, float) * self.replica.capacity
        return STEP_S * float(np.maximum(0, np.fromiter(course.rates, float) - completed).sum())

    def refused_share(self, course: Course) -> float:
        """Return the share of requests that find their replica full, by chance or by overload."""
        steps = zip(course.rates, course.ready, strict=True)
        refused = sum(rate * self.replica.at(rate / ready).refused_share for rate, ready in steps)
        return refused / (sum(course.rates) or 1)

    def mean_billed(self, course: Course) -> float:
        """Return the mean number of replicas that are starting, ready or draining."""
        ready = course.ready
        removed = float(np.maximum(0, -np.diff(np.fromiter(ready, float))).sum())
        draining = removed * (UNROUTING_S + self._e2e_s) / STEP_S
        return (sum(course.replicas) + draining) / len(ready)
