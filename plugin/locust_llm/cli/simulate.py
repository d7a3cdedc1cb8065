"""`locust-llm simulate`: a stand-in for vLLM on TPU."""

import argparse
import logging
import os

from locust_llm_core.errors import InputError
from locust_llm_core.model import roofline
from locust_llm_core.model.accelerator import Accelerator
from locust_llm_core.model.buckets import GAP_VARIABLE, parse_gap, token_buckets
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.model.transformer import PRESETS, find_model
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

EXAMPLE = "locust-llm simulate --model gemma-3-27b --port 8000"

_DEFAULT_MODEL = "gemma-3-12b"
_DEFAULT_HARDWARE = "v6e-2x2"
_DEFAULT_CONTEXT_TOKENS = 131_072


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    """What the modelled server is. `padding` takes the same flags."""
    add = parser.add_argument
    add("--model", help=f"{', '.join(PRESETS)}, or a config.json (default: {_DEFAULT_MODEL})")
    add("--hardware", help=f"chip and topology (default: {_DEFAULT_HARDWARE})")
    for flag, default, purpose in (
        ("--max-num-seqs", "512", "requests in a step (default: %(default)s)"),
        ("--max-num-batched-tokens", "8192", "tokens in a step (default: %(default)s)"),
        ("--kv-cache-tokens", None, "the KV cache's size (default: what the weights leave)"),
    ):
        add(flag, default=default, metavar="N", help=purpose)


def read_server_arguments(arguments: argparse.Namespace, gap: int) -> tuple[Accelerator, Limits]:
    model = find_model(arguments.model or _DEFAULT_MODEL, "--model")
    hardware = roofline.parse_hardware(arguments.hardware or _DEFAULT_HARDWARE)
    if (kv_tokens := roofline.kv_cache_tokens(model, hardware)) < 2:
        raise InputError(
            f"--hardware: the {model.parameters / 1e9:.1f} billion parameters of {model.name} "
            f"do not fit in {hardware.name}. Name more chips."
        )
    if arguments.kv_cache_tokens is not None:
        kv_tokens = parse_count(arguments.kv_cache_tokens, "--kv-cache-tokens", low=2)
    budget = parse_count(arguments.max_num_batched_tokens, "--max-num-batched-tokens", high=2**20)
    limits = Limits(parse_count(arguments.max_num_seqs, "--max-num-seqs"), budget, kv_tokens)
    return Accelerator(model, hardware, token_buckets(budget, gap)), limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Steps are padded as {GAP_VARIABLE} says. The first line printed is the URL."
    add_server_arguments(parser)
    add = parser.add_argument
    add("--max-model-len", metavar="N", help="the context (default: 131072, or the KV cache)")
    add("--no-enable-prefix-caching", action="store_true", help="compute every prompt in full")
    add("--compile-time", default="0", metavar="S", help="a stall at each bucket's first use")
    add("--time-scale", default="1", metavar="X", help="run this many times faster than modelled")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", default="8000", help="0 picks a free one (default: %(default)s)")
    add("--api-key-env", metavar="NAME", help="require the key that this variable holds")


def main(arguments: argparse.Namespace) -> int:
    from locust_llm.simulator.serving import SimulatorSettings, serve

    gap = parse_gap(os.environ.get(GAP_VARIABLE) or "0", GAP_VARIABLE)
    accelerator, limits = read_server_arguments(arguments, gap)
    context = min(_DEFAULT_CONTEXT_TOKENS, limits.kv_cache_tokens)
    if arguments.max_model_len is not None:
        context = parse_count(arguments.max_model_len, "--max-model-len", low=2)
    if context > limits.kv_cache_tokens:
        raise InputError(
            f"--max-model-len: {context:,} tokens do not fit in a KV cache of "
            f"{limits.kv_cache_tokens:,}. Lower it, or raise --kv-cache-tokens."
        )
    api_key = os.environ.get(arguments.api_key_env) if arguments.api_key_env else None
    if arguments.api_key_env and not api_key:
        raise InputError("--api-key-env: that variable is not set. Name one that holds the key.")
    by_name = arguments.model and not os.path.exists(arguments.model)
    settings = SimulatorSettings(
        arguments.model if by_name else accelerator.model.name,
        accelerator,
        limits,
        context,
        parse_positive(arguments.time_scale, "--time-scale", high=10_000),
        parse_seconds(arguments.compile_time, "--compile-time", zero=True),
        not arguments.no_enable_prefix_caching,
        api_key,
    )
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    serve(settings, arguments.host, parse_count(arguments.port, "--port", low=0, high=65535))
    return 0
