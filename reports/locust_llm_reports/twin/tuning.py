"""Searches a twin's limits for the highest rate of random arrivals that meets an SLO."""

import itertools
import math
from dataclasses import dataclass, replace

from locust_llm_core.model.twin import Twin
from locust_llm_core.runfolder.keys import Rate, Users
from locust_llm_core.slo import Slo
from locust_llm_core.workload.workload import Workload
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.twin.playback import Demand, play
from locust_llm_reports.twin.summarizing import has_spare_capacity, summarize_window
from locust_llm_reports.twin.trial import Trial

TUNED = ("max_num_seqs", "max_num_batched_tokens", "padding_gap")
WORTHWHILE = 1.03  # a smaller gain is within the search's own precision
_SEATS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_BUDGETS = (256, 512, 1024, 2048, 4096, 8192, 16384)
_GAPS = (0, 512, 256, 128)
_KEPT = 5
_LEAST_REQUESTS = 400
_PRECISION = 1.02


@dataclass(frozen=True)
class Candidate:
    changes: dict[str, int]  # from the present setting
    twin: Twin
    rate: float  # 0 if none meets the SLO
    low: float = 0.0
    high: float = 0.0
    outside: bool = False  # of what was measured


class Tuner:
    def __init__(self, twin: Twin, workload: Workload, slo: Slo, seed: int = 0) -> None:
        self._twin, self._slo = twin, slo
        self._demand = Demand(workload, Users(1), seed)
        alone = Trial(twin, self._demand, _LEAST_REQUESTS // 4).playback
        first_turns = float((alone.rows["turn"] == 1).mean())
        self._idle_rate = 0.02 * first_turns * 1e3 / alone.figures["e2e_mean_ms"]

    def ranked(self) -> list[Candidate]:
        """Return the best few and the present setting, by falling rate."""
        present = Candidate({}, self._twin, self._highest_rate(self._twin, 50 * self._idle_rate))
        best: list[Candidate] = []
        for changes in self._grid():
            twin = self._twin.with_settings(**changes)
            # One replay rules out most settings: at the rate that would earn a place.
            to_beat = best[-1].rate * _PRECISION if len(best) == _KEPT else present.rate / 1.1
            if not self._carries(twin, to_beat := max(to_beat, self._idle_rate)):
                continue
            found = Candidate(changes, twin, self._highest_rate(twin, to_beat, carried=True))
            if not any(_adds_nothing(found, other) for other in (present, *best)):
                best = sorted([*best, found], key=lambda each: -each.rate)[:_KEPT]
        return [self._with_range(each) for each in sorted([present, *best], key=lambda c: -c.rate)]

    def _grid(self) -> list[dict[str, int]]:
        """Return every other setting, those with the fewest changes first."""
        now, most = self._twin.settings, self._most_running()
        # All limits above what the KV cache holds behave alike.
        seats = [count for count in _SEATS if count < most or now.max_num_seqs < most > count / 2]
        choices = [{now.max_num_seqs, *seats}, {now.max_num_batched_tokens, *_BUDGETS}]
        if now.padding_gap is not None:
            choices.append({now.padding_gap, *_GAPS})
        grid = [
            {n: value for n, value in zip(TUNED, values, strict=False) if value != getattr(now, n)}
            for values in itertools.product(*(sorted(each, reverse=True) for each in choices))
            if values[0] <= values[1]  # or vLLM does not start
        ]
        return sorted(filter(None, grid), key=len)

    def _most_running(self) -> float:
        """Return about how many requests fit in the KV cache, with room for shorter ones."""
        workload, tokens = self._demand.workload, self._twin.settings.kv_cache_tokens
        shared = max(part.prefix_tokens for part in workload.parts)
        own = max(1, (workload.input_tokens or 0) - shared + (workload.output_tokens or 0) / 2)
        return 1.5 * tokens / own if tokens else math.inf

    def _carries(self, twin: Twin, rate: float, slowdown: float = 1.0) -> bool:
        demand = replace(self._demand, load=Rate(rate))
        playback = play(twin.server(slowdown), demand, _LEAST_REQUESTS)
        playback.samples.clear()  # they serve a diagnosis, which takes long and is not read here
        cell = summarize_window(playback, twin, AdviceOptions())
        if cell.figures["failed"] or cell.kept_up is False or not self._slo.met_in(cell):
            return False
        return cell.kept_up or has_spare_capacity(playback, cell, twin, slowdown)

    def _highest_rate(
        self, twin: Twin, guess: float, slowdown: float = 1.0, *, carried: bool = False
    ) -> float:
        """Stride away from the guess until the answer changes, and then halve the bracket."""
        low, high, rate, stride = guess if carried else 0.0, math.inf, guess, 1.08
        while high > low * _PRECISION:
            if low and high < math.inf:
                rate = math.sqrt(low * high)
            elif low or high < math.inf:
                rate = low * stride if low else max(self._idle_rate, high / stride)
                stride = min(2.0, stride * stride)
            if self._carries(twin, rate, slowdown):
                low = rate
            elif (high := rate) <= self._idle_rate:
                return 0.0
        return low

    def _with_range(self, candidate: Candidate) -> Candidate:
        rate = candidate.rate or self._idle_rate
        trial = Trial(candidate.twin, replace(self._demand, load=Rate(rate)), _LEAST_REQUESTS)
        ends = [self._highest_rate(twin, rate / s, s) for twin, s in trial.end_twins]
        rates = [candidate.rate, *ends]
        return replace(candidate, low=min(rates), high=max(rates), outside=bool(trial.outside))


def _adds_nothing(candidate: Candidate, other: Candidate) -> bool:
    """Tell whether it changes all that the other does, and more, for the same rate."""
    same_rate = other.rate / WORTHWHILE < candidate.rate < other.rate * WORTHWHILE
    return same_rate and other.changes.items() <= candidate.changes.items()
