"""Watches one forward pass to see whether tokens meet only in attention of a kind that we have.

It finds what a short trial's numbers cannot show, such as a window, chunks or sparse attention
that only begin to matter after thousands of tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lighteval_batch.backends.transformers.runner import is_out_of_memory
from lighteval_batch.backends.transformers.tree.attention import attention_replaced

_NAME = "lighteval_batch_survey"
# Of the tensors that an attention function may be given, those that ours applies or need not.
_KNOWN_TENSORS = {"position_ids", "cache_position", "s_aux"}


@dataclass
class Survey:
    """What one forward pass showed of a model's attention layers."""

    layers: int = 0
    token_bytes: int = 0  # of one token's keys and values, in all layers
    caps_scores: bool = False


@dataclass(frozen=True)
class _Mask:
    window: int | None
    is_plain: bool = True


def survey_attention(model: Any) -> Survey | None:
    survey, config = Survey(), model.config.get_text_config()
    if config._attn_implementation not in ("sdpa", "eager"):
        return None  # the user has chosen a kernel
    try:
        kinds = {type(layer) for layer in DynamicCache(config=config).layers}
        with attention_replaced(model, _NAME):
            ids = torch.arange(2, 5, device=model.device)[None]
            model(input_ids=ids, use_cache=False, survey=survey)
    except Exception as error:  # ours below, or the model's when it finds a mask that is no tensor
        if is_out_of_memory(error):
            raise
        return None
    is_plain = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
    return survey if is_plain and survey.layers >= config.num_hidden_layers else None


def _survey_mask(
    mask_function: Callable[..., Tensor],
    device: torch.device,
    local_size: int | None = None,
    **unused: Any,
) -> _Mask:
    """Tells a causal mask, with or without a sliding window, from any other."""
    reach = local_size or 2**17
    queries = torch.tensor([[0], [reach + reach // 2]], device=device)
    keys, zero = torch.arange(2 * reach, device=device), torch.tensor(0, device=device)
    expected = (keys <= queries) & (queries - keys < (local_size or 2 * reach))
    return _Mask(local_size, torch.equal(mask_function(zero, zero, queries, keys), expected))


def _survey_layer(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    survey: Survey,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    tensors = {name for name, other in others.items() if torch.is_tensor(other)}
    if attention_mask != _Mask(sliding_window) or tensors - _KNOWN_TENSORS:
        raise ValueError("The attention is of another kind.")
    survey.layers += 1
    survey.token_bytes += 2 * key[0, :, 0].nbytes
    survey.caps_scores |= softcap is not None
    return query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None


AttentionMaskInterface.register(_NAME, _survey_mask)
AttentionInterface.register(_NAME, _survey_layer)
