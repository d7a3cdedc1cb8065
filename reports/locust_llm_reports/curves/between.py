"""Estimates a closed loop between two measured levels, and a little beyond the last.

The tool is the pace: users over throughput, which is the time that one user's request takes. It
grows in a straight line while the batch fills, and in a steeper one once requests queue. So it
lies under the chord between two levels, and above the lines that their neighbours extend.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from locust_llm_core.runfolder.keys import Users
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import THROUGHPUTS, Curve, Ratio
from locust_llm_reports.curves.occupancy import Occupancy, occupancy
from locust_llm_reports.curves.safety import only_sheds

_ASSUMED_ERROR = 0.01  # of a throughput that comes with no interval
_RARELY = 2.4  # standard deviations that chance passes under 1% of the time


def throughput_range(curve: Curve, cell: CellSummary) -> Ratio:
    value = curve.throughput(cell)
    return Ratio(value, *cell.intervals.get(curve.figure, (value, value)))


def extended_pace(curve: Curve, far: CellSummary, near: CellSummary, level: float) -> float:
    """Extend the line through two cells to `level`, as low as their error bars allow."""
    most = max(throughput_range(curve, near).high, curve.throughput(near) * (1 + _ASSUMED_ERROR))
    least = min(throughput_range(curve, far).low, curve.throughput(far) * (1 - _ASSUMED_ERROR))
    if least <= 0:
        return 0.0
    near_pace, far_pace = near.level / most, far.level / least
    return near_pace + (near_pace - far_pace) * (level - near.level) / (near.level - far.level)


@dataclass(frozen=True, eq=False)
class Gap:
    """The stretch between two neighbouring levels, both of which have some throughput."""

    curve: Curve
    low: CellSummary
    high: CellSummary

    @cached_property
    def below(self) -> list[CellSummary]:
        return [cell for cell in self.curve.points if cell.level < self.low.level]

    @cached_property
    def _above(self) -> list[CellSummary]:
        return [cell for cell in self.curve.points if cell.level > self.high.level]

    @cached_property
    def _occupancy(self) -> Occupancy | None:
        return occupancy(self.high, self.low)

    @cached_property
    def _busy_share(self) -> float:
        """The share of its time that a user has a request open: under 1 with think time."""
        return min(1.0, self.low.figures.get("mean_in_flight", math.inf) / self.low.level)

    @cached_property
    def full_at(self) -> float:
        """The users that fill the server. The rest of the higher level wait or are refused."""
        if not (found := self._occupancy):
            return self.high.level
        if only_sheds(self.high):
            think_s = self.low.level * (1 - self._busy_share) / self.low.figures["requests_per_s"]
            users = found.served + found.requests_per_s * think_s
        else:
            users = self.high.level - found.requests_per_s * found.wait_s
        return min(self.high.level, max(self.low.level, users))

    @cached_property
    def refuses_from(self) -> float:
        """The users past which a server that sheds at the higher level would begin to."""
        admitted = self._occupancy.in_flight if self._occupancy else 0.0
        return self._rarely_passing(admitted)

    def _rarely_passing(self, requests: float) -> float:
        """Return the most users who seldom have more than this many requests open at once."""
        busy = self._busy_share if self._busy_share < 0.98 else 1.0
        spread = _RARELY * math.sqrt(busy * (1 - busy))
        root = (math.sqrt(spread**2 + 4 * busy * requests) - spread) / (2 * busy)
        return root**2

    def _pace_of(self, cell: CellSummary) -> float:
        return cell.level / self.curve.throughput(cell)

    def _share_of_way(self, level: float, start: float, end: float) -> float:
        return min(1.0, max(0.0, (level - start) / (end - start))) if end > start else 1.0

    def least_throughput(self, level: float) -> float:
        """Return the throughput by the chord, which is what a smooth curve would give."""
        way = self._share_of_way(level, self.low.level, self.high.level)
        return level / _blend(self._pace_of(self.low), self._pace_of(self.high), way)

    def most_throughput(self, level: float) -> float:
        """Return the throughput by the neighbours' lines, which is what a sharp knee would give."""
        curve, low, high = self.curve, self.low, self.high
        paces = [self._pace_of(low), level / max(map(curve.throughput, (low, high)))]
        paces += [extended_pace(curve, far, low, level) for far in self.below]
        paces += [extended_pace(curve, far, high, level) for far in self._above]
        return max(level / max(paces), self.least_throughput(level))

    def throughput(self, level: float) -> float:
        """Return the best estimate: the pace runs straight to where the server is full."""
        full_pace = self.full_at / self.curve.throughput(self.high)
        way = self._share_of_way(level, self.low.level, self.full_at)
        filling = level / _blend(self._pace_of(self.low), full_pace, way)
        return max(self.least_throughput(level), min(filling, self.most_throughput(level)))

    def first_level(self, holds: Callable[[int], bool]) -> int:
        """Return the lowest whole level in the gap from which on `holds`, or else the highest."""
        low, high = int(self.low.level), int(self.high.level)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if holds(middle) else (middle, high)
        return high

    def cell_at(self, level: int) -> CellSummary:
        """Estimate the figures of a level: throughput, latencies and requests in flight."""
        for cell in (self.low, self.high):
            if cell.level == level:
                return cell
        cell = self._estimate(self.low, self.high, self.below[-1:], level)
        higher = {part.profile: part for part in self.high.parts}
        cell.parts = [
            self._estimate(part, higher[part.profile], [], level)
            for part in self.low.parts
            if part.profile in higher
        ]
        return cell

    def _estimate(
        self, low: CellSummary, high: CellSummary, before: list[CellSummary], level: int
    ) -> CellSummary:
        low, high = (
            replace(cell, figures=cell.upper_bounds | cell.figures, upper_bounds={})
            for cell in (low, high)
        )
        gain = self.throughput(level) / self.curve.throughput(self.low)
        rates = (*THROUGHPUTS, "inputs_per_s")
        figures = {name: low.figures[name] * gain for name in rates if name in low.figures}
        for name in low.figures.keys() & high.figures.keys():
            if name.startswith(("ttft_", "tpot_", "itl_", "e2e_")) and name.endswith("_ms"):
                figures[name] = self._latency(name, low, high, before, level)
        if "mean_in_flight" in low.figures:
            thinking = (self.low.level - self.low.figures["mean_in_flight"]) * gain
            ends = [cell.figures.get("mean_in_flight", cell.level) for cell in (low, high)]
            chord = _blend(ends[0], ends[1], self._share_of_way(level, low.level, high.level))
            figures["mean_in_flight"] = min(chord, max(level * self._busy_share, level - thinking))
        key = low.key._replace(load=Users(level))
        return replace(
            low, key=key, figures=figures, intervals={}, warnings=[], failures=[], diagnosis=None
        )

    def _latency(
        self, name: str, low: CellSummary, high: CellSummary, before: list[CellSummary], level: int
    ) -> float:
        start, end = low.figures[name], high.figures[name]
        lowest, highest = self.low.level, self.high.level
        if end <= start:
            return start
        if name.startswith(("tpot_", "itl_")):  # a queue does not add to these
            return _blend(start, end, self._share_of_way(level, lowest, self.full_at))
        slowed = level / self.throughput(level) / self._pace_of(self.low)
        served = max([start * slowed, *(_extended(name, far, low, level) for far in before)])
        queue_from = max(lowest, self._rarely_passing(self.full_at * self._busy_share))
        queued = _blend(start, end, self._share_of_way(level, queue_from, highest))
        if only_sheds(self.high):
            return min(end, max(served, queued if queue_from < highest else start))
        chord = _blend(start, end, self._share_of_way(level, lowest, highest))
        return min(chord, served + queued - start)


def _extended(name: str, far: CellSummary, near: CellSummary, level: int) -> float:
    """Extend a latency's line through two cells to `level`, as low as their error bars allow."""
    rise = near.figures[name] - far.figures.get(name, near.figures[name])
    if name in near.intervals and name in far.intervals:
        rise = near.intervals[name][0] - far.intervals[name][1]
    return near.figures[name] + rise * (level - near.level) / (near.level - far.level)


def gap_above(curve: Curve, low: CellSummary) -> Gap | None:
    """Return the gap to the next level, where both are closed loops that got something done."""
    high = next((cell for cell in curve.points if cell.level > low.level), None)
    if high and isinstance(low.key.load, Users) and all(map(curve.throughput, (low, high))):
        return Gap(curve, low, high)
    return None


def gap_below(curve: Curve, high: CellSummary) -> Gap | None:
    lower = [cell for cell in curve.points if cell.level < high.level]
    return gap_above(curve, lower[-1]) if lower else None


def _blend(start: float, end: float, way: float) -> float:
    return start + (end - start) * way
