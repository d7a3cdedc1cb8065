"""Keeps what each step of a replay held, and how far the replay went in each direction."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from locust_llm_core.model.buckets import padded_requests
from locust_llm_core.model.scheduler import Step
from locust_llm_core.model.step_times import attention_pairs, tokens_read, tokens_within
from locust_llm_core.model.twin import Extent
from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.twin.playback import Playback

_COLUMNS = ("ended_at", "seconds", "count", "tokens", "requests", "kv_tokens", "read", "pairs")
_FAIR_SHARE = 0.1  # of a cell's time


class StepLog:
    def __init__(self, windows: Sequence[int] = ()) -> None:
        """It also counts the cached tokens read within each of these sliding windows."""
        self._windows = windows
        self._rows: list[tuple[float, ...]] = []

    def add(self, step: Step, count: int, ended_at: float, step_s: float) -> None:
        requests = len(step.decodes) + len(step.chunks)
        self._rows.append(
            (
                *(ended_at, step_s * count, count, step.tokens, requests, step.kv_tokens),
                *(tokens_read(step), attention_pairs(step)),
                *(tokens_within(step, self._windows) if self._windows else ()),
            )
        )

    @cached_property
    def _table(self) -> Floats:
        table, self._rows = np.array(self._rows, np.float64).T, []
        return table

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._table[_COLUMNS.index(name)])

    @property
    def read_within(self) -> Floats:
        """A row for each window."""
        return self._table[len(_COLUMNS) :]

    def extent(self, playback: Playback) -> Extent:
        ended_at = self["ended_at"]
        seconds = playback.window.overlap_s(ended_at - self["seconds"], ended_at) + 1e-12

        def high(name: str) -> int:
            share = 1 - _FAIR_SHARE
            return int(np.quantile(self[name], share, weights=seconds, method="inverted_cdf"))

        sizes, which = np.unique(self["requests"], return_inverse=True)
        buckets = np.array([padded_requests(int(size)) for size in sizes])[which]
        shares = np.bincount(buckets, seconds) / seconds.sum()
        jobs = [played.job for played in playback.played]
        return Extent(
            prompt_tokens=round(np.mean([job.prompt_tokens for job in jobs])),
            context_tokens=round(np.mean([job.prompt_tokens + job.max_tokens for job in jobs])),
            step_requests=high("requests"),
            step_tokens=high("tokens"),
            kv_tokens=high("kv_tokens"),
            request_buckets=tuple(np.flatnonzero(shares >= _FAIR_SHARE).tolist()),
        )


def furthest(extents: Sequence[Extent]) -> Extent:
    sizes = [name for name in Extent.__struct_fields__ if name != "request_buckets"]
    buckets = sorted({bucket for extent in extents for bucket in extent.request_buckets})
    most = {name: max(getattr(extent, name) for extent in extents) for name in sizes}
    return Extent(**most, request_buckets=tuple(buckets))
