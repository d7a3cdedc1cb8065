"""Whether the server kept its speed through a run, going by a level that is measured again.

Levels run one after another, so a server that slows with time looks like one that slows with load.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from locust_llm_core.runfolder.keys import CellKey, describe_load
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.curves.curve import Curve, Ratio, group_curves, ratio

_FEWEST_CELLS = 4  # in a shorter run, a check that nothing calls for would be much of its time
_NEAR_PEAK = 0.95
_THROUGHPUT, _LATENCY = "total_tokens_per_s", "e2e_p50_ms"
_LEAST_CHANGE = {_THROUGHPUT: 0.05, _LATENCY: 0.10}
_BEYOND_CHANCE = 1.5  # widens a 95% margin, since a false alarm casts doubt on a whole run


def slowdown(cell: CellSummary) -> float:
    """Return the lowest share of the peak that drift alone could have left this cell with."""
    speed = cell.figures.get("drift_ratio", 1.0)
    return min(speed, 1 / speed)


def cells_to_check(
    attempts: Sequence[CellRecord], cells: Sequence[CellSummary], earlier_attempts: int
) -> list[CellSummary]:
    """Return those to measure again. `cells` are the finished ones, in the order measured."""
    places = _places(attempts)
    checked = max((n for n, each in enumerate(attempts) if each.state == "drift_check"), default=-1)
    usable = [cell for cell in cells if _is_comparable(cell)]
    if not (unchecked := [cell for cell in usable if places[cell.key] > checked]):
        return []
    falls = [_peak_before_fall(curve, places, checked) for curve in group_curves(usable)]
    if peaks := [peak for peak in falls if peak]:
        return peaks
    before = [cell for cell in usable if places[cell.key] < earlier_attempts]
    if before and places[unchecked[-1].key] >= earlier_attempts:
        return [_telling_of_capacity(before, unchecked[-1])]
    if len(usable) < _FEWEST_CELLS:
        return []
    return [_quickest(usable[: max(2, len(usable) // 3)])]


def _places(attempts: Sequence[CellRecord]) -> dict[CellKey, int]:
    return {each.key: place for place, each in enumerate(attempts) if each.state == "finished"}


def _is_comparable(cell: CellSummary) -> bool:
    sound = cell.verdict != "invalid" and not cell.warns("server_restarted")
    return sound and not cell.key.finite and bool(cell.figures.get(_THROUGHPUT))


def _first_near_peak(curve: Curve) -> CellSummary:
    """Return the lowest level that keeps the server busy: it has the shortest queue to wait for."""
    enough = _NEAR_PEAK * max(map(curve.throughput, curve.points))
    return next(cell for cell in curve.points if curve.throughput(cell) >= enough)


def _peak_before_fall(curve: Curve, places: dict[CellKey, int], checked: int) -> CellSummary | None:
    """Return the level that can tell whether a fall in throughput came from load or from time."""
    peak, near = max(curve.points, key=curve.throughput), _first_near_peak(curve)
    for cell in curve.points:
        share = ratio(cell, peak, curve.figure)
        is_later = places[cell.key] > max(places[near.key], checked) and cell.level > peak.level
        if is_later and share and share.value < _NEAR_PEAK and share.high < 1:
            return near
    return None


def _telling_of_capacity(before: Sequence[CellSummary], new: CellSummary) -> CellSummary:
    """Return a busy level of a resumed run, whose server may be another, with fewer seats."""
    closed = [curve for curve in group_curves(before) if curve.key.axis == "users"]
    if not closed:
        return _quickest(before)
    alike = new.key.curve._replace(axis="users")
    return _first_near_peak(next((curve for curve in closed if curve.key == alike), closed[0]))


def _quickest(cells: Sequence[CellSummary]) -> CellSummary:
    return min(cells, key=lambda c: c.figures["window_s"] + c.figures.get("e2e_mean_ms", 0) / 500)


@dataclass(frozen=True)
class Drift:
    """One level, as first measured and as measured again."""

    first: CellSummary
    again: CellSummary

    @property
    def figure(self) -> str:
        """Throughput, unless arrivals or pauses set it and not the server."""
        first, pair = self.first, (self.first, self.again)
        paced = first.users is None or first.figures["mean_in_flight"] < 0.5 * first.users
        timed = all(_LATENCY in each.intervals and not each.warns("overloaded") for each in pair)
        return _LATENCY if paced and timed else _THROUGHPUT

    @property
    def speed(self) -> Ratio:
        """The server's speed at the check, over its speed at first."""
        if self.figure == _LATENCY:
            speed = ratio(self.first, self.again, _LATENCY)
        else:
            speed = ratio(self.again, self.first, _THROUGHPUT)
        return speed or Ratio(1.0, 1.0, 1.0)

    @property
    def is_real(self) -> bool:
        value, low, high = self.speed
        chance = _BEYOND_CHANCE * (high - value if value < 1 else value - low)
        return abs(value - 1) > max(_LEAST_CHANGE[self.figure], chance)

    @property
    def evidence(self) -> str:
        then, now = (cell.figures[self.figure] for cell in (self.first, self.again))
        gave = f"gave {then:,.0f} tokens/s at first, and {now:,.0f}"
        if self.figure == _LATENCY:
            gave = f"had a median E2E of {then:,.0f} ms at first, and {now:,.0f} ms"
        level = describe_load(self.first.key.load)
        return f"{self.first.profile} at {level} {gave} when measured again."

    @property
    def change(self) -> str:
        speed = self.speed.value
        return f"{abs(speed - 1):.0%} {'slower' if speed < 1 else 'faster'}"


def apply_drift_checks(
    attempts: Sequence[CellRecord], cells: Sequence[CellSummary], checks: Sequence[CellSummary]
) -> Iterator[Drift]:
    """Mark the cells that each check bears on, and yield what it found."""
    places = _places(attempts)
    check_places = [n for n, each in enumerate(attempts) if each.state == "drift_check"]
    steady_until = -1
    for place, again in zip(check_places, checks, strict=True):
        earlier = [cell for cell in cells if places[cell.key] < place]
        first = next((cell for cell in earlier if cell.key == again.key), None)
        if not (first and _is_comparable(first) and _is_comparable(again)):
            continue
        if again.warns("cache_hits") and not first.warns("cache_hits"):  # a dataset ran out
            continue
        drift = Drift(first, again)
        speed = drift.speed.value
        for cell in earlier:
            if min(speed, 1 / speed) <= slowdown(cell):
                cell.figures["drift_ratio"] = speed
            in_doubt = places[cell.key] > max(places[first.key], steady_until)
            if drift.is_real and in_doubt and not cell.warns("drift"):
                evidence = f"The server became {drift.change} during the run: {drift.evidence}"
                cell.warnings.append(CellWarning("drift", evidence))
        if not drift.is_real:
            steady_until = place
        yield drift
