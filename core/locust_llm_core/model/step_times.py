"""How long a real server's steps take, from terms that were fitted to its measurements."""

import functools
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Protocol

import msgspec

from locust_llm_core.model.buckets import padded, padded_requests
from locust_llm_core.model.scheduler import Step

Ms = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
# Points joined by straight lines. The last line goes on for ever.
Points = Annotated[dict[int, Ms], msgspec.Meta(min_length=2)]
_SHORTEST_STEP_MS = 0.001


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """A step takes the sum of all but the last two, which come before a request's first step."""

    ms_by_tokens: Points
    ms_by_requests: Points
    prefill_step_ms: Ms = 0.0  # for a step that holds any part of a prompt
    kv_token_ms: Ms = 0.0  # for each cached token that is read
    window_token_ms: dict[int, Ms] = {}  # the same, for layers that read only this many
    attention_pair_ms: Ms = 0.0  # for each prompt token with each token before it
    request_ms: Ms = 0.0
    prompt_token_ms: Ms = 0.0


class StepModel(Protocol):
    """Says how long a step takes: from a twin's terms, or from the chips' published limits."""

    @property
    def buckets(self) -> Sequence[int]: ...

    def step_seconds(self, step: Step) -> float: ...

    def matmul_seconds(self, tokens: int, bucket: int, generated: int) -> float: ...

    def attention_seconds(self, step: Step) -> float: ...


class StepTimes:
    def __init__(self, terms: Terms, buckets: Sequence[int], slowdown: float = 1.0) -> None:
        """With no `buckets`, nothing is padded."""
        self.buckets, self._terms, self._s_per_ms = buckets, terms, slowdown / 1e3
        self._tokens_ms = functools.cache(functools.partial(_read_off, terms.ms_by_tokens))
        self._requests_ms = functools.cache(functools.partial(_read_off, terms.ms_by_requests))

    def step_seconds(self, step: Step) -> float:
        bucket = padded(step.tokens, self.buckets) if self.buckets else step.tokens
        matmul_s = self.matmul_seconds(step.tokens, bucket, step.generated)
        return matmul_s + self.attention_seconds(step)

    def matmul_seconds(self, tokens: int, bucket: int, generated: int) -> float:
        """Return the part of a step's time that goes by its padded tokens."""
        return max(_SHORTEST_STEP_MS, self._tokens_ms(bucket)) * self._s_per_ms

    def attention_seconds(self, step: Step) -> float:
        """Return the rest, which goes by its requests and their lengths."""
        terms, requests = self._terms, len(step.decodes) + len(step.chunks)
        ms = self._requests_ms(padded_requests(requests) if self.buckets else requests)
        ms += terms.kv_token_ms * tokens_read(step)
        if windows := terms.window_token_ms:
            for read, token_ms in zip(tokens_within(step, windows), windows.values(), strict=True):
                ms += read * token_ms
        if step.chunks:
            ms += terms.prefill_step_ms + terms.attention_pair_ms * attention_pairs(step)
        return ms * self._s_per_ms


def tokens_read(step: Step) -> int:
    return sum(step.decodes) + sum([end for _, end in step.chunks])


def tokens_within(step: Step, windows: Iterable[int]) -> list[int]:
    """Return the cached tokens that the decodes read, for each size of sliding window."""
    lengths, read = sorted(step.decodes), []
    for window in windows:
        shorter = bisect_left(lengths, window)
        read.append(sum(lengths[:shorter]) + window * (len(lengths) - shorter))
    return read


def attention_pairs(step: Step) -> float:
    return sum([end * end - start * start for start, end in step.chunks]) / 2


def _read_off(points: Mapping[int, float], size: int) -> float:
    sizes = sorted(points)
    above = min(max(1, bisect_left(sizes, size)), len(sizes) - 1)
    low, high = sizes[above - 1], sizes[above]
    return max(0.0, points[low] + (points[high] - points[low]) * (size - low) / (high - low))
