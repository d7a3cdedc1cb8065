"""Which of several curves of one workload carries the most, whatever levels each was run at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.between import extended_pace, gap_above, throughput_range
from locust_llm_reports.curves.cap import highest_safe, safe_cells
from locust_llm_reports.curves.curve import Curve, Ratio
from locust_llm_reports.curves.safety import is_unsafe, obstacle

ALIKE = 1.05  # a smaller ratio decides nothing
_AS_GOOD = 0.99  # on a plateau, chance picks the peak
_PLAINLY_SLOWER = 1.5


@dataclass(frozen=True)
class Standing:
    """The most that one curve gives at a safe level."""

    result: CurveResult
    cell: CellSummary  # where; it may be estimated between two levels
    scale: float  # from the curve's own throughput to the shared figure, per replica or per cost

    @property
    def measured(self) -> bool:
        return self.result.curve.at(self.cell.level) is self.cell

    @property
    def score(self) -> Ratio:
        found = throughput_at(self.result.curve, self.cell.level, bracketed=False)
        assert found
        value = self.result.curve.throughput(self.cell) * self.scale
        return Ratio(value, value * found.low / found.value, value * found.high / found.value)


@dataclass(frozen=True)
class Ranking:
    standings: list[Standing]  # the best first; a curve with no safe level has none
    figure: str
    by_cost: bool
    up_to: float | None  # the last level of a curve that was still rising, where others went on

    def of(self, result: CurveResult) -> Standing | None:
        return next((each for each in self.standings if each.result is result), None)

    @property
    def lead(self) -> float:
        return self.standings[0].score.value / self.standings[1].score.value

    @property
    def winner(self) -> CurveResult | None:
        alone = len(self.standings) == 1
        return self.standings[0].result if alone or (self.standings and self.is_decided) else None

    @property
    def is_decided(self) -> bool:
        """Whether the best is ahead of the second by more than chance and the levels explain."""
        first, second, *_ = self.standings
        if self.lead < ALIKE or first.score.low <= second.score.high:
            return False
        return _is_ahead_at_some_load(first, second) or _is_out_of_reach(first, second)


def rank(results: Sequence[CurveResult], figure: str) -> Ranking:
    prices = [result.source.options.price_per_hour for result in results]
    by_cost = all(prices) and len(set(prices)) > 1
    safe = {result: _working_safe_cells(result) for result in results}
    # A curve that was cut short while still rising must not lose to one that went further.
    up_to = min((r.curve.points[-1].level for r in results if _is_open(r)), default=math.inf)
    if any(cells and cells[0].level > up_to for cells in safe.values()):
        up_to = math.inf
    standings = []
    for result, cells in safe.items():
        if cells:
            options, cell = result.source.options, _best_cell(result, cells, up_to)
            scale = cell.figures[figure] / result.curve.throughput(cell) / options.replicas
            price = (options.price_per_hour or 1) if by_cost else 1
            standings.append(Standing(result, cell, scale / price))
    standings.sort(key=lambda each: (-each.score.value, each.result.curve.label))
    was_cut = any(cells and cells[-1].level > up_to for cells in safe.values())
    return Ranking(standings, figure, by_cost, up_to if was_cut else None)


def _working_safe_cells(result: CurveResult) -> list[CellSummary]:
    return list(filter(result.curve.throughput, safe_cells(result.curve, result.slo)))


def _is_open(result: CurveResult) -> bool:
    """Tell whether the sweep ended at a safe level, with throughput still rising."""
    rising = result.shape.kind in ("still_scaling", "one_level")
    safe_top = rising and not obstacle(result.curve.points[-1], result.slo)
    return safe_top and not result.failed_above


def _best_cell(result: CurveResult, safe: list[CellSummary], up_to: float) -> CellSummary:
    curve = result.curve
    cells = [cell for cell in safe if cell.level <= up_to]
    if gap := gap_above(curve, cells[-1]):
        reach = gap.high.level if len(cells) < len(safe) else highest_safe(gap, result.slo)
        cells.append(gap.cell_at(int(min(reach, up_to))))
    enough = _AS_GOOD * max(map(curve.throughput, cells))
    return next(cell for cell in cells if curve.throughput(cell) >= enough)


def throughput_at(curve: Curve, level: float, *, bracketed: bool = True) -> Ratio | None:
    """Return the throughput at any level from a curve's first to its last, with its errors.

    With `bracketed`, the range also holds every way in which the curve could run between levels.
    """
    if cell := curve.at(level):
        return throughput_range(curve, cell)
    lower = [cell for cell in curve.points if cell.level < level]
    if not lower or not (gap := gap_above(curve, lower[-1])):
        return None
    ends = [throughput_range(curve, cell) for cell in (gap.low, gap.high)]
    value = gap.throughput(level)
    least, most = value, value
    if bracketed:
        least, most = gap.least_throughput(level), gap.most_throughput(level)
    down, up = min(e.low / e.value for e in ends), max(e.high / e.value for e in ends)
    return Ratio(value, least * down, most * up)


def _is_ahead_at_some_load(first: Standing, second: Standing) -> bool:
    ahead, behind = first.result, second.result
    for level in {cell.level for each in (ahead, behind) for cell in each.curve.points}:
        more, less = throughput_at(ahead.curve, level), throughput_at(behind.curve, level)
        # Each level is a further try, so the least lead is asked for on top of the error bars.
        if more and less and more.low * first.scale > ALIKE * less.high * second.scale:
            return True
    unsafe = [cell for cell in behind.curve.points if is_unsafe(cell, behind.slo)]
    return any(
        _is_plainly_worse(bad, good, behind)
        for good in _working_safe_cells(ahead)
        for bad in unsafe
        if bad.level <= good.level
    )


def _is_plainly_worse(bad: CellSummary, good: CellSummary, result: CurveResult) -> bool:
    """Near a limit, chance decides which side of it a cell falls on."""
    if not result.slo or obstacle(bad, result.slo) != "slo":
        return obstacle(bad, None) == "overload" or not good.figures.get("failed")
    worse, better = (result.slo.shares_used(cell) for cell in (bad, good))
    for limit, share in worse.items():
        if share and share >= 1 and share > _PLAINLY_SLOWER * (better.get(limit) or math.inf):
            low, _ = bad.intervals.get(limit.column, (0 if bad.intervals else math.inf, 0))
            _, high = good.intervals.get(limit.column, (0, 0))
            if low > high or share > _PLAINLY_SLOWER**2:
                return True
    return False


def _is_out_of_reach(first: Standing, second: Standing) -> bool:
    """Tell whether the second could not match the first's measured best, at any level."""
    result, curve = second.result, second.result.curve
    safe, ahead = _working_safe_cells(result), first.result
    reached, reached_at = max(
        (throughput_range(ahead.curve, c).low, c.level)
        for c in _working_safe_cells(ahead)
        if c.level <= first.cell.level
    )
    most = max(throughput_range(curve, cell).high for cell in safe)
    last = safe[-1]
    above = next((cell for cell in curve.points if cell.level > last.level), None)
    if above and obstacle(above, None) != "failures":
        most = max(most, throughput_range(curve, above).high)
    elif (level := above.level if above else reached_at) > last.level:
        lower = (cell for cell in curve.points if cell.level < last.level)
        paces = [extended_pace(curve, far, last, level) for far in lower]
        most = max(most, level / max([last.level / throughput_range(curve, last).high, *paces]))
    return reached * first.scale > most * second.scale
