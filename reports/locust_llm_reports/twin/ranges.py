"""Puts a range around each predicted figure.

The cell is played again on a slower and a faster twin, which shows how an error in step times
grows near capacity. No range is narrower than the errors of that figure on left-out cells.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from locust_llm_core.model.twin import Extent, Twin

_NEAR = 1.3  # times the furthest measured, which still counts as inside
_LEAST_ERRORS = {"ttft": 0.08}
_LEAST_ERROR = 0.025
_ERROR_A_DOUBLING = 0.12
_UNMEASURED_BUCKET = 2.5  # in doublings: a TPU's step time can jump by a third at a new bucket
_TAIL_FACTOR = 1.5
_FITTED_CACHE_ERROR = 0.03
_FINE_GAP = 128
_DIRECTIONS = {
    "prompt_tokens": "tokens in a prompt",
    "context_tokens": "tokens of prompt and output",
    "step_requests": "requests in a step",
    "step_tokens": "tokens in a step",
    "kv_tokens": "tokens in the KV cache",
}


def doublings_beyond(extent: Extent, twin: Twin) -> dict[str, float]:
    """Return each way in which a cell lies outside what was measured, in words, and how far."""
    measured, found = twin.measured, {}
    for name, words in _DIRECTIONS.items():
        own, most = getattr(extent, name), getattr(measured, name)
        if own > _NEAR * most:
            found[f"{own:,} {words} (measured: up to {most:,})"] = math.log2(own / most)
    unmeasured = set(extent.request_buckets) - set(measured.request_buckets)
    if twin.settings.padding_gap is not None and unmeasured:
        found[f"steps padded to {max(unmeasured):,} requests (never measured)"] = _UNMEASURED_BUCKET
    return found


@dataclass(frozen=True)
class Doubt:
    """How far a twin may be out in one cell."""

    twin: Twin
    doublings: float = 0.0  # beyond what was measured
    # Users with equal requests keep one rhythm, so a step that one just misses, all miss.
    in_rhythm: bool = False

    @property
    def slowdown(self) -> float:
        return 1 + max(_LEAST_ERROR, self.twin.step_error) + _ERROR_A_DOUBLING * self.doublings

    @property
    def slow_twin(self) -> Twin:
        """A limit that was never met may lie just past what was measured."""
        twin, changes = self.twin, self._cache(1 - _FITTED_CACHE_ERROR)
        if not twin.settings.kv_cache_tokens:
            changes["kv_cache_tokens"] = round(2 * twin.measured.kv_tokens)
        if twin.origins.get("max_num_seqs") == "assumed":
            changes["max_num_seqs"] = min(
                twin.settings.max_num_seqs, 2 * twin.measured.step_requests
            )
        return twin.with_settings(**changes)

    @property
    def fast_twin(self) -> Twin:
        """Measurements seldom settle a padding gap, so a fitted one may be finer."""
        twin, changes = self.twin, self._cache(1 + _FITTED_CACHE_ERROR)
        if twin.settings.padding_gap is not None and twin.origins.get("padding_gap") == "fitted":
            changes["padding_gap"] = _FINE_GAP
        return twin.with_settings(**changes)

    def _cache(self, factor: float) -> dict[str, int]:
        tokens = self.twin.settings.kv_cache_tokens
        is_fitted = self.twin.origins.get("kv_cache_tokens") == "fitted"
        return {"kv_cache_tokens": round(tokens * factor)} if tokens and is_fitted else {}

    def ranges(
        self, figures: Mapping[str, float], *ends: Mapping[str, float]
    ) -> dict[str, tuple[float, float]]:
        """`ends` are the same cell's figures on the slow and on the fast twin."""
        ranges = {}
        for name, value in figures.items():
            if name not in ("requests", "failed", "window_s"):
                factor = 1 + self._error(name, figures)
                values = [value / factor, value * factor, *(end.get(name, value) for end in ends)]
                ranges[name] = min(values), max(values)
        for name in set.intersection(*map(set, ends)) - set(figures):  # worked out by a report
            ranges[name] = min(end[name] for end in ends), max(end[name] for end in ends)
        return ranges

    def _error(self, figure: str, figures: Mapping[str, float]) -> float:
        errors = self.twin.errors
        if figure.endswith("_per_s"):
            known = [error.margin for name, error in errors.items() if name.endswith("_per_s")]
            return max([_LEAST_ERROR, *known])
        metric, _, statistic = figure.replace("itl_", "tpot_").partition("_")
        if metric == "e2e":
            waiting = figures.get("ttft_mean_ms", 0) / figures["e2e_mean_ms"]
            first, later = (self._error(f"{m}_{statistic}", figures) for m in ("ttft", "tpot"))
            by_parts, own = waiting * first + (1 - waiting) * later, errors.get("e2e_mean_ms")
            return min(by_parts, max(later, own.margin)) if own else by_parts
        if metric not in ("ttft", "tpot"):
            return 0.0
        middle = errors.get(f"{metric}_mean_ms") or errors.get(f"{metric}_p50_ms")
        error = max(_LEAST_ERRORS.get(metric, _LEAST_ERROR), middle.margin if middle else 0.0)
        if statistic != "mean_ms":
            tail = errors.get(f"{metric}_p95_ms")
            error = max(error, tail.margin) if tail else error * _TAIL_FACTOR
        if metric == "ttft" and self.in_rhythm and (own_ms := figures.get(f"ttft_{statistic}")):
            error = max(error, min(1.0, figures.get("tpot_mean_ms", 0) / own_ms))
        return error + _ERROR_A_DOUBLING * self.doublings
