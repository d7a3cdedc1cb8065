"""Rows of requests.csv as numpy columns, which cost microseconds where a data frame costs more."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from locust_llm_core.runfolder.measurement import has_tpot, tpot_ms
from locust_llm_core.runfolder.records import CellRecord

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Rows:
    """A column is copied out only when it is first asked for. A missing number is NaN."""

    def __init__(self, column: Callable[[str], NDArray[Any]], count: int) -> None:
        self._column, self._count = column, count
        self._columns: dict[str, NDArray[Any]] = {}

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Rows":
        return cls(lambda name: table[name].to_numpy(), len(table))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self._column(name)
        return self._columns[name]

    def where(self, keep: NDArray[Any]) -> "Rows":
        """Return the rows whose flag is true, or those at the given positions."""
        positions = np.flatnonzero(keep) if keep.dtype == np.bool_ else keep
        return Rows(lambda name: self[name][positions], len(positions))

    def of_attempt(self, record: CellRecord) -> "Rows":
        return self.where((self["cell"] == record.cell) & (self["attempt"] == record.attempt))

    def in_order_sent(self) -> "Rows":
        return self.where(np.argsort(self["sent_at"], kind="stable"))

    @cached_property
    def ok(self) -> Flags:
        return np.asarray(self["status"] == "ok")

    @cached_property
    def failed(self) -> Flags:
        return np.asarray(~self.ok & (self["status"] != "cancelled"))

    @cached_property
    def succeeded(self) -> "Rows":
        return self.where(self.ok)

    @cached_property
    def answered_ms(self) -> Floats:
        """The time to the first token, or to the whole reply for embeddings."""
        return np.asarray(np.fmin(self["ttft_ms"], self["e2e_ms"]))

    @cached_property
    def first_token_at(self) -> Floats:
        return np.asarray(self["sent_at"] + self["ttft_ms"] / 1e3)

    @cached_property
    def ended_at(self) -> Floats:
        """When each was over, whatever its status."""
        return np.asarray(self["sent_at"] + self["open_ms"] / 1e3)

    @cached_property
    def tpot_ms(self) -> Floats:
        facts = self["ttft_ms"], self["e2e_ms"], self["output_tokens"] - self["first_tokens"]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(has_tpot(*facts, self["frames"]), tpot_ms(*facts), np.nan)

    def latency_ms(self, metric: str) -> Floats:
        return self.tpot_ms if metric == "tpot" else self[f"{metric}_ms"]


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]
