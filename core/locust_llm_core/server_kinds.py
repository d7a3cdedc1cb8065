"""The kinds of server that we know, each with its own flags and metric series.

The names are those of vLLM 0.32, SGLang 1.0.1, llama.cpp build 9222, and the documentation of
TGI and Ollama.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

KindName = Literal["vllm", "sglang", "llama.cpp", "ollama", "tgi", "unknown"]
# Those that are counts are also keys of `server` in run.json.
Setting = Literal[
    "context_tokens",
    "max_num_seqs",
    "max_num_active_seqs",
    "max_num_batched_tokens",
    "max_num_queued",
    "kv_cache_tokens",
    "block_size",
    "padding_gap",
    "data_parallel_size",
    "kv_cache_dtype",
    "memory_share",
    "api_servers",
    "metrics",
]


@dataclass(frozen=True, kw_only=True)
class ServerKind:
    name: KindName
    title: str
    programs: str = ""  # a pattern for the program, module or image that starts it
    owner: str = ""  # `owned_by` in its list of models
    port: int = 8000  # where it listens unless told otherwise
    # Each setting's flag or variable, then any other names for it.
    settings: Mapping[Setting, tuple[str, ...]] = field(default_factory=dict)
    small_kv_cache_dtype: str = ""  # the value that about halves the cache
    # The series of each column of server.csv, under its newest name first.
    series: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unpublished_while_zero: tuple[str, ...] = ()  # of those columns
    # For autoscaling: histograms of latency in seconds, and a counter of finished requests.
    latency_series: Mapping[str, str] = field(default_factory=dict)
    requests_series: str = ""

    def flag_for(self, setting: Setting) -> str | None:
        return self.settings[setting][0] if setting in self.settings else None


VLLM = ServerKind(
    name="vllm",
    title="vLLM",
    programs=r"vllm(-openai|-tpu|\.entrypoints\.[\w.]+)?",
    owner="vllm",
    settings={
        "context_tokens": ("--max-model-len",),
        "max_num_seqs": ("--max-num-seqs",),
        "max_num_active_seqs": ("--max-num-active-seqs",),
        "max_num_batched_tokens": ("--max-num-batched-tokens",),
        "max_num_queued": ("--max-num-queued-reqs",),
        "block_size": ("--block-size",),
        "padding_gap": ("VLLM_TPU_BUCKET_PADDING_GAP",),
        "data_parallel_size": ("--data-parallel-size", "-dp"),
        "kv_cache_dtype": ("--kv-cache-dtype",),
        "memory_share": ("--gpu-memory-utilization",),
        "api_servers": ("--api-server-count",),
    },
    small_kv_cache_dtype="fp8",
    series={
        "running": ("vllm:num_requests_running",),
        "waiting": ("vllm:num_requests_waiting",),
        "waiting_for_capacity": ('vllm:num_requests_waiting_by_reason{reason="capacity"}',),
        "kv_usage": ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        "input_tokens": ("vllm:prompt_tokens_total",),
        "output_tokens": ("vllm:generation_tokens_total",),
        "cached_tokens": ("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
        "preemptions": ("vllm:num_preemptions_total",),
        "finished": ("vllm:request_queue_time_seconds_count", "vllm:request_success_total"),
        "queue_s": ("vllm:request_queue_time_seconds_sum",),
        "prefill_s": ("vllm:request_prefill_time_seconds_sum",),
        "steps": ("vllm:iteration_tokens_total_count",),
        "step_tokens": ("vllm:iteration_tokens_total_sum",),
        "late_s": ("simulator:late_seconds_total",),  # our simulator passes for a vLLM
    },
    latency_series={
        "e2e": "vllm:e2e_request_latency_seconds",
        "ttft": "vllm:time_to_first_token_seconds",
    },
    requests_series="vllm:request_success_total",
)
SGLANG = ServerKind(
    name="sglang",
    title="SGLang",
    programs=r"sglang(\.launch_server)?",
    owner="sglang",
    port=30000,
    settings={
        "context_tokens": ("--context-length",),
        "max_num_seqs": ("--max-running-requests",),
        "max_num_batched_tokens": ("--chunked-prefill-size",),
        "max_num_queued": ("--max-queued-requests",),
        "kv_cache_tokens": ("--max-total-tokens",),
        "block_size": ("--page-size",),
        "data_parallel_size": ("--dp-size", "--data-parallel-size", "--dp"),
        "kv_cache_dtype": ("--kv-cache-dtype",),
        "memory_share": ("--mem-fraction-static",),
        "api_servers": ("--tokenizer-worker-num",),
        "metrics": ("--enable-metrics",),
    },
    small_kv_cache_dtype="fp8_e5m2",
    series={
        "running": ("sglang:num_running_reqs",),
        "waiting": ("sglang:num_queue_reqs",),
        "kv_usage": ("sglang:token_usage",),
        "input_tokens": ("sglang:prompt_tokens_total",),
        "output_tokens": ("sglang:generation_tokens_total",),
        "cached_tokens": ("sglang:cached_tokens_total",),
        "preemptions": ("sglang:num_retracted_requests_total",),
        "finished": ("sglang:num_requests_total",),
        "queue_s": ("sglang:queue_time_seconds_sum",),
        "dequeued": ("sglang:queue_time_seconds_count",),
    },
    unpublished_while_zero=("cached_tokens", "preemptions"),
    latency_series={
        "e2e": "sglang:e2e_request_latency_seconds",
        "ttft": "sglang:time_to_first_token_seconds",
    },
    requests_series="sglang:num_requests_total",
)
LLAMA_CPP = ServerKind(
    name="llama.cpp",
    title="llama.cpp",
    programs=r"llama-server|llama\.cpp",
    owner="llamacpp",
    port=8080,
    settings={
        "context_tokens": ("--ctx-size",),
        "max_num_seqs": ("--parallel", "-np"),
        "max_num_batched_tokens": ("--batch-size", "-b"),
        "kv_cache_tokens": ("--ctx-size", "-c"),
        "kv_cache_dtype": ("--cache-type-k",),
        "api_servers": ("--threads-http",),
        "metrics": ("--metrics",),
    },
    small_kv_cache_dtype="q8_0",
    series={
        "running": ("llamacpp:requests_processing",),
        "waiting": ("llamacpp:requests_deferred",),
        "input_tokens": ("llamacpp:prompt_tokens_total",),
        "output_tokens": ("llamacpp:tokens_predicted_total",),
        "steps": ("llamacpp:n_decode_total",),
    },
)
OLLAMA = ServerKind(
    name="ollama",
    title="Ollama",
    programs="ollama",
    owner="library",
    port=11434,
    settings={
        "context_tokens": ("OLLAMA_CONTEXT_LENGTH",),
        "max_num_seqs": ("OLLAMA_NUM_PARALLEL",),
        "max_num_queued": ("OLLAMA_MAX_QUEUE",),
        "kv_cache_dtype": ("OLLAMA_KV_CACHE_TYPE",),
    },
    small_kv_cache_dtype="q8_0",
)
TGI = ServerKind(
    name="tgi",
    title="TGI",
    programs="text-generation-(launcher|inference)",
    port=3000,
    settings={
        "context_tokens": ("--max-total-tokens",),
        "max_num_seqs": ("--max-batch-size",),
        "max_num_batched_tokens": ("--max-batch-prefill-tokens",),
        "max_num_queued": ("--max-concurrent-requests",),
        "kv_cache_tokens": ("--max-batch-total-tokens",),
        "kv_cache_dtype": ("--kv-cache-dtype",),
        "memory_share": ("--cuda-memory-fraction",),
    },
    small_kv_cache_dtype="fp8_e5m2",
    series={
        "running": ("tgi_batch_current_size",),
        "waiting": ("tgi_queue_size",),
        "finished": ("tgi_request_queue_duration_count",),
        "queue_s": ("tgi_request_queue_duration_sum",),
    },
    latency_series={"e2e": "tgi_request_duration"},
    requests_series="tgi_request_success",
)
UNKNOWN = ServerKind(name="unknown", title="an unknown server")

SERVER_KINDS: dict[str, ServerKind] = {
    kind.name: kind for kind in (VLLM, SGLANG, LLAMA_CPP, OLLAMA, TGI, UNKNOWN)
}


def kind_started_by(words: Sequence[str]) -> ServerKind:
    """Return the kind whose program, module or image comes first in a command."""
    for word in words:
        for kind in SERVER_KINDS.values():
            if kind.programs and re.search(rf"(^|/)({kind.programs})(:[\w.-]+)?$", word):
                return kind
    return UNKNOWN
