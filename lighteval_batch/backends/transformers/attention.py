"""Attention for one step: the running generations' tokens, then the prefix tree's nodes.

It takes the place of the model's own attention function, so the rest of the model runs unchanged.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from lighteval_batch.backends.transformers.gpu_tuning import FlashChains, suits_flash
from lighteval_batch.backends.transformers.memory import OnDevices, RowMemory, TreeMemory
from lighteval_batch.backends.transformers.prefix_tree import Block, Indexes, PrefixTree
from lighteval_batch.backends.transformers.row_groups import row_groups

NAME = "lighteval_batch_tree"
# CUDA's kernel copies a mask whose rows are not a multiple of this.
_MASK_ALIGNMENT = 16
# Flash attention copies a shared prefix for each chain. Past so many keys a node, masks are faster.
_MOST_COPIED_KEYS = 16


class _Masked(ABC):
    """Attends for some of a step's tokens, with masks that all layers of a kind share.

    Queries and results are (tokens, key heads, queries for each key head, head size).
    """

    def __init__(self) -> None:
        self._masks: dict[tuple[torch.device, int | None], list[Tensor]] = {}

    @abstractmethod
    def _visible(self, query: Tensor, window: int | None) -> list[Tensor]: ...

    def masks(self, query: Tensor, window: int | None) -> list[Tensor]:
        if (query.device, window) not in self._masks:
            self._masks[query.device, window] = [
                query.new_zeros(visible.shape)
                .masked_fill_(~visible, -torch.inf)
                .repeat_interleave(query.shape[2], dim=2)
                for visible in self._visible(query, window)
            ]
        return self._masks[query.device, window]


class RowAttention(_Masked):
    """Each running generation's latest token and its draft, against that generation's row."""

    def __init__(self, memory: RowMemory, cursors: Indexes, counts: Indexes, padding: int) -> None:
        super().__init__()
        self._memory = memory
        self._groups = list(row_groups(cursors + counts, counts, padding))
        # Within a group, rows with fewer tokens repeat their last, so that one call serves it.
        widths = np.concatenate([[group.width] * len(group.rows) for group in self._groups])
        rows, columns = np.nonzero(np.arange(widths.max()) < widths[:, None])
        offsets, is_own = np.minimum(columns, counts[rows] - 1), columns < counts[rows]
        self.positions = (cursors[rows] + offsets)[is_own]
        self._padded_positions = OnDevices(cursors[rows] + offsets)
        self._padded_tokens = OnDevices((counts.cumsum() - counts)[rows] + offsets)
        self._unpadded = OnDevices(np.flatnonzero(is_own))
        self._places = memory.places(rows[is_own], self.positions)

    def attend(
        self, layer: int, query: Tensor, entries: Tensor, window: int | None, **scoring: Any
    ) -> list[Tensor]:
        keys, values = self._memory.write(layer, self._places, entries).unbind(1)
        padded = self._by_group(query.index_select(0, self._padded_tokens.to(query.device)))
        outputs = []
        for group, own, mask in zip(self._groups, padded, self.masks(query, window), strict=True):
            seen = slice(group.rows.start, group.rows.stop), slice(None), slice(mask.shape[-1])
            outputs.append(_attend(own, keys[seen], values[seen], mask, **scoring).flatten(0, 1))
        return [torch.cat(outputs).index_select(0, self._unpadded.to(query.device))]

    def _by_group(self, padded: Tensor) -> list[Tensor]:
        pieces = padded.split([len(group.rows) * group.width for group in self._groups])
        return [p.unflatten(0, (-1, g.width)) for p, g in zip(pieces, self._groups, strict=True)]

    def _visible(self, query: Tensor, window: int | None) -> list[Tensor]:
        masks, positions = [], self._by_group(self._padded_positions.to(query.device))
        for group, own in zip(self._groups, positions, strict=True):
            span = group.length + -group.length % _MASK_ALIGNMENT
            distance = own[:, None, :, None] - torch.arange(span, device=query.device)
            masks.append((distance >= 0) & (distance < window) if window else distance >= 0)
        return masks


class TreeAttention(_Masked):
    """The prefix tree's new nodes, a block at a time against only the slots that it sees."""

    def __init__(self, memory: TreeMemory, tree: PrefixTree, block_size: int) -> None:
        super().__init__()
        self._memory, self._first_slot = memory, tree.first_slot
        self.positions = tree.positions[tree.first_slot :][: len(tree.tokens)]
        self._tree, self._block_size = tree, block_size
        self._ends, self._depths = OnDevices(tree.subtree_ends), OnDevices(tree.positions)
        copied_keys = sum(len(chain.slots) for chain in tree.chains)
        self._shares_little = copied_keys <= _MOST_COPIED_KEYS * len(tree.tokens)

    @cached_property
    def _blocks(self) -> list[tuple[Block, OnDevices]]:
        blocks = self._tree.blocks(self._block_size)
        return [(block, OnDevices(_aligned(block))) for block in blocks]

    @cached_property
    def _chains(self) -> FlashChains:
        return FlashChains(self._tree.chains)

    def attend(
        self, layer: int, query: Tensor, entries: Tensor, window: int | None, **scoring: Any
    ) -> list[Tensor]:
        memory, outputs = self._memory.write(layer, self._first_slot, entries), []
        if self._shares_little and scoring["softcap"] is None and suits_flash(query):
            return [self._chains.attend(query, memory, window, scoring["scale"])]
        for (block, slots), mask in zip(self._blocks, self.masks(query, window), strict=True):
            queries = query[block.start - self._first_slot : block.stop - self._first_slot]
            keys, values = memory.index_select(0, slots.to(query.device))[None].permute(
                2, 0, 3, 1, 4
            )
            outputs.append(_attend(queries[None], keys, values, mask, **scoring)[0])
        return outputs

    def _visible(self, query: Tensor, window: int | None) -> list[Tensor]:
        device, masks = query.device, []
        ends, depths = self._ends.to(device), self._depths.to(device)
        for block, aligned_slots in self._blocks:
            slots = aligned_slots.to(device)
            nodes = torch.arange(block.start, block.stop, device=device)[:, None]
            visible = (slots <= nodes) & (nodes < ends[slots])
            visible[:, len(block.slots) :] = False
            if window:
                visible &= depths[nodes] - depths[slots] < window
            masks.append(visible[None, None])
        return masks


def _aligned(block: Block) -> Indexes:
    return np.pad(block.slots, (0, -len(block.slots) % _MASK_ALIGNMENT), mode="edge")


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    """The queries that share a key head count as more tokens of that head.

    Broadcasting the keys over them instead gives wrong values in CUDA's kernel at some lengths.
    """
    folded = query.transpose(1, 2).flatten(2, 3)
    if softcap is None:
        output = torch.nn.functional.scaled_dot_product_attention(
            folded, keys, values, attn_mask=mask, scale=scale
        )
    else:
        scores = torch.tanh(folded @ keys.mT * (scale / softcap)) * softcap + mask
        output = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
    return output.unflatten(2, (query.shape[1], -1)).transpose(1, 2)


def _attention_function(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    step_parts: list[RowAttention | TreeAttention],
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    grouped = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
    entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    sizes, outputs = [len(part.positions) for part in step_parts], []
    for part, queries, own in zip(
        step_parts, grouped.split(sizes), entries.split(sizes), strict=True
    ):
        outputs += part.attend(
            module.layer_idx, queries, own, sliding_window, scale=scaling, softcap=softcap
        )
    return torch.cat(outputs).flatten(1, 2)[None].contiguous(), None


AttentionInterface.register(NAME, _attention_function)
