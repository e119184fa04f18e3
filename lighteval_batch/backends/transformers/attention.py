"""Attention for one step: a token for each running generation, then the prefix tree's nodes.

It takes the place of the model's own attention function, so the rest of the model runs unchanged.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from lighteval_batch.backends.transformers.memory import OnDevices, RowMemory, TreeMemory
from lighteval_batch.backends.transformers.prefix_tree import Block, Indexes, PrefixTree

NAME = "lighteval_batch_tree"
# CUDA's kernel copies a mask whose rows are not a multiple of this.
_MASK_ALIGNMENT = 16


class StepAttention:
    def __init__(
        self,
        tree: PrefixTree,
        row_positions: Indexes,
        memories: tuple[TreeMemory, RowMemory],
        block_size: int,
    ) -> None:
        self._tree_memory, self._row_memory = memories
        self._first_slot, self._rows = tree.first_slot, len(row_positions)
        self._blocks = list(tree.blocks(block_size))
        self._block_slots = [OnDevices(_aligned(block.slots)) for block in self._blocks]
        self._ends, self._positions = OnDevices(tree.subtree_ends), OnDevices(tree.positions)
        self._row_positions = OnDevices(row_positions)
        self._row_places = OnDevices(
            np.arange(self._rows) * self._row_memory.length + row_positions
        )
        self._row_span = (row_positions.max(initial=0) // _MASK_ALIGNMENT + 1) * _MASK_ALIGNMENT
        self._masks: dict[tuple[torch.device, int | None], list[Tensor]] = {}

    def __call__(
        self, layer: int, query: Tensor, entries: Tensor, window: int | None, **scoring: Any
    ) -> Tensor:
        """`query` and the result are (tokens, key heads, queries a key head, head size)."""
        device, rows = query.device, self._rows
        if (device, window) not in self._masks:
            self._masks[device, window] = self._make_masks(query, window)
        row_mask, *block_masks = self._masks[device, window]
        outputs = []
        if rows:
            memory = self._row_memory.layers[layer]
            memory.flatten(0, 1).index_copy_(0, self._row_places.to(device), entries[:rows])
            keys, values = memory[:rows, : self._row_span].permute(2, 0, 3, 1, 4)
            outputs.append(_attend(query[:rows], keys, values, row_mask, **scoring))
        if self._blocks:
            memory = self._tree_memory.write(layer, self._first_slot, entries[rows:])
        offset = rows - self._first_slot
        for block, slots, mask in zip(self._blocks, self._block_slots, block_masks, strict=True):
            queries = query[offset + block.start : offset + block.stop].permute(1, 2, 0, 3)
            seen = memory.index_select(0, slots.to(device)).permute(1, 2, 0, 3)
            keys, values = seen[:, :, None].expand(-1, -1, query.shape[2], -1, -1)
            outputs.append(_attend(queries, keys, values, mask, **scoring).permute(2, 0, 1, 3))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def _make_masks(self, like: Tensor, window: int | None) -> list[Tensor]:
        device = like.device
        distance = self._row_positions.to(device)[:, None] - torch.arange(
            self._row_span, device=device
        )
        visible = (distance >= 0) & (distance < window) if window else distance >= 0
        masks = [visible[:, None, None]]
        for block, slots in zip(self._blocks, self._block_slots, strict=True):
            masks.append(self._block_mask(block, slots.to(device), window))
        return [like.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf) for mask in masks]

    def _block_mask(self, block: Block, slots: Tensor, window: int | None) -> Tensor:
        ends, positions = self._ends.to(slots.device), self._positions.to(slots.device)
        nodes = torch.arange(block.start, block.stop, device=slots.device)[:, None]
        visible = (slots <= nodes) & (nodes < ends[slots])
        visible[:, len(block.slots) :] = False
        if window:
            visible &= positions[nodes] - positions[slots] < window
        return visible[None, None]


def _aligned(slots: Indexes) -> Indexes:
    return np.pad(slots, (0, -len(slots) % _MASK_ALIGNMENT), mode="edge")


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    if softcap is None:
        return torch.nn.functional.scaled_dot_product_attention(
            query, keys, values, attn_mask=mask, scale=scale
        )
    scores = torch.tanh(query @ keys.mT * (scale / softcap)) * softcap + mask
    return scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values


def _attention_function(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    step_attention: StepAttention,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    grouped = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
    entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    output = step_attention(
        module.layer_idx, grouped, entries, sliding_window, scale=scaling, softcap=softcap
    )
    return output.flatten(1, 2)[None].contiguous(), None


AttentionInterface.register(NAME, _attention_function)
