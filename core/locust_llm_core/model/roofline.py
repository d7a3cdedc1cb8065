"""The least that a model's work costs on TPU chips in bf16, from published specifications alone."""

import math
import re
from dataclasses import dataclass

from locust_llm_core.errors import InputError
from locust_llm_core.model.transformer import Transformer

# FLOP/s in bf16, bytes of HBM and bytes/s, per chip, from Google Cloud's TPU documentation.
_CHIPS = {
    "v5e": (197e12, 16e9, 819e9),
    "v6e": (918e12, 32e9, 1638e9),
    "v7": (2307e12, 192 * 2.0**30, 7380e9),
}
_OTHER_NAMES = {"v5litepod": "v5e", "trillium": "v6e"}
_SLICE = re.compile(r"(?:tpu[- ]?)?([a-z0-9]+)[-:_ ]([1-9]\d{0,3}(?:x[1-9]\d{0,3}){0,2})")
_BYTES_PER_PARAMETER = 2
_USABLE_MEMORY = 0.92  # vLLM's default --gpu-memory-utilization


@dataclass(frozen=True)
class Hardware:
    """One replica's chips together."""

    name: str
    chips: int
    flops_per_s: float
    memory_bytes: float
    bytes_per_s: float


def parse_hardware(text: str, what: str = "--hardware") -> Hardware:
    """Parse a chip with its topology or count: `v6e-2x2` and `v6e-4` are the same."""
    match = _SLICE.fullmatch(text.strip().lower())
    chip = _OTHER_NAMES.get(match[1], match[1]) if match else ""
    if not match or chip not in _CHIPS:
        raise InputError(
            f"{what}: {text!r:.60} is not known. Name a chip ({', '.join(_CHIPS)}) with its "
            "topology or count, like v6e-2x2 or v6e-4."
        )
    count = math.prod(map(int, match[2].split("x")))
    return Hardware(f"{chip}-{match[2]}", count, *(count * figure for figure in _CHIPS[chip]))


def matmul_flops(model: Transformer, tokens: float, generated: float) -> float:
    return 2 * (model.active_layer_parameters * tokens + model.head_parameters * generated)


def weight_bytes(model: Transformer, tokens: float) -> float:
    """What a step of this many tokens reads, if they choose their experts at random."""
    experts = model.expert_parameters * (1 - math.pow(1 - model.expert_share, tokens))
    return _BYTES_PER_PARAMETER * (model.shared_parameters + model.head_parameters + experts)


def attention_flops(model: Transformer, start: float, end: float) -> float:
    """For the tokens from `start` to `end` of one sequence."""

    def from_the_first(length: float) -> float:
        window = min(length, model.window)
        sliding = window * (length - window / 2)
        return model.full.flops * length * length / 2 + model.sliding.flops * sliding

    return from_the_first(end) - from_the_first(start)


def kv_bytes(model: Transformer, length: float) -> float:
    """What a step reads of a sequence of this length."""
    return model.full.kv_bytes * length + model.sliding.kv_bytes * min(length, model.window)


def kv_cache_tokens(model: Transformer, hardware: Hardware) -> int:
    """What fits beside the weights, if every layer keeps every token. Negative if they do not."""
    free = hardware.memory_bytes * _USABLE_MEMORY - model.parameters * _BYTES_PER_PARAMETER
    return int(free // (model.full.kv_bytes + model.sliding.kv_bytes))


def seconds(hardware: Hardware, flops: float, moved_bytes: float) -> float:
    """A kernel takes as long as its arithmetic or its memory traffic, whichever is slower."""
    return max(flops / hardware.flops_per_s, moved_bytes / hardware.bytes_per_s)
