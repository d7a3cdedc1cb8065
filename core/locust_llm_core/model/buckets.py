"""The sizes that tpu-inference 0.32 compiles, and rounds each step's tokens up to."""

from bisect import bisect_left
from collections.abc import Sequence

from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count

GAP_VARIABLE = "VLLM_TPU_BUCKET_PADDING_GAP"
SMALLEST_BUCKET = 16
_FEWEST_REQUESTS = 8


def parse_gap(text: str, what: str) -> int:
    gap = parse_count(text, what, low=0)
    if 0 < gap < SMALLEST_BUCKET:
        raise InputError(f"{what}: {gap} is below the smallest bucket. Use 0, or 16 and more.")
    return gap


def token_buckets(budget: int, gap: int) -> list[int]:
    """They double up to the gap (for ever, with 0), then grow by it. The budget is the last."""
    last = budget + -budget % SMALLEST_BUCKET
    buckets, size = [], SMALLEST_BUCKET
    while size < last:
        buckets.append(size)
        size += size if not gap or 2 * size <= gap else gap
    return [*buckets, last]


def padded(tokens: int, buckets: Sequence[int]) -> int:
    return buckets[bisect_left(buckets, tokens)]


def padded_requests(requests: int) -> int:
    """A step's requests are padded too, to a power of two."""
    return max(_FEWEST_REQUESTS, 1 << (requests - 1).bit_length())
