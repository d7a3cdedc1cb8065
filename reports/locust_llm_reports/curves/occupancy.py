"""How many requests a server was working on in a cell, and how many only waited.

A client cannot see a queue, but it sees its effect: waiting adds to the first token's time and
leaves the rest of a reply alone, while a crowded batch slows both.
"""

from typing import NamedTuple

from locust_llm_reports.cells.summary import CellSummary

_QUEUE_SHARE = 0.04  # of a request's time; less is within the noise


class Occupancy(NamedTuple):
    """Means over one cell. Times are in seconds."""

    requests_per_s: float
    wait_s: float  # in the queue
    first_token_s: float  # from the end of that wait
    decode_s: float

    @property
    def e2e_s(self) -> float:
        return self.wait_s + self.first_token_s + self.decode_s

    @property
    def served(self) -> float:
        return self.requests_per_s * (self.first_token_s + self.decode_s)

    @property
    def in_flight(self) -> float:
        return self.requests_per_s * self.e2e_s

    @property
    def has_queue(self) -> bool:
        return self.wait_s > _QUEUE_SHARE * self.e2e_s


def occupancy(cell: CellSummary, unqueued: CellSummary) -> Occupancy | None:
    """Split a request's time, given a cell at a lower level in which nothing waits."""
    times, lower = _times_s(cell), _times_s(unqueued)
    if not times or not lower:
        return None
    (first_s, decode_s), (lower_first_s, lower_decode_s) = times, lower
    # A reply that comes whole shows no queue, so all its time counts as being served.
    served_s = first_s
    if decode_s and lower_decode_s:
        served_s = min(first_s, lower_first_s * max(1.0, decode_s / lower_decode_s))
    return Occupancy(cell.figures["requests_per_s"], first_s - served_s, served_s, decode_s)


def _times_s(cell: CellSummary) -> tuple[float, float] | None:
    """Return the mean time to the first token, and from there to the end."""
    figures = cell.figures
    if not (requests_per_s := figures.get("requests_per_s")):
        return None
    by_littles_law = figures.get("mean_in_flight", cell.users or 0) / requests_per_s * 1e3
    e2e_ms = figures.get("e2e_mean_ms") or by_littles_law or figures.get("e2e_p50_ms")
    if not e2e_ms:
        return None
    first_ms = min(e2e_ms, figures.get("ttft_mean_ms", figures.get("ttft_p50_ms", 0)))
    return first_ms / 1e3, (e2e_ms - first_ms) / 1e3
