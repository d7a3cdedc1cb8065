"""What became of a load that changed as it ran: a traffic file's, or a Locust load shape's.

No level of it was steady, so its figures stay out of every curve, and give no cap.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec

from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.slo import Slo
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.over_time.outages import Outage, find_outages

_NEAR_THE_PEAK = 0.95


@dataclass(frozen=True)
class Played:
    """A changing load as one attempt, so that it is summarized as a cell is."""

    record: CellRecord
    run: RunData
    kind: Literal["traffic", "shape"]


@dataclass(frozen=True, eq=False)
class Course:
    kind: Literal["traffic", "shape"]
    cell: CellSummary  # all of its requests together
    slo: Slo | None
    started_at: float
    seconds: float
    points: list[tuple[float, float]]  # seconds from its start, and the rate or the users
    outages: list[Outage]
    dropped_arrivals: bool  # the limit of requests in flight held some back
    held: list[CellSummary] = field(default_factory=list)  # a shape's levels that are in no curve

    @property
    def peak(self) -> float:
        return max(level for _, level in self.points)

    @property
    def is_staircase(self) -> bool:
        """Whether it is a shape that never lowered the load, so that its steps are a sweep."""
        levels = [level for _, level in self.points if level]
        return self.kind == "shape" and levels == sorted(levels)

    @property
    def seconds_outside(self) -> float:
        return sum(outage.seconds for outage in self.outages)

    @property
    def longest_outage(self) -> Outage | None:
        return max(self.outages, key=lambda outage: outage.seconds, default=None)

    @property
    def recovery_s(self) -> float | None:
        """The time from leaving the SLO to being back, at worst. None if it did not come back."""
        if not (longest := self.longest_outage):
            return 0.0
        return longest.seconds if longest.is_over else None

    @property
    def recovery_after_peak_s(self) -> float | None:
        """How long the longest outage outlasted the load's peak within it, if it did."""
        if not ((outage := self.longest_outage) and outage.is_over):
            return None
        start, end = outage.start - self.started_at, outage.end - self.started_at
        lines = [(a, b) for a, b in itertools.pairwise(self.points) if a[0] < end and b[0] > start]
        points = [point for line in lines for point in line]
        high = _NEAR_THE_PEAK * max((level for _, level in points), default=0)
        eased_at = max((at_s for at_s, level in points if level >= high), default=end)
        return end - eased_at if start < eased_at < end else None

    def level_at(self, at: float) -> float:
        """Return the load that was asked for at a Unix time."""
        at_s = at - self.started_at
        for (start, first), (end, last) in itertools.pairwise(self.points):
            if start <= at_s < end:
                return first + (last - first) * (at_s - start) / (end - start)
        return self.points[-1][1]

    @property
    def misses_slo(self) -> bool:
        """Whether its requests, taken together, do not meet the SLO."""
        figures = self.cell.figures
        failing = figures["failed"] >= 0.01 * figures["requests"]
        return self.slo is not None and (failing or not self.slo.met_in(self.cell))


def changing_loads(run: RunData) -> Iterator[Played]:
    """Yield each cell's best attempt, even if it was cut short: what it played still counts."""
    attempts = [record for record in run.info.cells if record.course]
    best = {record.cell: record for record in sorted(attempts, key=_merit)}
    for record in best.values():
        if record.users is None:
            if len(rows := Rows.of(run.requests).of_attempt(record)):
                yield Played(_over_its_rows(record, rows), run, "traffic")
        elif len(run.requests):
            yield _whole_shape(record, run)


def _merit(record: CellRecord) -> tuple[bool, int]:
    return record.state == "finished", record.attempt


def _over_its_rows(record: CellRecord, rows: Rows) -> CellRecord:
    start, end = float(rows["sent_at"].min()), float(rows.ended_at.max())
    window = {"window_start": start, "window_end": max(end, start + 1e-3)}
    return msgspec.structs.replace(record, finite=True, **window)


def _whole_shape(first: CellRecord, run: RunData) -> Played:
    """A shape is recorded as an attempt for each level that it held, and those between them."""
    attempts, requests = run.info.cells, run.requests.assign(cell=first.cell, attempt=first.attempt)
    record = _over_its_rows(first, Rows.of(requests))
    record.users, record.rate = None, len(requests) / max(1.0, first.course[-1][0])
    record.rows = sum(each.rows for each in attempts)
    record.faults = list(dict.fromkeys(fault for each in attempts for fault in each.faults))
    record.loop_lag_max_ms = max(each.loop_lag_max_ms for each in attempts)
    return Played(record, replace(run, requests=requests, itl=run.itl.iloc[:0]), "shape")


def course_of(played: Played, cell: CellSummary, slo: Slo | None) -> Course:
    record = played.record
    rows = Rows.of(played.run.requests).of_attempt(record).in_order_sent()
    cell.diagnosis = None  # it comes from means over the window, which fit no moment of this load
    seconds = record.course[-1][0]
    if record.state != "finished":
        seconds = min(seconds, float(rows.ended_at.max()) - record.started_at)
    slo = slo and slo.applying_to(cell)
    outages = find_outages(rows, slo, cell.profile)
    return Course(
        played.kind,
        cell,
        slo,
        record.started_at,
        seconds,
        record.course,
        outages,
        record.overloaded,
    )
