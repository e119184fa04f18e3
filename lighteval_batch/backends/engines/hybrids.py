"""How vLLM and SGLang cache the prefixes of a model with recurrent layers. It needs no torch.

Such a layer has one state for all the tokens so far, so a call can resume only where an earlier
one saved that state. Both engines save it at the end of a prompt, rounded down to a step.
"""

import math
from typing import Any

from lighteval_batch.config.engine_models import EngineModelConfig, VLLMModelConfig
from lighteval_batch.models.model_files import ModelFiles

# It divides the blocks of all of vLLM's attention kernels.
MATCH_UNIT = 16
SGLANG_CHUNK = 64  # unless the model has a size of its own
_FULL_ATTENTION = {"full_attention", "attention", "hybrid"}
_SLIDING_ATTENTION = {"sliding_attention", "chunked_attention", "hybrid_sliding"}


def default_arguments(config: EngineModelConfig, files: ModelFiles) -> dict[str, Any]:
    """Returns the engine arguments that a hybrid gets unless its user sets them.

    vLLM makes a block as large as a recurrent state, often 1,000 tokens, and by itself matches
    only whole blocks. It can match less where the other layers attend to all tokens.
    """
    if not isinstance(config, VLLMModelConfig) or not files.has_recurrent_layers():
        return {}
    kinds = files.layer_kinds()
    if kinds & _SLIDING_ATTENTION or not kinds & _FULL_ATTENTION:
        return {}
    # With the second, a shared state that was evicted is saved again by the next call to miss it.
    return {"prefix_match_unit": MATCH_UNIT, "enable_mamba_shared_prefix_checkpoint": True}


def caches_prefixes(config: EngineModelConfig) -> bool:
    """Tells whether the user has left the engine's prefix cache on."""
    given = config.engine_arguments
    return given.get("enable_prefix_caching") is not False and not given.get("disable_radix_cache")


def expected_state_step(config: EngineModelConfig, files: ModelFiles) -> int | None:
    """Returns the step at which an engine will save a hybrid's states, without starting it.

    None if only the engine can tell, as it can the size of its blocks.
    """
    given = default_arguments(config, files) | config.engine_arguments
    if isinstance(config, VLLMModelConfig):
        return given.get("prefix_match_unit")
    if config.device == "cpu" or given.get("mamba_radix_cache_strategy") == "no_buffer":
        return 1
    return sglang_chunk_step(files.stored_settings(), given.get("page_size"))


def sglang_chunk_step(settings: dict[str, Any], page_size: int | None) -> int:
    """Returns the step of SGLang's `extra_buffer` strategy, its default for most hybrids."""
    chunk = settings.get("mamba_chunk_size") or settings.get("chunk_size") or SGLANG_CHUNK
    return math.lcm(chunk, page_size or 1)
