"""What a server tells of itself: its kind, its version and its limits."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from locust_llm.client.exchange import safe_message
from locust_llm.server.calibration import together
from locust_llm.server.discovery import PATIENCE_S, Found, value_at
from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm.server.launch.variants import Variant
from locust_llm.server.metrics import kind_of_page, labels_in
from locust_llm_core.runfolder.records import SERVER_LIMITS, ServerRecord
from locust_llm_core.server_kinds import (
    LLAMA_CPP,
    OLLAMA,
    SERVER_KINDS,
    SGLANG,
    TGI,
    UNKNOWN,
    VLLM,
    ServerKind,
    kind_started_by,
)

Facts = dict[str, Any]  # by key of ServerRecord, and not yet checked
Ask = Callable[[str], Any]  # takes a path, and returns its JSON or None

# Each kind's page about itself, with a key that no other kind has there.
_OWN_PAGES = {
    "/server_info?config_format=json": ((VLLM, "vllm_config"), (SGLANG, "internal_states")),
    "/props": ((LLAMA_CPP, "total_slots"),),
    "/api/version": ((OLLAMA, "version"),),
    "/info": ((TGI, "max_concurrent_requests"),),
}
_MULTIPLES = {"": 1, "k": 1000, "K": 2**10, "m": 10**6, "M": 2**20}  # as vLLM reads them


def describe_server(
    found: Found, http: HttpClient, metrics_page: str, context: object, launched: Variant | None
) -> ServerRecord:
    """Return what the server says, and else what its command does. `context` is /tokenize's."""
    target, model = found.prober.target, found.model

    def ask(path: str) -> Any:
        path, _, query = path.partition("?")
        url = target.url(path)
        if query:
            url += f"&{query}" if "?" in url else f"?{query}"
        with contextlib.suppress(UnreachableError):
            return http.ask(url, patience_s=PATIENCE_S).json
        return None

    about = ask("/version")
    server = ServerRecord(host=target.host, model=target.model)
    if value_at(about, "simulated") is True:
        server.simulated = True
        if isinstance(scale := about.get("time_scale"), int | float) and scale > 0:
            server.time_scale = float(scale)
    kind = VLLM if server.simulated else _evident_kind(metrics_page, model.get("owned_by"))
    kind, own_page = _read_own_page(kind, ask)
    if kind is UNKNOWN and launched:
        kind = kind_started_by(launched.argv)
    server.kind = kind.name
    contexts = [model.get("max_model_len"), value_at(model, "meta", "n_ctx")]
    contexts += [model.get("context_length"), model.get("context_window"), context]
    sources = [
        *({"context_tokens": tokens} for tokens in contexts),
        {"version": value_at(about, "version")},
        _cache_config(metrics_page),
        _facts_of(kind, own_page, target.model, ask),
        _flags_of(launched, kind) if launched else {},
    ]
    for name in ("context_tokens", *SERVER_LIMITS):
        setattr(server, name, next(filter(None, (_count(s.get(name)) for s in sources)), None))
    if version := next(filter(None, (source.get("version") for source in sources)), None):
        server.version = safe_message(str(version))
    return server


def _evident_kind(metrics_page: str, owner: object) -> ServerKind:
    if (kind := kind_of_page(metrics_page)) is not UNKNOWN:
        return kind
    return next((k for k in SERVER_KINDS.values() if k.owner and k.owner == owner), UNKNOWN)


def _read_own_page(kind: ServerKind, ask: Ask) -> tuple[ServerKind, Any]:
    """Return the kind and its page. For an unknown kind, every kind's page is tried."""
    paths = [
        path
        for path, signs in _OWN_PAGES.items()
        if kind is UNKNOWN or any(each is kind for each, _ in signs)
    ]
    for path, page in zip(paths, together(ask, paths), strict=True):
        for each, key in _OWN_PAGES[path]:
            if value_at(page, key) is not None:
                return each, page
    return kind, None


def _cache_config(metrics_page: str) -> Facts:
    if not (engines := labels_in(metrics_page, "vllm:cache_config_info")):
        return {}
    block_size, blocks = (_count(engines[0].get(n)) for n in ("block_size", "num_gpu_blocks"))
    # Where layers differ, blocks and tokens are out of proportion, and newer versions give both.
    tokens = _count(engines[0].get("kv_cache_size_tokens")) or (blocks or 0) * (block_size or 0)
    return {"block_size": block_size, "kv_cache_tokens": tokens, "data_parallel_size": len(engines)}


def _facts_of(kind: ServerKind, page: Any, model: str, ask: Ask) -> Facts:
    if page is None:
        return {}
    if kind is VLLM:
        scheduler = value_at(page, "vllm_config", "scheduler_config")
        names = ("max_num_seqs", "max_num_active_seqs", "max_num_batched_tokens")
        return {name: value_at(scheduler, name) for name in names} | {
            "max_num_queued": value_at(scheduler, "max_num_queued_reqs"),
            "block_size": value_at(page, "vllm_config", "cache_config", "block_size"),
            "padding_gap": value_at(page, "vllm_env", "VLLM_TPU_BUCKET_PADDING_GAP"),
        }
    if kind is OLLAMA:  # the probe has loaded the model, and only then has it a context
        loaded = value_at(ask("/api/ps"), "models")
        ours = [
            entry.get("context_length")
            for entry in (loaded if isinstance(loaded, list) else [])
            if value_at(entry, "name") in (model, f"{model}:latest")
        ]
        return {"version": page["version"], "context_tokens": ours[0] if ours else None}
    if kind is LLAMA_CPP:
        return {
            "version": page.get("build_info"),
            "context_tokens": value_at(page, "default_generation_settings", "n_ctx"),
            "max_num_seqs": page["total_slots"],
        }
    if kind is TGI:
        return {
            "version": page.get("version"),
            "context_tokens": page.get("max_total_tokens"),
            "max_num_queued": page["max_concurrent_requests"],
        }
    return {
        "version": page.get("version"),
        "max_num_seqs": page.get("max_running_requests"),
        "max_num_batched_tokens": page.get("chunked_prefill_size"),
        "max_num_queued": page.get("max_queued_requests"),
        "kv_cache_tokens": page.get("max_total_num_tokens"),
        "block_size": page.get("page_size"),
        "data_parallel_size": page.get("dp_size"),
    }


def _flags_of(launched: Variant, kind: ServerKind) -> Facts:
    """Return the limits in its command. Not the context, which some servers divide among slots."""
    given = launched.settings
    return {
        setting: given[name]
        for setting, names in kind.settings.items()
        for name in names
        if name in given and setting in SERVER_LIMITS
    }


def _count(value: object) -> int | None:
    if isinstance(value, str) and (number := re.fullmatch(r"([0-9]{1,15})([kKmM]?)", value)):
        value = int(number[1]) * _MULTIPLES[number[2]]
    return value if type(value) is int and 0 < value < 2**53 else None
