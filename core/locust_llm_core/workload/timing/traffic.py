"""A rate of requests that changes over time."""

import bisect
import itertools
from dataclasses import dataclass
from pathlib import Path

DAY_S = 86400.0


@dataclass(frozen=True)
class Traffic:
    """Points joined by straight lines. Two points at one time make a jump."""

    path: Path
    times_s: tuple[float, ...]  # from 0, in order
    rates: tuple[float, ...]  # requests a second
    is_daily: bool = False  # it runs from midnight to midnight, and repeats
    notes: tuple[str, ...] = ()  # what the user must be told of how the file was read
    # The mean lengths of a log's requests, where it gives them.
    input_tokens: float | None = None
    output_tokens: float | None = None

    @property
    def seconds(self) -> float:
        return self.times_s[-1]

    @property
    def peak(self) -> float:
        return max(self.rates)

    @property
    def requests(self) -> float:
        points = itertools.pairwise(zip(self.times_s, self.rates, strict=True))
        return sum((end - start) * (first + last) / 2 for (start, first), (end, last) in points)

    def rate_at(self, time_s: float) -> float:
        """Return the rate at this time, or just after it at a jump. The ends are held."""
        after = bisect.bisect_right(self.times_s, time_s)
        if after in (0, len(self.times_s)):
            return self.rates[-1 if after else 0]
        start, end = self.times_s[after - 1 : after + 1]
        first, last = self.rates[after - 1 : after + 1]
        return first + (last - first) * (time_s - start) / (end - start)
