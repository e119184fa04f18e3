"""Decides whether a running vLLM or SGLang can load a checkpoint as rightly as a new one.

Neither engine checks that. Both keep the old value of a tensor that the new checkpoint lacks.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lighteval_batch.backends.engines.messages import Setup
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.models.tensor_layout import tensor_layout

# Arguments that keep prefixes outside the engine, where its reset may not reach.
_OUTER_CACHES = re.compile(r"kv_transfer|kv_offload|lmcache|hicache|hierarchical_cache")
# Arguments with which weights are converted, moved or copied after the engine has read them.
_OWN_LOADING = re.compile(r"quantiz|torchao|offload|eplb|load_format|loader|weight_cache")
_DRAFTS = "speculative_config", "speculative_algorithm"
_DRAFTS_WITHOUT_WEIGHTS = re.compile(r"'(ngram|suffix)'", re.IGNORECASE)


@dataclass(frozen=True)
class Mould:
    """What an engine fixes as it starts, beyond its engine key. Another checkpoint must fit it."""

    end_tokens: list[int]  # both engines read generation_config.json only once
    tensors: dict[str, Any]

    @classmethod
    def of(cls, setup: Setup, files: ModelFiles) -> Self | None:
        """Returns None for a model that can neither be loaded in place nor be replaced so."""
        given = {name: value for name, value in setup.arguments.items() if value}
        if any(map(_OUTER_CACHES.search, given)):
            return None
        if setup.adapter:  # the base stays, and an engine loads each adapter from scratch
            return cls(setup.end_tokens, {})
        drafts = [repr(given[name]) for name in _DRAFTS if name in given]
        if (
            any(map(_OWN_LOADING.search, given))
            or not all(map(_DRAFTS_WITHOUT_WEIGHTS.search, drafts))
            or files.is_quantized()
        ):
            return None
        tensors = tensor_layout(Path(setup.weights))
        return cls(setup.end_tokens, tensors) if tensors else None
