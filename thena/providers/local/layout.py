"""What a model's `config.json` says of its shape, in llama.cpp's terms."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Each is a Llama with small changes. The values are llama.cpp's names.
_ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "granite": "granite",
    "granitemoehybrid": "granite",  # Those of its models that have no experts and no Mamba layers.
}
_GRANITE_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


@dataclass(frozen=True)
class Layout:
    """A model's shape.

    Attributes:
        architecture: As llama.cpp names it.
        numbers: The GGUF keys under that name.
        rope: The settings of its rotary position embedding.
        least_bytes: A lower bound on the size of its converted weights.
    """

    architecture: str
    numbers: dict[str, Any]
    rope: dict[str, Any]
    least_bytes: int


def unconvertible(what: str) -> NotImplementedError:
    """The error for a model that only llama.cpp's own converter can turn into GGUF."""
    return NotImplementedError(
        f"{what}. thena converts dense Llama, Mistral, Qwen 2 and 3, and Granite models. For any "
        'other, name a GGUF file, on disk or as "owner/repository/file.gguf" on the Hub'
    )


def layout_of(folder: Path) -> Layout:
    """Raises `NotImplementedError` for whatever a conversion would get wrong."""
    config = json.loads((folder / "config.json").read_bytes())
    kind = config.get("model_type")
    if kind not in _ARCHITECTURES:
        raise unconvertible(f"its architecture, {kind!r}, is unknown")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    unknown = {
        "experts": config.get("num_local_experts"),
        "layers of several kinds": {*(config.get("layer_types") or ())}
        - {"attention", "full_attention"},
        "quantised weights": config.get("quantization_config"),
        "an unknown activation": config.get("hidden_act", "silu") != "silu",
        "an unknown position embedding": scaling not in ("default", "llama3")
        or config.get("position_embedding_type", "rope") != "rope",
    }
    if found := [name for name, is_there in unknown.items() if is_there]:
        raise unconvertible(f"its architecture, {kind!r}, has {found[0]}")

    width, layers = config["hidden_size"], config["num_hidden_layers"]
    heads = config["num_attention_heads"]
    head = config.get("head_dim") or width // heads
    inner = config.get("shared_intermediate_size") or config["intermediate_size"]
    context = config["max_position_embeddings"]
    if config.get("use_sliding_window", kind == "mistral"):  # Within its window it is a Llama.
        context = min(context, config.get("sliding_window") or context)
    numbers = {
        "vocab_size": config["vocab_size"],
        "context_length": context,
        "embedding_length": width,
        "block_count": layers,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": config.get("num_key_value_heads") or heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "rope.dimension_count": head,
        "rope.freq_base": float(rope.get("rope_theta") or config.get("rope_theta", 10_000)),
    }
    numbers |= {key: float(config[name]) for key, name in _GRANITE_SCALES.items() if name in config}
    weights = width * (config["vocab_size"] + layers * (2 * heads * head + 3 * inner))
    return Layout(_ARCHITECTURES[kind], numbers, rope if scaling == "llama3" else {}, weights)
