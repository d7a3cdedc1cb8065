"""Percentiles and rates for the live charts, without numpy."""

from collections import deque
from collections.abc import Mapping, Sequence

_RATE_OVER_S = 5.0

Figures = dict[str, float | None]


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """As in the reports: interpolated, and absent unless a sample lies beyond it."""
    if len(ordered) * (100 - percent) < 100:
        return None
    below, hundredths = divmod((len(ordered) - 1) * percent, 100)
    return ordered[below] + (ordered[below + 1] - ordered[below]) * hundredths / 100


class Rates:
    """How fast the running counts of several sources have grown of late, added up."""

    def __init__(self) -> None:
        self._readings: dict[str, deque[tuple[float, Figures]]] = {}

    def read(self, sources: Mapping[str, tuple[float, Figures]]) -> None:
        self._readings = {name: self._readings.get(name, deque()) for name in sources}
        for name, (at, counts) in sources.items():
            readings = self._readings[name]
            if readings and any((counts[n] or 0) < (c or 0) for n, c in readings[-1][1].items()):
                readings.clear()  # the source has restarted
            if not readings or at > readings[-1][0]:
                readings.append((at, counts))
            while len(readings) > 2 and readings[1][0] <= at - _RATE_OVER_S:
                readings.popleft()

    def per_s(self, name: str) -> float | None:
        """None unless every source's is known, as a part would pass for the whole."""
        rates = []
        for readings in self._readings.values():
            (since, earlier), (at, latest) = readings[0], readings[-1]
            first, last = earlier[name], latest[name]
            if first is None or last is None or at == since:
                return None
            rates.append((last - first) / (at - since))
        return sum(rates) if rates else None

    def ratio(self, name: str, per: str) -> float | None:
        above, below = self.per_s(name), self.per_s(per)
        return above / below if above is not None and below else None
