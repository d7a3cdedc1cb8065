"""One test's figures, a sample each second. This runs on the measuring loop: it stays small."""

import itertools
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

import gevent
import msgspec

from locust_llm.harness.conductor import Conductor
from locust_llm.harness.messages import Tick
from locust_llm_reports.runs.measurement import Measurement
from locust_llm_reports.runs.server_samples import COUNTERS

SAMPLES_KEPT = 1800
_EVERY_S = 1.0
_RECENT_S = 10.0
_FEWEST_ROWS, _MOST_ROWS = 100, 1000
_RATE_OVER_S = 5.0
_STALE_S = 5.0
_PERCENTILES = (50, 95, 99)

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


class Live:
    def __init__(self, conductor: Conductor) -> None:
        self.conductor = conductor
        self.sample_count = self.requests = 0
        self.failures: Counter[str] = Counter()
        self.last_errors: dict[str, str] = {}  # by status
        self._samples: deque[msgspec.Raw] = deque(maxlen=SAMPLES_KEPT)
        self._recent: deque[Measurement] = deque(maxlen=_MOST_ROWS)
        self._ours, self._servers = Rates(), Rates()
        self._tokens = self._frames = 0
        self._lag_ms = 0.0
        self._cpu_shares: list[float] = []
        conductor.watchers.append(self._take)
        gevent.spawn(self._sample_on)

    def samples_after(self, count: int) -> list[msgspec.Raw]:
        wanted = max(0, min(self.sample_count - count, len(self._samples)))
        return list(itertools.islice(self._samples, len(self._samples) - wanted, None))

    def _take(self, tick: Tick) -> None:
        self._lag_ms = max(self._lag_ms, tick.lag_ms)
        self._cpu_shares.append(tick.cpu_share)
        for row in tick.rows:
            self.requests += row.status != "cancelled"
            if row.failed:
                self.failures[row.status] += 1
                self.last_errors[row.status] = row.error
            elif row.status == "ok":
                self._recent.append(row)
                self._tokens += row.output_tokens or 0
                self._frames += row.frames

    def _sample_on(self) -> None:
        conductor = self.conductor
        while conductor.stage in ("preflight", "load"):
            if conductor.recorder:
                now = conductor.fleet.now()
                figures = self._latencies(now) | self._load() | self._server(now)
                sample = {name: round(n, 3) for name, n in figures.items() if n is not None}
                sample["at_s"] = round(now - conductor.recorder.manifest.started_at, 1)
                self._samples.append(msgspec.Raw(msgspec.json.encode(sample)))
                self.sample_count += 1
            gevent.sleep(_EVERY_S)

    def _latencies(self, now: float) -> Figures:
        """Of this cell's last seconds, or of its last hundred requests if those are more."""
        recent, sweep = self._recent, self.conductor.sweep
        began_at = sweep.attempt.record.started_at if sweep and sweep.attempt else now
        while (
            len(recent) > _FEWEST_ROWS
            and recent[0].sent_at + recent[0].open_ms / 1e3 < now - _RECENT_S
        ):
            recent.popleft()
        rows = [row for row in recent if row.sent_at >= began_at]
        figures: Figures = {}
        for metric in ("ttft", "tpot", "e2e"):
            name = f"{metric}_ms"
            values = sorted(value for row in rows if (value := getattr(row, name)) is not None)
            figures |= {f"{metric}_p{p}_ms": percentile(values, p) for p in _PERCENTILES}
        return figures

    def _load(self) -> Figures:
        fleet = self.conductor.fleet
        if not (ticks := fleet.ticks):
            return {}
        self._ours.read(
            {
                node: (member.heard_at, {"in": tick.input_tokens_so_far, "out": tick.frames_so_far})
                for (node, member), tick in zip(fleet.members.items(), ticks, strict=True)
            }
        )
        frames_per_s, shares = self._ours.per_s("out"), self._cpu_shares
        figures: Figures = {
            "in_flight": sum(tick.in_flight for tick in ticks),
            "input_tokens_per_s": self._ours.per_s("in"),
            "lag_ms": self._lag_ms if shares else None,
            "cpu_percent": 100 * sum(shares) / len(shares) if shares else None,
        }
        # A frame may carry several tokens, and only a finished reply tells how many.
        if frames_per_s is not None and self._frames:
            figures["output_tokens_per_s"] = frames_per_s * self._tokens / self._frames
        self._lag_ms, self._cpu_shares = 0.0, []
        return figures

    def _server(self, now: float) -> Figures:
        scraping = self.conductor.scraping
        replicas = list(scraping.latest.values()) if scraping else []
        if not replicas or any(now - replica.at > _STALE_S for replica in replicas):
            return {}
        self._servers.read(
            {r.replica: (r.at, {name: getattr(r, name) for name in COUNTERS}) for r in replicas}
        )

        def gauge(name: str, combine: Any) -> float | None:
            values = [getattr(replica, name) for replica in replicas]
            return None if None in values else combine(values)

        per_s, kv_usage = self._servers.per_s, gauge("kv_usage", max)
        figures: Figures = {
            "server_running": gauge("running", sum),
            "server_waiting": gauge("waiting", sum),
            "server_kv_percent": kv_usage and 100 * kv_usage,
            "server_input_tokens_per_s": per_s("input_tokens"),
            "server_output_tokens_per_s": per_s("output_tokens"),
            "server_preemptions_per_s": per_s("preemptions"),
        }
        for phase in ("queue", "prefill"):
            if (finished := per_s("finished")) and (spent := per_s(f"{phase}_s")) is not None:
                figures[f"server_{phase}_ms"] = 1e3 * spent / finished
        return figures
