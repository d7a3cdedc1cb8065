"""A run's live figures, for Prometheus. As a program, it serves them until its input closes."""

import os
import sys
from typing import get_args

import msgspec
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    start_http_server,
)

from locust_llm_core.runfolder.measurement import Measurement, Status

READY = "ready"
_NICENESS = 10
# From 1 ms to 1,000 s. A quantile that Prometheus works out is off by less than one step, 28%.
_STEPS = (1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8)
_EDGES_S = [*(float(f"{step}e{power}") for power in range(-3, 3) for step in _STEPS), 1000.0]
_LATENCIES = {
    "ttft": "Time to the first token",
    "tpot": "Time for each output token after the first",
    "e2e": "Time to the last token",
}


class Update(msgspec.Struct):
    """The requests that ended since the last update, and the load now."""

    rows: list[Measurement] = []
    run: tuple[str, str, bool] | None = None  # label, model, and whether the server is simulated
    users: int = 0
    rate: float = 0.0
    in_flight: int = 0
    lag_ms: float = 0.0


class LiveMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, purpose: str, *labels: str) -> Counter:
            return Counter(name, purpose, ["profile", *labels], "locust_llm", registry=registry)

        def gauge(name: str, purpose: str, *labels: str) -> Gauge:
            return Gauge(name, purpose, labels, "locust_llm", registry=registry)

        self._latencies = {
            f"{name}_ms": Histogram(
                f"locust_llm_{name}_seconds",
                f"{purpose}, of requests that succeeded.",
                ["profile"],
                registry=registry,
                buckets=_EDGES_S,
            )
            for name, purpose in _LATENCIES.items()
        }
        self._requests = counter("requests", "Requests that have ended.", "status")
        self._failures = counter("failures", "Requests that failed.")
        self._input = counter("input_tokens", "Input tokens of requests that succeeded.")
        self._output = counter("output_tokens", "Output tokens of requests that succeeded.")
        self._users = gauge("users", "LLM users that are running.")
        self._rate = gauge("offered_rate", "Arrivals a second that an open loop is asked for.")
        self._in_flight = gauge("requests_in_flight", "Requests that have begun and not ended.")
        self._lag = gauge("generator_lag_seconds", "The generator's longest stall just now.")
        self._info = gauge("run_info", "The latest run.", "label", "model", "simulated")
        self._profiles: set[str] = set()
        self._run: tuple[str, str, bool] | None = None

    def take(self, update: Update) -> None:
        for row in update.rows:
            self._count(row)
        self._users.set(update.users)
        self._rate.set(update.rate)
        self._in_flight.set(update.in_flight)
        self._lag.set(update.lag_ms / 1e3)
        if update.run and update.run != self._run:
            label, model, simulated = self._run = update.run
            self._info.clear()
            self._info.labels(label, model, str(simulated).lower()).set(1)

    def _count(self, row: Measurement) -> None:
        if row.profile not in self._profiles:
            # From zero, or rate() would miss the first failure of each kind.
            self._profiles.add(row.profile)
            for status in get_args(Status):
                self._requests.labels(row.profile, status)
        self._requests.labels(row.profile, row.status).inc()
        self._failures.labels(row.profile).inc(row.failed)
        if row.status != "ok":
            return
        self._input.labels(row.profile).inc(row.input_tokens or 0)
        self._output.labels(row.profile).inc(row.output_tokens or 0)
        for column, histogram in self._latencies.items():
            if (milliseconds := getattr(row, column)) is not None:
                histogram.labels(row.profile).observe(milliseconds / 1e3)


def _serve(host: str, port: int) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = LiveMetrics()
    if sys.platform != "win32":
        os.nice(_NICENESS)
    try:
        start_http_server(port, host, metrics.registry)
    except (OSError, UnicodeError) as error:
        print(getattr(error, "strerror", error))
        return
    print(READY, flush=True)
    decoder = msgspec.json.Decoder(Update)
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            metrics.take(decoder.decode(line))


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
