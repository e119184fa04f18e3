"""Which path gives an architecture its right answers."""

from typing import Any

# Each has nothing but causal attention between tokens, and is tested against its own forward pass.
TREE_MODEL_TYPES = (
    "cohere",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "mixtral",
    "olmo",
    "olmo2",
    "olmo3",
    "olmoe",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    "starcoder2",
)


def supports_tree(model: Any) -> bool:
    is_remote_code = not type(model).__module__.startswith("transformers.models.")
    return suits_tree(model.config, model.config._attn_implementation, is_remote_code)


def suits_tree(config: Any, attention: str, is_remote_code: bool) -> bool:
    return (
        config.model_type in TREE_MODEL_TYPES
        and attention in ("sdpa", "eager")
        and not is_remote_code
        and not depends_on_length(config)
        and not getattr(config, "use_bidirectional_attention", False)
        and not getattr(config, "reorder_and_upcast_attn", False)
    )


def depends_on_length(config: Any) -> bool:
    """Some rotary embeddings change with the longest sequence in the batch."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    kinds = [rope, *(value for value in rope.values() if isinstance(value, dict))]
    return any(kind.get("rope_type") in ("dynamic", "longrope") for kind in kinds)


def is_recurrent(model: Any) -> bool:
    """Padding on the left would pass through its state."""
    return bool(getattr(model, "_is_stateful", False))
