"""Fits a model to an engine: its window, its attention heads and its rotary factors.

Plan checks here what an engine would refuse only after a job has waited for its GPUs.

LongRoPE has one set of rotary factors for short sequences, and another for long ones.
transformers chooses by each sequence's length, and the engines by their window or by what else is
in a step. So an engine is started with only one set, and is given the sequences that it is for.
"""

import math
import sys
from typing import Any, Literal

from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.model_files import ModelFiles

_CONFIG_OVERRIDES = "hf_overrides", "json_model_override_args"
_ORIGINAL = "original_max_position_embeddings"


def check_fit(config: EngineModelConfig, files: ModelFiles) -> None:
    if config.tp_size > 1:
        _check_heads(config, files)
    if is_stretched(config):
        return
    if config.max_length and config.max_length > (most := _reach(files)):
        raise InputError(
            f"max_length is {config.max_length}, but {config.model_name} has only {most} positions."
        )


def is_stretched(config: EngineModelConfig) -> bool:
    """Tells whether the user tells the engine how to encode positions."""
    overrides = str([config.engine_arguments.get(key) for key in _CONFIG_OVERRIDES])
    return "rope" in overrides or "position" in overrides


def _rope(files: ModelFiles) -> dict[str, Any]:
    return getattr(files.architecture, "rope_parameters", None) or {}


def _reach(files: ModelFiles) -> int:
    """Returns the model's positions with linear, dynamic or YaRN scaling. Others are counted in."""
    positions, rope = files.positions() or sys.maxsize, _rope(files)
    if rope.get("rope_type") not in ("linear", "dynamic", "yarn"):
        return positions
    unscaled = rope.get("original_max_position_embeddings") or positions
    return max(positions, int(unscaled * (rope.get("factor") or 1)))


def _check_heads(config: EngineModelConfig, files: ModelFiles) -> None:
    """Raises unless the key and value heads can be divided among the GPUs, or copied evenly."""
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


def longest_short(config: EngineModelConfig, files: ModelFiles) -> int | None:
    """Returns the most tokens that are read with the short factors, or None without LongRoPE."""
    if is_stretched(config) or not files.has_long_rope():
        return None
    return files.architecture.rope_parameters[_ORIGINAL]


def only_factors(files: ModelFiles, kind: Literal["short", "long"]) -> dict[str, Any]:
    """Returns the changes to a model's config that give every position one set of factors."""
    rope, positions = files.architecture.rope_parameters, files.architecture.max_position_embeddings
    stretch = max(rope.get("factor") or positions / rope[_ORIGINAL], 1)
    usual_scale = math.sqrt(1 + math.log(stretch) / math.log(rope[_ORIGINAL]))
    scale = rope.get(f"{kind}_mscale") or rope.get("attention_factor") or usual_scale
    # SGLang misreads the first position past the original ones, so there is to be none.
    unswitched = {_ORIGINAL: positions}
    factors = dict.fromkeys(["short_factor", "long_factor"], rope[f"{kind}_factor"])
    # The last is for the models that vLLM runs with transformers' code, such as Phi-3.
    scales = dict.fromkeys(["short_mscale", "long_mscale", "attention_factor"], scale)
    return unswitched | {"rope_parameters": rope | unswitched | factors | scales}
