"""A fleet under an autoscaler, played one decision of the HPA at a time.

Requests are routed at random, so each ready replica gets an equal share of the rate. The admission
limit keeps queues short, so a replica is taken to settle at once.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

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


@dataclass
class Course:
    """One entry a step in each list."""

    rates: list[float]
    replicas: list[int]  # asked for, and so billed
    ready: list[int]
    wishes: list[int]
    # The fleet's running totals, from which a window's mean is one subtraction.
    totals: list[tuple[float, float, float, float]]  # in flight, waiting, completed, offered

    def part(self, start: int, end: int | None = None) -> "Course":
        kept = slice(start, end)
        return Course(
            self.rates[kept],
            self.replicas[kept],
            self.ready[kept],
            self.wishes[kept],
            self.totals[kept],
        )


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
        course = Course([rate], [count], [count], [count], [(0.0, 0.0, 0.0, 0.0)])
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
        state, before = self.replica.at(rate / ready), course.totals[-1]
        course.rates.append(rate)
        course.ready.append(ready)
        course.totals.append(
            (
                before[0] + ready * state.in_flight,
                before[1] + ready * state.waiting,
                before[2] + ready * state.completed_per_s,
                before[3] + rate,
            )
        )

    def _metrics(self, course: Course) -> Metrics:
        steps = self._window
        new, old = course.totals[-1 - self._delay], course.totals[-1 - self._delay - steps]
        held = new[0] - old[0]
        return Metrics(
            held / steps,
            (new[1] - old[1]) / steps,
            held / (new[2] - old[2]),
            (new[3] - old[3]) / steps,
        )

    def outside_slo(self, course: Course, lost: int = 0) -> list[int]:
        """Return the steps in which a replica gets more than its safe rate, with `lost` gone."""
        safe_rate = self.replica.safe_rate * _ROUNDING
        steps = enumerate(zip(course.rates, course.ready, strict=True))
        return [step for step, (rate, ready) in steps if rate > max(0, ready - lost) * safe_rate]

    def shed(self, course: Course) -> float:
        """Return the requests that are more than the ready replicas can complete."""
        steps = zip(course.rates, course.ready, strict=True)
        return STEP_S * sum(max(0.0, rate - n * self.replica.capacity) for rate, n in steps)

    def refused_share(self, course: Course) -> float:
        """Return the share of requests that find their replica full, by chance or by overload."""
        steps = zip(course.rates, course.ready, strict=True)
        refused = sum(rate * self.replica.at(rate / ready).refused_share for rate, ready in steps)
        return refused / (sum(course.rates) or 1)

    def mean_billed(self, course: Course) -> float:
        """Return the mean number of replicas that are starting, ready or draining."""
        ready = course.ready
        removed = sum(max(0, before - after) for before, after in pairwise(ready))
        draining = removed * (UNROUTING_S + self._e2e_s) / STEP_S
        return (sum(course.replicas) + draining) / len(ready)
