"""The flags that say what `simulate` and `padding` model: chips at their peak, or a twin."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.model import roofline
from locust_llm_core.model.accelerator import Accelerator
from locust_llm_core.model.buckets import token_buckets
from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.model.step_times import StepModel
from locust_llm_core.model.transformer import PRESETS, find_model
from locust_llm_core.model.twin import MOST_STEP_TOKENS, Twin, read_twin
from locust_llm_core.text import one_line
from locust_llm_core.units import parse_count

_DEFAULT_MODEL = "gemma-3-12b"
_DEFAULT_HARDWARE = "v6e-2x2"
_DEFAULT_SEQS, _DEFAULT_BUDGET = 512, 8192


@dataclass(frozen=True)
class ModelledServer:
    model_name: str
    description: str
    steps: StepModel
    limits: Limits
    hardware: roofline.Hardware | None = None  # it has this or a twin
    twin: Twin | None = None

    def intake(self, time_scale: float = 1.0) -> Intake:
        return self.twin.intake(1 / time_scale) if self.twin else Intake()


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--twin", type=Path, metavar="FILE", help="a twin.json, in place of a model on chips")
    add("--model", help=f"{', '.join(PRESETS)}, or a config.json (default: {_DEFAULT_MODEL})")
    add("--hardware", help=f"chip and topology (default: {_DEFAULT_HARDWARE})")
    for flag, default, purpose in (
        ("--max-num-seqs", _DEFAULT_SEQS, "requests in a step"),
        ("--max-num-batched-tokens", _DEFAULT_BUDGET, "tokens in a step"),
        ("--kv-cache-tokens", "what the weights leave", "the KV cache's size"),
    ):
        add(flag, metavar="N", help=f"{purpose} (default: {default}, or the twin's)")


def read_server_arguments(arguments: argparse.Namespace, gap: int | None) -> ModelledServer:
    """With no `gap`, a twin keeps its own."""
    given = {
        name: parse_count(text, f"--{name.replace('_', '-')}", low=low, high=high)
        for name, low, high in (
            ("max_num_seqs", 1, 10**8),
            ("max_num_batched_tokens", 1, MOST_STEP_TOKENS),
            ("kv_cache_tokens", 2, 10**8),
        )
        if (text := getattr(arguments, name)) is not None
    }
    if arguments.twin:
        return _of_twin(arguments, given, gap)
    model = find_model(arguments.model or _DEFAULT_MODEL, "--model")
    hardware = roofline.parse_hardware(arguments.hardware or _DEFAULT_HARDWARE)
    if (kv_tokens := roofline.kv_cache_tokens(model, hardware)) < 2:
        raise InputError(
            f"--hardware: the {model.parameters / 1e9:.1f} billion parameters of {model.name} "
            f"do not fit in {hardware.name}. Name more chips."
        )
    limits = Limits(
        given.get("max_num_seqs", _DEFAULT_SEQS),
        given.get("max_num_batched_tokens", _DEFAULT_BUDGET),
        given.get("kv_cache_tokens", kv_tokens),
    )
    steps = Accelerator(model, hardware, token_buckets(limits.max_num_batched_tokens, gap or 0))
    by_name = arguments.model and not os.path.exists(arguments.model)
    name = arguments.model if by_name else model.name
    return ModelledServer(name, f"{model.name} on {hardware.name}", steps, limits, hardware)


def _of_twin(
    arguments: argparse.Namespace, given: dict[str, int], gap: int | None
) -> ModelledServer:
    if arguments.model or arguments.hardware:
        raise InputError("--twin is its own model and hardware. Leave --model and --hardware out.")
    twin = read_twin(arguments.twin).with_settings(**given)
    if gap is not None and twin.settings.padding_gap is not None:
        twin = twin.with_settings(padding_gap=gap)
    description = f"the twin of {one_line(twin.label)}"
    limits = twin.settings.limits
    return ModelledServer(
        twin.model or twin.label, description, twin.step_times(), limits, twin=twin
    )
