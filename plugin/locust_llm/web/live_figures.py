"""One test's figures, a sample each second. This runs on the measuring loop: it stays small."""

import itertools
from collections import Counter, deque
from collections.abc import Callable

import gevent
import msgspec

from locust_llm.hooks.workers import Workers
from locust_llm.master.run import Run
from locust_llm.web.live_statistics import Figures, Rates, percentile
from locust_llm.worker.protocol import WorkerReport
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.server_samples import COUNTERS

SAMPLES_KEPT = 1800
_EVERY_S = 1.0
_RECENT_S = 10.0
_FEWEST_ROWS, _MOST_ROWS = 100, 1000
_STALE_S = 5.0
_PERCENTILES = (50, 95, 99)


class LiveFigures:
    def __init__(self, run: Run, workers: Workers) -> None:
        self.run, self._workers = run, workers
        self.sample_count = self.requests = 0
        self.failures: Counter[str] = Counter()
        self.last_errors: dict[str, str] = {}  # by status
        self._samples: deque[msgspec.Raw] = deque(maxlen=SAMPLES_KEPT)
        self._recent: deque[Measurement] = deque(maxlen=_MOST_ROWS)
        self._ours, self._replies, self._servers = Rates(), Rates(), Rates()
        self._tokens_per_frame: float | None = None
        self._tokens = self._frames = 0
        self._lag_ms = 0.0
        self._cpu_shares: list[float] = []
        workers.listen(self._take)
        gevent.spawn(self._sample_on)

    def samples_after(self, count: int) -> list[msgspec.Raw]:
        wanted = max(0, min(self.sample_count - count, len(self._samples)))
        return list(itertools.islice(self._samples, len(self._samples) - wanted, None))

    def _take(self, report: WorkerReport) -> None:
        self._lag_ms = max(self._lag_ms, report.lag_ms)
        self._cpu_shares.append(report.cpu_share)
        for row in report.rows:
            self.requests += row.status != "cancelled"
            if row.failed:
                self.failures[row.status] += 1
                self.last_errors[row.status] = row.error
            elif row.status == "ok":
                self._recent.append(row)
                self._tokens += row.output_tokens or 0
                self._frames += row.frames

    def _sample_on(self) -> None:
        run, began_at = self.run, self.run.workers.now()  # a resumed run's own start is long ago
        while run.stage in ("preflight", "load"):
            if run.recorder:
                now = run.workers.now()
                figures = self._latencies(now) | self._load() | self._server(now)
                sample = {name: round(n, 3) for name, n in figures.items() if n is not None}
                sample["at_s"] = round(now - began_at, 1)
                self._samples.append(msgspec.Raw(msgspec.json.encode(sample)))
                self.sample_count += 1
            gevent.sleep(_EVERY_S)

    def _latencies(self, now: float) -> Figures:
        """Return those of this cell's last seconds, or of its last hundred requests if more."""
        recent, attempt = self._recent, self.run.attempt
        began_at = attempt.record.started_at if attempt else now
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
        workers = self._workers
        if not (self.run.attempt and (reports := workers.reports)):
            return {}
        self._ours.read(
            {
                node: (
                    member.heard_at,
                    {"in": report.input_tokens_so_far, "out": report.frames_so_far},
                )
                for (node, member), report in zip(workers.members.items(), reports, strict=True)
            }
        )
        frames_per_s, shares = self._ours.per_s("out"), self._cpu_shares
        figures: Figures = {
            "in_flight": sum(report.in_flight for report in reports),
            "input_tokens_per_s": self._ours.per_s("in"),
            "lag_ms": self._lag_ms if shares else None,
            "cpu_percent": 100 * sum(shares) / len(shares) if shares else None,
        }
        # A frame may carry several tokens, and only a finished reply tells how many.
        self._replies.read({"": (workers.now(), {"tokens": self._tokens, "frames": self._frames})})
        self._tokens_per_frame = self._replies.ratio("tokens", "frames") or self._tokens_per_frame
        if frames_per_s is not None and self._tokens_per_frame:
            figures["output_tokens_per_s"] = frames_per_s * self._tokens_per_frame
        self._lag_ms, self._cpu_shares = 0.0, []
        return figures

    def _server(self, now: float) -> Figures:
        scraping = self.run.scraping
        replicas = list(scraping.latest.values()) if scraping else []
        if not replicas or any(now - replica.at > _STALE_S for replica in replicas):
            return {}
        self._servers.read(
            {r.replica: (r.at, {name: getattr(r, name) for name in COUNTERS}) for r in replicas}
        )

        def gauge(name: str, combine: Callable[[list[float]], float]) -> float | None:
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
            timed = "dequeued" if replicas[0].dequeued else "finished"
            mean_s = self._servers.ratio(f"{phase}_s", timed)
            figures[f"server_{phase}_ms"] = mean_s and 1e3 * mean_s
        return figures
