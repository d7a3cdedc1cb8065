"""Reads each replica's Prometheus page. It shares a process with the load, so it does little."""

import math
import re
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import gevent

from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm_core.runfolder.server_samples import ServerSample

# Each column's metric, under its newest name first.
_NAMES = {
    "running": ("vllm:num_requests_running", "llamacpp:requests_processing"),
    "waiting": ("vllm:num_requests_waiting", "llamacpp:requests_deferred"),
    "kv_usage": ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    "input_tokens": ("vllm:prompt_tokens_total", "llamacpp:prompt_tokens_total"),
    "output_tokens": ("vllm:generation_tokens_total", "llamacpp:tokens_predicted_total"),
    "cached_tokens": ("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
    "preemptions": ("vllm:num_preemptions_total",),
    "finished": ("vllm:request_queue_time_seconds_count", "vllm:request_success_total"),
    "queue_s": ("vllm:request_queue_time_seconds_sum",),
    "prefill_s": ("vllm:request_prefill_time_seconds_sum",),
    "late_s": ("simulator:late_seconds_total",),
}
# Labels are only ever summed over, so one pattern does what would take a full parser 20 ms.
_LINE = re.compile(
    r"\n({})(?:\{{.*\}}[ \t]*|[ \t]+)([^\s{{}}]+)".format(
        "|".join(name.replace(":", "[:_]") for names in _NAMES.values() for name in names)
    )
)
_TIMEOUT_S = 3.0


def parse_page(page: str) -> dict[str, float]:
    """Return each column's value. Engines are added up; of their KV caches, the fullest counts."""
    found: dict[str, list[float]] = {}
    for name, text in _LINE.findall("\n" + page):
        try:
            value = float(text)
        except ValueError:
            continue
        if 0 <= value < 1e18:
            found.setdefault(name.replace(":", "_"), []).append(value)
    columns = {}
    for column, names in _NAMES.items():
        for name in reversed(names):
            if values := found.get(name.replace(":", "_")):
                columns[column] = max(values) if column == "kv_usage" else math.fsum(values)
    return columns


class _Endpoint:
    def __init__(self, url: str, http: HttpClient) -> None:
        parts = urlsplit(url)
        self._url, self._http = url, http
        self.name = parts.netloc + parts.path.removesuffix("/metrics")
        self.missing = self._has_answered = False

    def read(self) -> dict[str, float]:
        try:
            response = self._http.ask(self._url, patience_s=_TIMEOUT_S)
        except UnreachableError:
            return {}
        columns = parse_page(response.body.decode(errors="replace"))
        self._has_answered |= bool(columns)
        passing = response.status in (408, 429, 500, 502, 503, 504)
        self.missing = not (self._has_answered or passing)
        return columns


class MetricsScraper:
    def __init__(self, urls: Sequence[str], http: HttpClient, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._endpoints: dict[str, _Endpoint] = {}
        for number, url in enumerate(dict.fromkeys(urls), 1):
            endpoint = _Endpoint(url, http)
            taken = endpoint.name in self._endpoints
            self._endpoints[f"{endpoint.name} ({number})" if taken else endpoint.name] = endpoint

    def poll(self) -> list[ServerSample]:
        """Return a sample from each replica that answers within 3 s."""
        scrapes = [
            gevent.spawn(self._scrape, replica, endpoint)
            for replica, endpoint in self._endpoints.items()
            if not endpoint.missing
        ]
        gevent.joinall(scrapes)
        return [scrape.value for scrape in scrapes if scrape.value]

    def _scrape(self, replica: str, endpoint: _Endpoint) -> ServerSample | None:
        began = self._clock()
        if not (columns := endpoint.read()):
            return None
        took_s = self._clock() - began
        at = round(began + took_s / 2, 4)
        return ServerSample(at=at, replica=replica, scrape_s=round(took_s, 4), **columns)
