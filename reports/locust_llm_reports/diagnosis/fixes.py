"""What helps against each cause, in the flags of the server that was measured."""

from locust_llm_core.flags import flag
from locust_llm_core.server_kinds import VLLM, ServerKind
from locust_llm_core.text import counted

FOR_A_TPU = " On a TPU, also tune the padding (locust-llm padding)."


def seats_flag(kind: ServerKind) -> str:
    return kind.flag_for("max_num_seqs") or "the server's limit on running requests"


def fix_for(cause: str, kind: ServerKind) -> str:
    """Return the fix for any cause but a full KV cache."""
    api_servers = kind.flag_for("api_servers")
    if kind is VLLM:  # several API servers give up on an engine that is slow to start
        api_servers = f"{api_servers}, with VLLM_ENGINE_READY_TIMEOUT_S above the start-up time"
    fixes = {
        "sequence limit": f"Raise {seats_flag(kind)} while the KV cache has room, or add replicas.",
        "prefill-bound": "Add replicas or chips, shorten prompts or share their prefixes."
        + FOR_A_TPU,
        "decode-bound": f"Add replicas, or make each step faster with {_smaller_cache(kind)} or "
        "more chips.",
        "queue before the engine": "Check the gateway's limits and the API server's CPU"
        + (f", and raise {api_servers}." if api_servers else "."),
        "queueing": f"To tell {seats_flag(kind)} from a full KV cache or slow prompts, the window "
        f"needs the server's metrics: check {flag('metrics_url')}, or raise {flag('duration')}.",
    }
    return fixes[cause]


def fix_for_full_cache(kind: ServerKind, fitting: int | None, *, preempts: bool) -> str:
    """`fitting` is how many requests the cache holds at their full length, if that is known."""
    ways = [_smaller_cache(kind)]
    if memory_share := kind.flag_for("memory_share"):
        ways.append(f"a higher {memory_share}")
    more = f"To carry more, use {', '.join(ways)} or more chips."
    fit = f"About {counted(fitting, 'request')} of this length fit in it. " if fitting else ""
    if not preempts:
        return fit + more
    number = f" to {fitting}" if fitting else ""
    return f"{fit}Lower {seats_flag(kind)}{number} to stop the preemptions. {more}"


def _smaller_cache(kind: ServerKind) -> str:
    setting = kind.flag_for("kv_cache_dtype")
    if not setting:
        return "a quantized KV cache"
    return f"{setting}{' ' if setting.startswith('-') else '='}{kind.small_kv_cache_dtype}"
