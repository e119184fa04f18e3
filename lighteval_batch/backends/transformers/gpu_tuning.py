"""What makes a model faster on a GPU: flash attention for the prefix tree, and fused norms."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lighteval_batch.backends.transformers.memory import OnDevices
from lighteval_batch.backends.transformers.prefix_tree import Block


class FlashChains:
    """Attention for all chains of a step in one call of the flash kernel.

    That kernel takes no mask. A chain needs none, once the keys of its path are copied together.
    """

    def __init__(self, chains: Sequence[Block]) -> None:
        sizes = np.array([(0, 0), *((c.stop - c.start, len(c.slots)) for c in chains)])
        self._starts = [OnDevices(counts.cumsum(dtype=np.int32)) for counts in sizes.T]
        self._longest = sizes.max(0).tolist()
        self._slots = OnDevices(np.concatenate([chain.slots for chain in chains]))

    def attend(self, query: Tensor, memory: Tensor, window: int | None, scale: float) -> Tensor:
        keys, values = memory.index_select(0, self._slots.to(query.device)).unbind(1)
        output = _flash_kernel()(
            query.flatten(1, 2),
            keys,
            values,
            *(starts.to(query.device) for starts in self._starts),
            *self._longest,
            scale=scale,
            window_size=(window - 1 if window else -1, 0),
        )
        return output.view(query.shape)


def suits_flash(query: Tensor) -> bool:
    """Whether the flash kernel has this query's device, dtype and head size."""
    heads = query[:1]
    call = torch.backends.cuda.SDPAParams(heads, heads, heads, None, 0.0, False, False)
    # Other sizes pass the check because torch's own caller pads them.
    return query.shape[-1] % 8 == 0 and torch.backends.cuda.can_use_flash_attention(call)


@cache
def _flash_kernel() -> Callable[..., Any]:
    from torch.nn.attention.varlen import varlen_attn

    # torch 2.11 takes grouped queries without being asked.
    must_ask = "enable_gqa" in inspect.signature(varlen_attn).parameters
    return partial(varlen_attn, enable_gqa=True) if must_ask else varlen_attn


def fuse_norms(model: Any) -> None:
    """Run each RMS norm of Llama's kind as one kernel, where transformers takes eight."""
    for module in model.modules():
        is_rms_norm = type(module).__name__.endswith("RMSNorm")
        if is_rms_norm and hasattr(module, "variance_epsilon") and "forward" not in vars(module):
            module.forward = partial(
                nn.functional.rms_norm,
                normalized_shape=module.weight.shape,
                weight=module.weight,
                eps=module.variance_epsilon,
            )
