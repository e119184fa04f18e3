"""What makes a model faster on a GPU: flash attention, and fused norms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lighteval_batch.backends.transformers.tree.memory import OnDevices
from lighteval_batch.backends.transformers.tree.prefix_tree import Block, Indexes


class FlashSpans:
    """One call of the flash kernel, in which each run of queries sees its own span of keys."""

    def __init__(self, query_counts: Indexes, first_keys: Indexes, key_counts: Indexes) -> None:
        query_starts = np.append(0, query_counts.cumsum())
        key_starts = np.append(first_keys, first_keys[-1] + key_counts[-1])
        self._arrays = [
            OnDevices(array.astype(np.int32)) for array in (query_starts, key_starts, key_counts)
        ]
        # Told of single queries, the kernel would regroup the heads, and its totals with them.
        self._longest = max(int(query_counts.max()), 2), max(int(key_counts.max()), 1)

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, *, is_causal: bool, **settings: Any
    ) -> tuple[Tensor, Tensor]:
        """The output, and the log-sum-exp of the scores as (heads, queries)."""
        *starts, counts = (array.to(query.device) for array in self._arrays)
        arguments = query, keys, values, *starts, *self._longest, 0.0, is_causal, False
        return _flash_kernel(*arguments, seqused_k=counts, **settings)[:2]

    def attend_folded(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float
    ) -> tuple[Tensor, Tensor]:
        """The queries that share a key head count as more tokens, so its keys are read once.

        Both results are (tokens, key heads, queries for each, ...).
        """
        folded = query.transpose(1, 2).flatten(0, 1)
        output, totals = self.attend(folded, keys, values, is_causal=False, scale=scale)
        tokens, heads, queries, _ = query.shape
        return (
            output.view(tokens, queries, heads, -1).transpose(1, 2),
            totals.view(heads, tokens, queries, 1).transpose(0, 1),
        )


class FlashChains:
    """Attention for all chains of a step in one call of the flash kernel.

    That kernel takes no mask. A chain needs none, once the keys of its path are copied together.
    """

    def __init__(self, chains: Sequence[Block]) -> None:
        queries, keys = np.array(
            [(chain.stop - chain.start, len(chain.slots)) for chain in chains]
        ).T
        self._spans = FlashSpans(queries, keys.cumsum() - keys, keys)
        self._slots = OnDevices(np.concatenate([chain.slots for chain in chains]))

    def attend(
        self, query: Tensor, memory: Tensor, window: int | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        keys, values = memory.index_select(0, self._slots.to(query.device)).unbind(1)
        reach = {"window_size_left": window - 1, "window_size_right": 0} if window else {}
        output, totals = self._spans.attend(
            query.flatten(1, 2), keys, values, is_causal=True, scale=scale, **reach
        )
        return output.view(query.shape), totals.T.unflatten(1, (*query.shape[1:3], 1))


def suits_flash(query: Tensor) -> bool:
    """Whether the flash kernel has this query's device, dtype and head size."""
    # Other sizes pass torch's check because its own caller pads them. AMD's takes no key counts.
    if query.shape[-1] % 8 or torch.version.hip:
        return False
    heads = query[:1]
    call = torch.backends.cuda.SDPAParams(heads, heads, heads, None, 0.0, False, False)
    return torch.backends.cuda.can_use_flash_attention(call)


# torch's public `varlen_attn` takes no key counts in 2.11.
_flash_kernel = torch.ops.aten._flash_attention_forward


def fuse_norms(model: Any) -> None:
    """Run each RMS norm of Llama's kind as one kernel, where transformers takes eight."""
    for module in model.modules():
        if hasattr(module, "variance_epsilon") and _has_llamas_forward(module):
            module.forward = partial(
                nn.functional.rms_norm,
                normalized_shape=module.weight.shape,
                weight=module.weight,
                eps=module.variance_epsilon,
            )


def _has_llamas_forward(norm: nn.Module) -> bool:
    """Most architectures have a copy of it. Others add to the weight, or take a gate."""
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    code, llamas = getattr(norm.forward, "__code__", None), LlamaRMSNorm.forward.__code__
    fields = "co_code", "co_names", "co_consts"
    return all(getattr(code, name, None) == getattr(llamas, name) for name in fields)
