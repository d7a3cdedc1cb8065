"""`locust-llm simulate`: a stand-in for vLLM on TPU."""

import argparse
import logging
import os
from dataclasses import replace

from locust_llm.cli.modelled_server import add_server_arguments, read_server_arguments
from locust_llm_core.errors import InputError
from locust_llm_core.model.buckets import GAP_VARIABLE, parse_gap
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

EXAMPLE = "locust-llm simulate --model gemma-3-27b --port 8000"

_DEFAULT_CONTEXT_TOKENS = 131_072


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Steps are padded as {GAP_VARIABLE} says. The first line printed is the URL."
    add_server_arguments(parser)
    add = parser.add_argument
    add("--max-model-len", metavar="N", help="the context (default: 131072, or the KV cache)")
    add("--no-enable-prefix-caching", action="store_true", help="compute every prompt in full")
    add("--lora-modules", nargs="+", default=[], metavar="NAME", help="adapters to serve as well")
    add("--compile-time", default="0", metavar="S", help="a stall at each bucket's first use")
    add("--time-scale", default="1", metavar="X", help="run this many times faster than modelled")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", default="8000", help="0 picks a free one (default: %(default)s)")
    add("--api-key-env", metavar="NAME", help="require the key that this variable holds")


def main(arguments: argparse.Namespace) -> int:
    from locust_llm.simulator.serving import SimulatorSettings, serve

    gap = os.environ.get(GAP_VARIABLE)
    server = read_server_arguments(arguments, parse_gap(gap, GAP_VARIABLE) if gap else None)
    limits, own_context = server.limits, server.twin and server.twin.context_tokens
    context = min(own_context or _DEFAULT_CONTEXT_TOKENS, limits.kv_cache_tokens)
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
    time_scale = parse_positive(arguments.time_scale, "--time-scale", high=10_000)
    caches = limits.prefix_caching and not arguments.no_enable_prefix_caching
    settings = SimulatorSettings(
        server.model_name,
        server.description,
        server.steps,
        server.intake(time_scale),
        replace(limits, prefix_caching=caches),
        context,
        time_scale,
        parse_seconds(arguments.compile_time, "--compile-time", zero=True),
        caches,
        api_key,
        tuple(name.partition("=")[0] for name in arguments.lora_modules),
    )
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    serve(settings, arguments.host, parse_count(arguments.port, "--port", low=0, high=65535))
    return 0
