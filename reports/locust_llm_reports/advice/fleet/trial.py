"""How one autoscaler does through the traffic, and through a spike at its worst moments."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.autoscaling.autoscaler import STEP_S
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.replay import Course, Fleet

HOURS_A_MONTH = 730

_HOUR = 3600 // STEP_S
_EVENING_BEFORE = 4 * _HOUR
_MOST_SPIKES = 24


class Demand:
    """The traffic and the spike, as one rate for each step."""

    def __init__(self, traffic: Traffic, options: FleetOptions) -> None:
        self.traffic = traffic
        middles = (np.arange(math.ceil(traffic.seconds / STEP_S)) + 0.5) * STEP_S
        self.rates: list[float] = np.interp(middles, traffic.times_s, traffic.rates).tolist()
        for at, rate in zip(traffic.times_s, traffic.rates, strict=True):
            if at % STEP_S:  # a peak between two steps must not be missed
                self.rates[int(at // STEP_S)] = max(rate, self.rates[int(at // STEP_S)])
        ramp_s, steps = options.spike_ramp, (options.spike_ramp + options.spike_hold) / STEP_S
        middles = (np.arange(max(1, math.ceil(steps))) + 0.5) * STEP_S
        reached = np.minimum(1, middles / ramp_s) if ramp_s else np.ones_like(middles)
        self.spike = 1 + (options.spike - 1) * reached  # the multiple at each of its steps
        self.has_spike = options.spike > 1

    @cached_property
    def spike_at_peak(self) -> int:
        """The step from which a spike rises highest."""
        rates, steps = self.continued_rates, len(self.rates)
        highest = np.zeros(steps)
        for later, multiple in enumerate(self.spike):
            highest = np.maximum(highest, multiple * rates[later : later + steps])
        return int(highest.argmax())

    @cached_property
    def continued_rates(self) -> np.ndarray:
        return self.continued(self.rates)

    @property
    def days(self) -> float:
        return len(self.rates) * STEP_S / DAY_S

    @property
    def before(self) -> list[float]:
        """The rates that lead up to the first step."""
        return self.rates[-_EVENING_BEFORE:] if self.traffic.is_daily else self.rates[:1] * _HOUR

    def continued(self, values: list[float] | list[int]) -> np.ndarray:
        """Return a value for each step, and on past the end for as long as a spike lasts."""
        return np.pad(values, (0, len(self.spike)), "wrap" if self.traffic.is_daily else "edge")


@dataclass(frozen=True)
class Spike:
    starts_at_s: float
    course: Course
    minutes_outside_slo: float
    shed: float
    recovery_minutes: float | None  # from the first breach to the last; None if it lasts to the end


class Trial:
    def __init__(self, fleet: Fleet, demand: Demand, whole: Course | None = None) -> None:
        """`whole` stands in for the replay of the traffic, and of what leads up to it."""
        self.fleet, self.autoscaler, self._demand = fleet, fleet.autoscaler, demand
        if not whole:
            whole = fleet.settled_at(demand.before[0])
            fleet.play(whole, demand.before)
            fleet.play(whole, demand.rates)
        self.whole, self._first = whole, len(whole.rates) - len(demand.rates)
        self.course = whole.part(self._first)

    @cached_property
    def mean_replicas(self) -> float:
        return self.fleet.mean_billed(self.course)

    @property
    def shed_a_day(self) -> float:
        return self.fleet.shed(self.course) / self._demand.days

    def minutes_outside_slo(self, lost: int = 0) -> float:
        """Return them for a day, with `lost` replicas fewer at every moment."""
        return len(self.fleet.outside_slo(self.course, lost)) * STEP_S / 60 / self._demand.days

    def carries_spikes(self) -> bool:
        return not any(spike.minutes_outside_slo for spike in self._spikes())

    @cached_property
    def worst_spike(self) -> Spike | None:
        return max(self._spikes(), key=lambda s: (s.minutes_outside_slo, s.shed), default=None)

    def _spikes(self) -> Iterator[Spike]:
        if not self._demand.has_spike:
            return
        fleet, multiples = self.fleet, self._demand.spike
        rates = self._demand.continued_rates
        for start in self._hardest_starts(rates):
            at = self._first + start
            course = self.whole.part(at - fleet.memory, at)
            fleet.play(course, (rates[start : start + len(multiples)] * multiples).tolist())
            course = course.part(fleet.memory)
            outside = fleet.outside_slo(course)
            breach_steps = outside[-1] - outside[0] + 1 if outside else 0
            recovery = None if len(multiples) - 1 in outside else breach_steps * STEP_S / 60
            minutes = len(outside) * STEP_S / 60
            yield Spike(start * STEP_S, course, minutes, fleet.shed(course), recovery)

    def _hardest_starts(self, rates: np.ndarray) -> list[int]:
        """Return the steps at which a spike most outruns the fleet, the hardest first.

        They are the hardest of each hour, and the hardest of all for each time that help may take.
        """
        steps, multiples = len(self.course.rates), self._demand.spike
        load = rates / self._demand.continued(self.course.ready)
        strain, by_wait = np.zeros(steps), []
        for later, multiple in enumerate(multiples[: self.fleet.reaction + 1]):
            np.maximum(strain, multiple * load[later : later + steps], out=strain)
            if later >= self.fleet.soonest_help or later == len(multiples) - 1:
                by_wait.append(int(strain.argmax()))
        hourly = [
            hour + int(strain[hour : hour + _HOUR].argmax()) for hour in range(0, steps, _HOUR)
        ]
        hardest = sorted(hourly, key=lambda start: -strain[start])[:_MOST_SPIKES]
        return list(dict.fromkeys([*by_wait, *hardest, self._demand.spike_at_peak]))
