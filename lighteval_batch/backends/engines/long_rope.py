"""LongRoPE has one set of rotary factors for short sequences, and another for long ones.

transformers chooses by each sequence's length, and the engines by their window or by what else is
in a step. So an engine is started with only one set, and is given the sequences that it is for.
"""

import math
from typing import Any, Literal

from lighteval_batch.backends.engines.fit import is_stretched
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.models.model_files import ModelFiles

_ORIGINAL = "original_max_position_embeddings"


def longest_short(config: EngineModelConfig, files: ModelFiles) -> int | None:
    """The most tokens that are read with the short factors. None if there is no such choice."""
    if is_stretched(config) or not files.has_long_rope():
        return None
    return files.architecture.rope_parameters[_ORIGINAL]


def only_factors(files: ModelFiles, kind: Literal["short", "long"]) -> dict[str, Any]:
    """The changes to a model's config that give every position one set of factors."""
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
