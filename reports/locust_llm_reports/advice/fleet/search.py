"""Finds the cheapest autoscaler that passes a test, by its fewest replicas and its rate."""

import bisect
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from locust_llm_reports.advice.autoscaling.autoscaler import TOLERANCE, Autoscaler, doubling_for
from locust_llm_reports.advice.autoscaling.thresholds import (
    IN_FLIGHT_SHARE,
    Thresholds,
    rounded_rate,
)
from locust_llm_reports.advice.fleet.replay import Course, Fleet
from locust_llm_reports.advice.fleet.replica import Replica
from locust_llm_reports.advice.fleet.trial import Demand, Trial

_NEXT_RATE = 0.93  # of the one before
_LOWEST_SHARE = 0.25  # of the safe rate, at the height of the spike
_MOST_DAYS_IN_FULL = 2  # past that, a replay for every floor that is tried would take minutes


class Search:
    def __init__(
        self,
        replica: Replica,
        measured: Thresholds,
        demand: Demand,
        *,
        startup_s: float,
        headroom: float,
        max_replicas: int,
    ) -> None:
        self._replica, self._demand, self._startup_s = replica, demand, startup_s
        self._thresholds = _at_safe_rate(measured, replica)
        self._max_replicas = max_replicas
        self._highest_rate = replica.safe_rate * min(1 - headroom, 1 / (1 + TOLERANCE))
        self._is_long = demand.days > _MOST_DAYS_IN_FULL
        self._trial = lru_cache(maxsize=4)(self._estimate if self._is_long else self._play)
        self._with_floor_of_one: dict[float, Course] = {}

    def fixed(self, replicas: int) -> Trial:
        # The estimate is exact here, since the metrics decide nothing.
        return self._trial(rounded_rate(self._highest_rate), replicas, replicas)

    def cheapest(self, passes: Callable[[Trial], bool]) -> Trial | None:
        """Return the trial that passes with the fewest replicas on average.

        A lower rate keeps more replicas at every hour, so it pays only if it lowers the floor.
        """
        best: Trial | None = None
        floor = self._max_replicas + 1
        mean_rate = statistics.fmean(self._demand.rates)
        for rate in self._rates():
            at_least = min(self._max_replicas, mean_rate / rate / (1 + TOLERANCE))
            if floor == 1 or (best and at_least >= best.mean_replicas):
                break
            if passes(self._trial(rate, floor - 1, self._max_replicas)):
                floor = self._lowest_floor(rate, floor - 1, passes)
                trial = self._trial(rate, floor, self._max_replicas)
                if not best or trial.mean_replicas < best.mean_replicas:
                    best = trial
            elif not best:  # not even with every replica always there
                break
        if not best:
            return None
        best = self._with_raised_floor(best, passes)
        return self._confirmed(best, passes) if self._is_long else best

    def _confirmed(self, estimate: Trial, passes: Callable[[Trial], bool]) -> Trial | None:
        """Return its replay in full, with a higher floor if the estimate's does not pass."""
        rate = estimate.autoscaler.thresholds.requests_per_s or 0.0
        floor, rise = estimate.autoscaler.min_replicas, 1
        while not passes(trial := self._play(rate, floor, self._max_replicas)):
            if floor == self._max_replicas:
                return None
            floor, rise = min(floor + rise, self._max_replicas), 2 * rise
        return trial

    def _with_raised_floor(self, trial: Trial, passes: Callable[[Trial], bool]) -> Trial:
        """Return it with the floor at the fewest that it ever runs, so that it starts safe."""
        rate = trial.autoscaler.thresholds.requests_per_s or 0.0
        raised = self._trial(rate, min(trial.course.replicas), self._max_replicas)
        return raised if passes(raised) else trial

    def _lowest_floor(self, rate: float, enough: int, passes: Callable[[Trial], bool]) -> int:
        def is_enough(floor: int) -> bool:
            return passes(self._trial(rate, floor, self._max_replicas))

        if enough == 1 or is_enough(1):
            return 1
        return bisect.bisect_left(range(enough), True, lo=2, key=is_enough)

    def _rates(self) -> Iterator[float]:
        rate = self._highest_rate
        yield rounded_rate(rate)
        lowest = _LOWEST_SHARE * self._replica.safe_rate / self._demand.spike.max()
        while (rate := rate * _NEXT_RATE) > lowest:
            yield rounded_rate(rate)

    def _play(self, rate: float, fewest: int, most: int) -> Trial:
        return Trial(self._fleet(rate, fewest, most), self._demand)

    def _estimate(self, rate: float, fewest: int, most: int) -> Trial:
        """Return the replay with a floor of one replica, held within these bounds."""
        if rate not in self._with_floor_of_one:
            self._with_floor_of_one[rate] = self._play(rate, 1, self._max_replicas).whole
        whole = self._with_floor_of_one[rate].kept_between(fewest, most)
        return Trial(self._fleet(rate, fewest, most), self._demand, whole)

    def _fleet(self, rate: float, fewest: int, most: int) -> Fleet:
        thresholds = replace(self._thresholds, requests_per_s=rate)
        autoscaler = Autoscaler(thresholds, fewest, most, doubling_for(self._startup_s))
        return Fleet(self._replica, autoscaler, self._startup_s)


def _at_safe_rate(measured: Thresholds, replica: Replica) -> Thresholds:
    """Return thresholds that leave the lead to the rate, and act if requests get heavier."""
    state, latency = replica.at(replica.safe_rate), measured.latency
    if latency and latency.metric == "e2e":
        latency = replace(latency, at_cap_s=replica.e2e_s(replica.safe_rate))
    # A full replica must be well above the threshold, or the HPA would not see that it is full.
    in_flight = min(state.in_flight, IN_FLIGHT_SHARE * measured.admission.requests)
    return replace(
        measured,
        in_flight=max(0.1, round(in_flight, 1)),
        waiting_at_cap=state.waiting,
        latency=latency,
        rate_is_safe_rate=True,
    )
