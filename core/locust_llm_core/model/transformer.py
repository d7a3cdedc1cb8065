"""A model's size and shape, summed from its Hugging Face configuration."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from locust_llm_core.errors import InputError

_LARGEST_CONFIG_BYTES = 4_000_000
_UNGATED = ("gpt_neox", "phi", "starcoder2", "nemotron")  # two feed-forward matrices, not three
_UNMODELLED = ("kv_lora_rank", "linear_key_head_dim", "mamba_d_state", "ssm_state_size")
# Gemma's config.json leaves out whatever equals the default in Hugging Face's transformers.
_GEMMA_DEFAULTS = {
    "vocab_size": 262_144,
    "head_dim": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": 1024,
    "sliding_window_pattern": 6,
    "tie_word_embeddings": True,
}
# The sizes are those of google-deepmind/gemma.
PRESETS: dict[str, dict[str, Any]] = {
    "gemma-3-12b": {
        "model_type": "gemma3",
        "num_hidden_layers": 48,
        "hidden_size": 3840,
        "intermediate_size": 15360,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    },
    "gemma-3-27b": {
        "model_type": "gemma3",
        "num_hidden_layers": 62,
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "head_dim": 128,
    },
    "gemma-4-26b-a4b": {
        "model_type": "gemma4",
        "num_hidden_layers": 30,
        "hidden_size": 2816,
        "intermediate_size": 2112,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "global_head_dim": 512,
        "num_global_key_value_heads": 2,
        "attention_k_eq_v": True,
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
    "gemma-4-31b": {
        "model_type": "gemma4",
        "num_hidden_layers": 60,
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "global_head_dim": 512,
        "num_global_key_value_heads": 4,
        "attention_k_eq_v": True,
    },
}


@dataclass(frozen=True)
class Attention:
    """All the layers of one kind together, per token attended to."""

    flops: int
    kv_bytes: int


@dataclass(frozen=True)
class Transformer:
    name: str
    shared_parameters: int  # in the layers, and used by every token
    expert_parameters: int
    expert_share: float  # of the experts, those that one token uses
    head_parameters: int  # the output projection, used once for each generated token
    embedding_parameters: int  # 0 where the head doubles as the embedding
    full: Attention
    sliding: Attention
    window: int

    @property
    def parameters(self) -> int:
        layers = self.shared_parameters + self.expert_parameters
        return layers + self.head_parameters + self.embedding_parameters

    @property
    def active_layer_parameters(self) -> float:
        return self.shared_parameters + self.expert_parameters * self.expert_share


def find_model(text: str, flag: str = "--model-config") -> Transformer:
    """A preset, also inside a served name, or else a config.json or the folder that holds one."""
    path = os.path.join(text, "config.json") if os.path.isdir(text) else text
    if os.path.isfile(path) or text.lower().endswith(".json"):
        return _from_config(os.path.basename(os.path.dirname(os.path.abspath(path))), path)
    squeezed = re.sub(r"[^a-z0-9]", "", text.lower())
    for name, config in PRESETS.items():
        if name.replace("-", "") in squeezed:
            return _summed(name, config)
    # No nearest name is offered: a similar name is a model of another size.
    raise InputError(
        f"The size of the model {text!r:.100} is not known. "
        f"Give {flag} its Hugging Face config.json, or one of {', '.join(PRESETS)}."
    )


def _from_config(name: str, path: str) -> Transformer:
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_CONFIG_BYTES + 1)
        if len(content) > _LARGEST_CONFIG_BYTES:
            raise ValueError("it is larger than the limit of 4 MB")
        config = json.loads(content)
        if not isinstance(config, dict):
            raise ValueError("it holds no JSON object")
        if isinstance(text_config := config.get("text_config"), dict):
            config |= text_config
        return _summed(name, config)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be used: {error}. Give a transformer's config.json from Hugging Face."
        ) from None


def _summed(name: str, config: Mapping[str, Any]) -> Transformer:
    family = str(config.get("model_type"))
    config = {key: value for key, value in config.items() if value is not None}
    if family.startswith(("gemma3", "gemma4")):
        config = _GEMMA_DEFAULTS | config
    if unmodelled := [key for key in _UNMODELLED if key in config]:
        raise ValueError(f"{unmodelled[0]} marks a kind of layer that the roofline does not model")

    def size(*keys: str, default: int | None = None) -> int:
        key = next((key for key in keys if key in config), keys[0])
        value = config.get(key, default)
        if type(value) is not int or not (value == default or 0 < value < 10**8):
            raise ValueError(f"{key} is missing, or is not a whole number above 0")
        return value

    layers, hidden = size("num_hidden_layers"), size("hidden_size")
    heads = size("num_attention_heads")
    kv_heads = size("num_key_value_heads", default=heads)
    head_size = size("head_dim", default=hidden // heads)
    window = size("sliding_window", default=0) if config.get("use_sliding_window", True) else 0
    if not window:
        sliding_layers = 0
    elif isinstance(kinds := config.get("layer_types"), list):
        sliding_layers = min(layers, kinds.count("sliding_attention"))
    else:
        every = size("sliding_window_pattern", default=2 if family == "gemma2" else layers + 1)
        sliding_layers = layers - layers // every

    def attention(count: int, kv_heads: int, head_size: int) -> Attention:
        return Attention(count * 4 * heads * head_size, count * 4 * kv_heads * head_size)

    full_layers = layers - sliding_layers
    full_kv_heads = size("num_global_key_value_heads", default=kv_heads)
    full_head_size = size("global_head_dim", default=head_size)
    full_kv_matrices = 1 if config.get("attention_k_eq_v") else 2
    projections = hidden * (
        sliding_layers * head_size * 2 * (heads + kv_heads)
        + full_layers * full_head_size * (2 * heads + full_kv_matrices * full_kv_heads)
    )

    experts = size("num_local_experts", "num_experts", "n_routed_experts", default=0)
    expert_width = size("moe_intermediate_size", "intermediate_size") if experts else 0
    chosen = size("num_experts_per_tok", "top_k_experts") if experts else 0
    if not experts or config.get("enable_moe_block"):
        width = size("intermediate_size")
    else:
        width = size("shared_expert_intermediate_size", default=0)
        width += size("n_shared_experts", default=0) * expert_width
    per_width = layers * hidden * (2 if family in _UNGATED else 3)
    head = size("vocab_size") * hidden
    return Transformer(
        name,
        shared_parameters=projections + per_width * width + layers * hidden * experts,
        expert_parameters=per_width * expert_width * experts,
        expert_share=min(1.0, chosen / experts) if experts else 0.0,
        head_parameters=head,
        embedding_parameters=0 if config.get("tie_word_embeddings", True) else head,
        full=attention(full_layers, full_kv_heads, full_head_size),
        sliding=attention(sliding_layers, kv_heads, head_size),
        window=window,
    )
