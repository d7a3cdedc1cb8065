"""A cell's throughputs, each with the margin of its 95% interval."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from locust_llm_core.runfolder.keys import Rate
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.intervals import (
    BATCHES,
    LEAST_MARGIN,
    STOPPING_ALLOWANCE,
    mean_margin,
    rate_and_margin,
    rate_margin,
)
from locust_llm_reports.cells.rows import Floats, Rows
from locust_llm_reports.cells.window import Successes, Window, Work

Counted = Literal["requests", "input_tokens", "output_tokens", "total_tokens"]
_FEW_SPANS = 4  # request lengths in a window


class Estimate(NamedTuple):
    value: float
    margin: float

    @property
    def share(self) -> float:
        """The margin as a share of the value."""
        return self.margin / self.value if self.value else 0.0


class Throughput:
    """The successful work of a window."""

    def __init__(self, rows: Rows, window: Window, record: CellRecord) -> None:
        self.rows, self.window, self._record, self._load = rows, window, record, record.key.load
        self.begun = window.begun(rows)

    @cached_property
    def done(self) -> Successes:
        return Successes.of(self.rows, self._load)

    @cached_property
    def span(self) -> float:
        """A request's length over the window's."""
        lengths_ms = self.begun.succeeded["open_ms"]
        return float(lengths_ms.mean()) / 1e3 / self.window.seconds if len(lengths_ms) else 0.0

    def per_s(self, counted: Counted) -> Estimate:
        if self._record.uniform and len(self.begun.succeeded):
            rate, margin = self._by_littles_law(counted)
        else:
            rate, margin = rate_and_margin(self.done, self.window, *self._phases(counted))
            if self._record.self_timed:
                margin *= STOPPING_ALLOWANCE
            margin = min(margin, self._margin_from_arrivals(counted, rate))
        return Estimate(rate, max(margin, LEAST_MARGIN * rate if self._record.self_timed else 0.0))

    def _phases(self, counted: Counted) -> list[Work]:
        done = self.done
        phases = {
            "requests": [done.requests],
            "input_tokens": [done.inputs],
            "output_tokens": [done.outputs],
            "total_tokens": [done.inputs, done.outputs],
        }[counted]
        is_short = self.window.seconds < _FEW_SPANS * done.requests.typical_span_s
        if isinstance(self._load, Rate) and is_short:
            # A full server takes up requests in waves, and such a window may fall between two.
            return [done.over_whole_requests(*phases)]
        return phases

    def _amounts(self, counted: Counted) -> Floats:
        """Return what each request begun in the window came to, which is nothing if it failed."""
        begun = self.begun
        if counted == "requests":
            return begun.ok.astype(np.float64)
        columns = ("input_tokens", "output_tokens") if counted == "total_tokens" else (counted,)
        return np.where(begun.ok, sum(np.nan_to_num(begun[name]) for name in columns), 0.0)

    def _by_littles_law(self, counted: Counted) -> tuple[float, float]:
        """Return the requests in flight times the work that each does in a second, and its margin.

        Only the window's own requests set that pace, so those of the start leave no mark on it.
        """
        rows, amounts, open_s = self.rows, self._amounts(counted), self.begun["open_ms"] / 1e3
        pace, in_flight = float(amounts.sum() / open_s.sum()), self.window.in_flight(rows)
        pace_margin = mean_margin(amounts - pace * open_s, self.span) / float(open_s.mean())
        being_open = Work(rows["sent_at"], rows.ended_at, rows["open_ms"] / 1e3)
        margin = in_flight * pace_margin + pace * rate_margin(being_open, self.window)
        return in_flight * pace, min(margin, in_flight * pace)

    def _margin_from_arrivals(self, counted: Counted, rate: float) -> float:
        """Return the margin that follows from knowing the true rate of an open loop's requests."""
        begun, level = self.begun, self._load.level
        if not isinstance(self._load, Rate) or len(begun) < BATCHES or (begun["turn"] > 1).any():
            return np.inf
        amounts = self._amounts(counted)
        gap = abs(rate - level * float(amounts.mean()))
        return gap + max(level * mean_margin(amounts), LEAST_MARGIN * rate)
