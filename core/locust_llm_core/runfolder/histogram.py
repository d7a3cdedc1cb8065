"""Gaps between tokens, counted in buckets that are 1% wide, so that workers can add them up."""

import math
from collections import Counter
from collections.abc import Iterable

_SMALLEST_MS = 0.001  # bucket 0 takes all below, such as frames that came in one packet
_BUCKETS_PER_E = 1 / math.log(1.01)


def count_gaps(histogram: Counter[int], gaps_s: Iterable[float]) -> None:
    log, smallest = math.log, _SMALLEST_MS / 1e3
    histogram.update(
        [int(log(gap / smallest) * _BUCKETS_PER_E) + 1 if gap >= smallest else 0 for gap in gaps_s]
    )


def bucket_of(gap_s: float) -> int:
    """Return one gap's bucket. `count_gaps` does the same for many, without a call for each."""
    smallest = _SMALLEST_MS / 1e3
    return int(math.log(gap_s / smallest) * _BUCKETS_PER_E) + 1 if gap_s >= smallest else 0


def bucket_ms(bucket: int) -> float:
    """Return the bucket's middle, which is within 0.5% of every gap in it."""
    return _SMALLEST_MS * math.exp((bucket - 0.5) / _BUCKETS_PER_E) if bucket else 0.0
