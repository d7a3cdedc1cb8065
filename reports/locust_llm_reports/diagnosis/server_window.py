"""server.csv over a stretch of time: gauges as they were read, counters by how far they rose."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from locust_llm_core.runfolder.server_samples import COLUMNS, COUNTERS
from locust_llm_reports.cells.rows import Flags, Floats, known
from locust_llm_reports.cells.window import Window


@dataclass(frozen=True)
class ServerWindow:
    samples: pd.DataFrame  # in order of time

    @classmethod
    def of(cls, server: pd.DataFrame, window: Window) -> "ServerWindow":
        table = server.reindex(columns=COLUMNS)
        numbers = [name for name in COLUMNS if name != "replica"]
        if any(kind.kind not in "fi" for kind in table.dtypes[numbers]):
            table[numbers] = table[numbers].apply(pd.to_numeric, errors="coerce").astype(float)
        return cls(table[table["at"].between(window.start, window.end)].sort_values("at"))

    @property
    def replicas(self) -> list[pd.DataFrame]:
        return [samples for _, samples in self.samples.groupby("replica")]

    def mean(self, gauge: str) -> float | None:
        """Summed over the replicas."""
        means = self.samples.groupby("replica")[gauge].mean().dropna()
        return float(means.sum()) if len(means) else None

    def rise(self, counter: str) -> float | None:
        """Summed over the replicas, leaving out the moments at which one restarted."""
        steps = known(self._steps[~self._restarts, list(COUNTERS).index(counter)])
        return float(steps.sum()) if len(steps) else None

    @property
    def resets(self) -> int:
        return int(self._restarts.sum())

    @cached_property
    def _restarts(self) -> Flags:
        return np.asarray((self._steps < 0).any(axis=1))

    @cached_property
    def _steps(self) -> Floats:
        return self.samples.groupby("replica")[list(COUNTERS)].diff().to_numpy(float)
