"""The least that a model's work costs on a TPU or GPU in bf16, from its published figures alone."""

import math
import re
from dataclasses import dataclass

from locust_llm_core.errors import InputError
from locust_llm_core.model.transformer import Transformer

# Dense FLOP/s in bf16, bytes of memory and bytes/s, per chip.
_TPUS = {  # from Google Cloud's TPU documentation
    "v5e": (197e12, 16e9, 819e9),
    "v6e": (918e12, 32e9, 1638e9),
    "v7": (2307e12, 192 * 2.0**30, 7380e9),
}
_GPUS = {  # from NVIDIA's and AMD's data sheets; the SXM form, where there are several
    "l4": (121e12, 24e9, 300e9),
    "l40s": (362e12, 48e9, 864e9),
    "a100-40gb": (312e12, 40e9, 1555e9),
    "a100": (312e12, 80e9, 2039e9),
    "h100": (989e12, 80e9, 3350e9),
    "h200": (989e12, 141e9, 4800e9),
    "b200": (2250e12, 180e9, 8000e9),
    "mi300x": (1307e12, 192e9, 5300e9),
}
_OTHER_NAMES = {
    **dict.fromkeys(("7x", "v7x", "ironwood"), "v7"),
    "v5litepod": "v5e",
    "trillium": "v6e",
    "a100-80gb": "a100",
    "h100-80gb": "h100",
}
_COUNTED_IN_DEVICES = ("7x", "v7x")  # as Google names these slices: tpu7x-8 has four chips
_V7_DEVICES = 2  # on each chip
_COUNT = r"[1-9]\d{0,3}"
_SLICE = re.compile(rf"(?:tpu[- ]?)?([a-z0-9]+)[-:_ ]({_COUNT}(?:x{_COUNT}){{0,2}})")
_GPU_GROUP = re.compile(
    rf"(?:(?P<before>{_COUNT}) ?x ?)?(?:nvidia-|amd-)?(?P<gpu>[a-z]+\d+[sx]?(?:-\d\dgb)?)"
    rf"(?:(?:[-:_ ]x?|x)(?P<after>{_COUNT}))?"
)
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
    devices: int  # what vLLM's parallel sizes count
    is_tpu: bool


def parse_hardware(text: str, what: str = "--hardware") -> Hardware:
    """Parse a chip with its topology or count: `v6e-2x2` and `v6e-4` are the same."""
    name = text.strip().lower()
    if not (hardware := _tpu_slice(name, what) or _gpu_group(name)):
        raise InputError(
            f"{what}: {text!r:.60} is not known. Name a TPU ({', '.join(_TPUS)}) with its "
            f"topology or count, like v6e-2x2 or v6e-4, or a GPU ({', '.join(_GPUS)}) with its "
            "count, like h100-8."
        )
    return hardware


def _tpu_slice(name: str, what: str) -> Hardware | None:
    match = _SLICE.fullmatch(name)
    if not match or (chip := _OTHER_NAMES.get(match[1], match[1])) not in _TPUS:
        return None
    size = match[2]
    if match[1] in _COUNTED_IN_DEVICES and size.isdigit():
        if int(size) % _V7_DEVICES:
            raise InputError(f"{what}: {name} counts devices, two to a chip. Give an even number.")
        size = str(int(size) // _V7_DEVICES)
    count = math.prod(map(int, size.split("x")))
    flops, memory, bandwidth = (count * figure for figure in _TPUS[chip])
    devices = count * _V7_DEVICES if chip == "v7" else count
    return Hardware(f"{chip}-{size}", count, flops, memory, bandwidth, devices, is_tpu=True)


def _gpu_group(name: str) -> Hardware | None:
    match = _GPU_GROUP.fullmatch(name)
    if not match or (match["before"] and match["after"]):
        return None
    if (gpu := _OTHER_NAMES.get(match["gpu"], match["gpu"])) not in _GPUS:
        return None
    count = int(match["before"] or match["after"] or 1)
    if count * 1e9 == _GPUS[gpu][1] or (gpu, count) == ("a100", 40):  # h100-80 means its memory
        return None
    flops, memory, bandwidth = (count * figure for figure in _GPUS[gpu])
    return Hardware(f"{gpu}-{count}", count, flops, memory, bandwidth, count, is_tpu=False)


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
