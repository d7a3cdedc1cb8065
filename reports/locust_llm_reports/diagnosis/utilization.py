"""Each cell's share of the hardware's limits, and a warning where it passes them."""

import math
from collections.abc import Iterable

from locust_llm_core.model import roofline
from locust_llm_core.model.roofline import Hardware
from locust_llm_core.model.transformer import Transformer
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning

_REAL_COMPUTE_LIMIT = 0.9  # the peak leaves no time for anything but matrix products
_LIMIT_WITH_NOISE = 1.1


def apply_roofline(
    cells: Iterable[CellSummary],
    hardware: Hardware,
    transformer: Transformer,
    time_scale: float = 1.0,
    replicas: int = 1,
) -> None:
    """Add each cell's shares of one replica's `hardware`, and warn where they are impossible."""
    for cell in cells:
        inputs, outputs = _token_rates(cell)
        if not inputs + outputs:
            continue
        compute = _flops_per_s(cell, transformer, inputs, outputs) / hardware.flops_per_s
        cell.figures["compute_share"] = compute = compute / replicas / time_scale
        moved = _bytes_per_s(cell, transformer, outputs / replicas, replicas)
        if bandwidth := moved / hardware.bytes_per_s / time_scale:
            cell.figures["bandwidth_share"] = bandwidth
        if compute > (_LIMIT_WITH_NOISE if cell.simulated else _REAL_COMPUTE_LIMIT):
            need, cause = f"{compute:.0%} of the peak compute", "prefix-cache hits"
        elif bandwidth > _LIMIT_WITH_NOISE:
            need, cause = f"{bandwidth:.0%} of the memory bandwidth", "speculative decoding"
        else:
            continue
        evidence = (
            f"{inputs + outputs:,.0f} tokens/s of {transformer.name} in bf16 would take {need} of "
            f"{hardware.name}, which points to {cause}, a quantized model or more chips."
        )
        cell.warnings.append(CellWarning("beyond_hardware", evidence))


def _token_rates(cell: CellSummary) -> tuple[float, float]:
    """Input and output tokens a second, from whichever figures an imported cell has."""
    inputs, outputs, total, requests = (
        cell.figures.get(f"{name}_per_s", 0.0)
        for name in ("input_tokens", "output_tokens", "total_tokens", "requests")
    )
    prompt, reply = cell.input_tokens or 0, cell.output_tokens or 0
    if prompt and reply:
        requests = requests or inputs / prompt or outputs / reply or total / (prompt + reply)
    outputs = outputs or (total - inputs if total and inputs else requests * reply)
    # Tokens of unknown kind count as input, which costs least.
    inputs = inputs or (total - outputs if total else requests * prompt)
    return max(0.0, inputs), max(0.0, outputs)


def _flops_per_s(cell: CellSummary, model: Transformer, inputs: float, outputs: float) -> float:
    prompt, reply = cell.input_tokens or 1, cell.output_tokens or 1
    cached = cell.figures.get("shared_prefix_share", 0.0)
    return (
        roofline.matmul_flops(model, inputs * (1 - cached) + outputs, outputs)
        + inputs * roofline.attention_flops(model, prompt * cached, prompt) / prompt
        + outputs * roofline.attention_flops(model, prompt, prompt + reply) / reply
    )


def _bytes_per_s(cell: CellSummary, model: Transformer, outputs: float, replicas: int) -> float:
    """For one replica; 0 where nothing shows how many steps it ran."""
    if tpot_s := cell.figures.get("tpot_mean_ms", 0.0) / 1e3:
        decoding = outputs * tpot_s
        busy = min(1.0, decoding) if cell.users else 1 - math.exp(-decoding)
        steps = busy / tpot_s
    elif (cell.output_tokens or 2) > 1 and cell.users:
        steps = outputs / max(1.0, cell.users / replicas)  # a step gives each user a token at most
    else:
        steps = 0.0
    if not steps:
        return 0.0
    length = (cell.input_tokens or 0) + (cell.output_tokens or 0) / 2
    # Prompts come in few steps, so they are left out of how many experts a step reads.
    weights = steps * roofline.weight_bytes(model, outputs / steps)
    return weights + outputs * roofline.kv_bytes(model, length)
