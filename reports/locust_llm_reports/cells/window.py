"""A stretch of time, and how much of each request's work falls inside it."""

from dataclasses import dataclass

import numpy as np

from locust_llm_core.runfolder.keys import Load, Rate
from locust_llm_reports.cells.rows import Flags, Floats, Rows

_SHORTEST_SPAN_S = 1e-5


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def holds(self, times: Floats) -> Flags:
        return (times >= self.start) & (times < self.end)

    def begun(self, rows: Rows) -> Rows:
        """Return the requests that were sent inside this window."""
        return rows.where(self.holds(rows["sent_at"]))

    def overlap_s(self, begin: Floats, end: Floats) -> Floats:
        return np.asarray(np.minimum(end, self.end) - np.maximum(begin, self.start)).clip(0.0)

    def in_flight(self, rows: Rows) -> float:
        """Return the mean number of open requests, whatever their status."""
        return float(self.overlap_s(rows["sent_at"], rows.ended_at).sum()) / self.seconds

    def split(self, count: int) -> list["Window"]:
        edges = np.linspace(self.start, self.end, count + 1).tolist()
        return [Window(edges[index], edges[index + 1]) for index in range(count)]


@dataclass(frozen=True)
class Work:
    """Amounts, each spread evenly over its own span of time."""

    begin: Floats
    end: Floats
    amount: Floats

    def rate(self, window: Window) -> float:
        span = self.end - self.begin
        at_once = window.holds(self.begin).astype(np.float64)
        share = np.divide(window.overlap_s(self.begin, self.end), span, out=at_once, where=span > 0)
        return float((share * self.amount).sum()) / window.seconds

    def rates(self, window: Window, steps: int) -> Floats:
        """Return the rate in each of the window's equal steps."""
        if not len(self.amount):
            return np.zeros(steps)
        begin = self.begin - window.start
        span = np.maximum(self.end - self.begin, _SHORTEST_SPAN_S)
        times = np.concatenate([begin, begin + span])
        order = np.argsort(times)
        paces = np.concatenate([self.amount / span, -self.amount / span])[order].cumsum()
        done = np.concatenate([[0.0], (paces[:-1] * np.diff(times[order])).cumsum()])
        edges = np.linspace(0, window.seconds, steps + 1)
        return np.asarray(np.diff(np.interp(edges, times[order], done)) * steps / window.seconds)

    @property
    def typical_span_s(self) -> float:
        total = self.amount.sum()
        return float(((self.end - self.begin) * self.amount).sum() / total) if total else 0.0


@dataclass(frozen=True)
class Successes:
    """The successful requests' work, in the phases that throughput is counted in."""

    requests: Work
    inputs: Work
    outputs: Work

    @classmethod
    def of(cls, rows: Rows, load: Load) -> "Successes":
        rows = rows.succeeded
        sent = rows["sent_at"]
        first = sent + np.nan_to_num(rows.answered_ms) / 1e3
        end = sent + np.nan_to_num(rows["e2e_ms"]) / 1e3
        if isinstance(load, Rate) and len(rows):
            # Its queue can grow without end, and waiting there would count as work done.
            sent = first - (first - sent).min()
        return cls(
            Work(sent, end, np.ones(len(rows))),
            Work(sent, first, np.nan_to_num(rows["input_tokens"])),
            Work(first, end, np.nan_to_num(rows["output_tokens"])),
        )

    def over_whole_requests(self, *phases: Work) -> Work:
        """Return the same amounts without the rhythm of prefill and decode, which is not chance."""
        amount = np.sum([phase.amount for phase in phases], axis=0)
        return Work(self.requests.begin, self.requests.end, amount)

    @property
    def tokens(self) -> Work:
        return self.over_whole_requests(self.inputs, self.outputs)
