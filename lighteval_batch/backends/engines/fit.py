"""What an engine would refuse only after a job has waited for its GPUs."""

import sys
from typing import Any

from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.model_files import ModelFiles

_CONFIG_OVERRIDES = "hf_overrides", "json_model_override_args"


def check_fit(config: EngineModelConfig, files: ModelFiles) -> None:
    if config.tp_size > 1:
        _check_heads(config, files)
    if is_stretched(config):
        return
    if config.max_length and config.max_length > (own := _reach(files)):
        raise InputError(
            f"max_length is {config.max_length}, but {config.model_name} has only {own} positions."
        )


def is_stretched(config: EngineModelConfig) -> bool:
    """Whether the user tells the engine how to encode positions."""
    overrides = str([config.engine_arguments.get(key) for key in _CONFIG_OVERRIDES])
    return "rope" in overrides or "position" in overrides


def _rope(files: ModelFiles) -> dict[str, Any]:
    return getattr(files.architecture, "rope_parameters", None) or {}


def _reach(files: ModelFiles) -> int:
    """Other kinds of scaling are already counted in the config's positions."""
    own, rope = files.positions() or sys.maxsize, _rope(files)
    if rope.get("rope_type") not in ("linear", "dynamic", "yarn"):
        return own
    unscaled = rope.get("original_max_position_embeddings") or own
    return max(own, int(unscaled * (rope.get("factor") or 1)))


def _check_heads(config: EngineModelConfig, files: ModelFiles) -> None:
    """Key and value heads are either divided among the GPUs or copied evenly."""
    if not (heads := getattr(files.architecture, "num_attention_heads", None)):
        return
    shared = getattr(files.architecture, "num_key_value_heads", None) or heads
    sizes = [n for n in range(1, heads + 1) if not heads % n and not (shared % n and n % shared)]
    if config.tp_size not in sizes:
        raise InputError(
            f"tp_size={config.tp_size} does not divide the {heads} attention heads and {shared} "
            f"key-value heads of {config.model_name}. Use one of {sizes}, "
            "and dp_size for more GPUs."
        )
