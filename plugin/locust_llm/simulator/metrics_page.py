"""The simulator's /metrics page, under vLLM's names. Times are as the client sees them."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_REQUEST_EDGES = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480)
_TTFT_EDGES = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 20)


class MetricsPage:
    def __init__(self, model_name: str) -> None:
        self.registry = registry = CollectorRegistry()
        labels = {"engine": "0", "model_name": model_name}

        def gauge(name: str) -> Gauge:
            return Gauge(name, "Simulated.", labels, registry=registry).labels(**labels)

        def counter(name: str, **more: str) -> Counter:
            both = labels | more
            return Counter(name, "Simulated.", both, registry=registry).labels(**both)

        def histogram(name: str, edges: tuple[float, ...] = _REQUEST_EDGES) -> Histogram:
            family = Histogram(name, "Simulated.", labels, registry=registry, buckets=edges)
            return family.labels(**labels)

        self.running = gauge("vllm:num_requests_running")
        self.waiting = gauge("vllm:num_requests_waiting")
        self.kv_usage = gauge("vllm:kv_cache_usage_perc")
        self.prompt_tokens = counter("vllm:prompt_tokens")
        self.generation_tokens = counter("vllm:generation_tokens")
        self.preemptions = counter("vllm:num_preemptions")
        self.cache_queries = counter("vllm:prefix_cache_queries")
        self.cache_hits = counter("vllm:prefix_cache_hits")
        self.finished = counter("vllm:request_success", finished_reason="length")
        self.ttft = histogram("vllm:time_to_first_token_seconds", _TTFT_EDGES)
        self.e2e = histogram("vllm:e2e_request_latency_seconds")
        self.queue = histogram("vllm:request_queue_time_seconds")
        self.prefill = histogram("vllm:request_prefill_time_seconds")
        self.decode = histogram("vllm:request_decode_time_seconds")
        # How much later than modelled the replies ended, because the host's CPU was busy.
        self.late = counter("simulator:late_seconds")
