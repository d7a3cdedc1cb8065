"""Bends a steady sequence of arrivals so that its rate follows a line of points."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence


def following(points: Sequence[tuple[float, float]], counts: Iterable[float]) -> Iterator[float]:
    """Yield the time by which the rate has added up to each count, until the last point.

    `points` are times and rates, joined by straight lines. `counts` are the times of arrivals at
    one a second, so that the bent sequence is as regular or as bursty as they are.
    """
    counts = iter(counts)
    count, so_far = next(counts, math.inf), 0.0
    for (start, first), (end, last) in itertools.pairwise(points):
        total = so_far + (end - start) * (first + last) / 2
        while count < total:
            wanted, slope = count - so_far, (last - first) / (end - start)
            rate_then = math.sqrt(max(0.0, first**2 + 2 * slope * wanted))
            yield start + (2 * wanted / (first + rate_then) if wanted else 0.0)
            count = next(counts, math.inf)
        so_far = total
