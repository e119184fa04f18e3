"""What a model's config alone says about how it can be run. It needs no torch."""

from typing import Any

from lighteval_batch.models.model_files import any_is_recurrent


def depends_on_length(config: Any) -> bool:
    """Some rotary embeddings change with the longest sequence in the batch."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    kinds = [rope, *(value for value in rope.values() if isinstance(value, dict))]
    return any(kind.get("rope_type") in ("dynamic", "longrope") for kind in kinds)


def ignores_given_positions(config: Any) -> bool:
    """Tells whether some layers take a token's place in the batch for its position.

    Llama 4 scales its queries so, which only shows after thousands of tokens. Packed or padded
    prompts would get another scale.
    """
    return bool(getattr(config.get_text_config(), "attn_temperature_tuning", False))


def takes_left_padding(model: Any) -> bool:
    """Tells, without a trial, whether padding before a prompt leaves its answer as it is.

    It would pass through a recurrent state, which a model without `layer_types` may have too.
    """
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    has_state = any_is_recurrent(kinds) or getattr(model, "_is_stateful", False)
    return not has_state and not ignores_given_positions(model.config)
