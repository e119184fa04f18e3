"""Attention for one step: the running generations' tokens, then the prefix tree's nodes.

It takes the place of the model's own attention function, so the rest of the model runs unchanged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from lighteval_batch.backends.transformers.gpu_tuning import FlashChains, FlashSpans, suits_flash
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.tree.memory import Memory, OnDevices, SlotMemory
from lighteval_batch.backends.transformers.tree.prefix_tree import Block, Indexes, PrefixTree
from lighteval_batch.backends.transformers.tree.row_groups import row_groups
from lighteval_batch.backends.transformers.tree.scheduler import RowTokens

NAME = "lighteval_batch_tree"
# CUDA's kernel copies a mask whose rows are not a multiple of this.
_MASK_ALIGNMENT = 16
# Flash attention copies a shared prefix for each chain. Past so many keys a node, masks are faster.
_MOST_COPIED_KEYS = 16
# It hides a key, and unlike infinity gives no NaN if all keys are hidden.
_LEAST_SCORE = -1e30


@dataclass(frozen=True)
class _Scoring:
    """How one layer turns queries and keys into weights."""

    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None  # for each query head, the score of a key that has no value

    def suits_flash(self, query: Tensor) -> bool:
        return self.softcap is None and suits_flash(query)

    def after_sinks(self, output: Tensor, totals: Tensor) -> Tensor:
        """The output less the sinks' share. `totals` is the log-sum-exp of each query's scores."""
        if self.sinks is None:
            return output
        share = (totals - self.sinks.view(*totals.shape[-3:])).sigmoid()
        return output * share.to(output.dtype)


class _Masked(ABC):
    """Attends for some of a step's tokens, with masks that all layers of a kind share.

    Queries and results are (tokens, key heads, queries for each key head, head size).
    """

    def __init__(self) -> None:
        self._masks: dict[object, list[Tensor]] = {}

    @abstractmethod
    def _visible(self, query: Tensor, window: int | None) -> list[Tensor]: ...

    def masks(self, query: Tensor, window: int | None) -> list[Tensor]:
        if (kind := (query.device, query.shape[2], window)) not in self._masks:
            self._masks[kind] = [
                query.new_zeros(visible.shape)
                .masked_fill_(~visible, -torch.inf)
                .repeat_interleave(query.shape[2], dim=2)
                for visible in self._visible(query, window)
            ]
        return self._masks[kind]


class RowAttention:
    """Each running generation's latest token and its draft, against its row and its prefix.

    A prefix is read once for all its generations. The two results are then weighted by how much
    of the softmax falls on each (Hydragen: Juravsky et al., 2024).
    """

    def __init__(self, memory: Memory, running: RowTokens, limits: Limits) -> None:
        self._memory, self._running, self._limits = memory, running, limits
        self.positions = running.positions
        self._rows, self._prefix_lengths, self._prefix_slots = np.repeat(
            [running.rows, running.prefix_lengths, running.prefix_slots], running.counts, axis=1
        )
        self._places = memory.rows.places(self._rows, self.positions - self._prefix_lengths)
        self._unshared = int(np.count_nonzero(self._prefix_lengths == 0))  # these tokens are first
        self._spans: dict[object, list[FlashSpans]] = {}

    def attend(self, layer: int, query: Tensor, entries: Tensor, scoring: _Scoring) -> list[Tensor]:
        rows = self._memory.rows.write(layer, self._places, entries)
        start, has_prefixes = self._unshared, self._unshared < len(query)
        by_flash, scale = scoring.suits_flash(query), scoring.scale
        if by_flash:
            spans = self._flash_spans(query, scoring.window)
            output, totals = spans[0].attend_folded(query, *_end_to_end(rows), scale)
        elif has_prefixes:
            output, totals = self._padded.attend(query, rows, scoring, with_totals=True)
        else:
            return [self._padded.attend(query, rows, scoring, with_totals=False)[0]]
        if not has_prefixes:
            return [scoring.after_sinks(output, totals)]
        keys, values = self._memory.prefixes.layers[layer].unbind(1)
        if by_flash:
            shared, shared_totals = spans[1].attend_folded(query[start:], keys, values, scale)
            if scoring.window:  # the kernel's total of no keys is infinite
                shared_totals = shared_totals.nan_to_num(posinf=-torch.inf)
        else:
            shared, shared_totals = self._attend_to_prefixes(query, keys, values, scoring)
        share = (shared_totals - totals[start:]).sigmoid().to(output.dtype)
        output[start:].lerp_(shared, share)
        if scoring.sinks is not None:
            totals[start:] = totals[start:].logaddexp(shared_totals)
        return [scoring.after_sinks(output, totals)]

    @cached_property
    def _padded(self) -> "_PaddedRows":
        return _PaddedRows(self._running, self._limits.padding_pairs)

    def _prefix_runs(self, window: int | None) -> tuple[Indexes, Indexes, Indexes]:
        """Runs of tokens that see the same keys of a prefix: sizes, first slots and key counts."""
        lengths = self._prefix_lengths
        unseen = np.clip(self.positions + 1 - window, 0, lengths) if window else 0
        spans = np.stack([self._prefix_slots + unseen, lengths - unseen])[:, self._unshared :]
        firsts = np.flatnonzero(np.diff(spans, prepend=-1).any(0))
        return np.diff(firsts, append=spans.shape[1]), spans[0, firsts], spans[1, firsts]

    def _flash_spans(self, query: Tensor, window: int | None) -> list[FlashSpans]:
        """The kernel's call for the rows, and its call for the prefixes if there are any."""
        if (kind := (window, query.shape)) not in self._spans:
            _, heads, queries, _ = query.shape
            ends = self.positions - self._prefix_lengths + 1
            seen = np.minimum(ends, window) if window else ends
            firsts = self._rows * 2 * heads * self._memory.rows.length + ends - seen
            self._spans[kind] = [FlashSpans(np.full(len(seen), queries), firsts, seen)]
            if self._unshared < len(query):
                sizes, firsts, seen = self._prefix_runs(window)
                self._spans[kind].append(FlashSpans(sizes * queries, firsts, seen))
        return self._spans[kind]

    def _attend_to_prefixes(
        self, query: Tensor, keys: Tensor, values: Tensor, scoring: _Scoring
    ) -> tuple[Tensor, Tensor]:
        results, stop, window = [], self._unshared, scoring.window
        for size, first, length in zip(*self._whole_prefixes, strict=True):
            start, stop, mask = stop, stop + size, None
            if window:
                distance = self.positions[start:stop, None] - np.arange(length)
                hidden = torch.from_numpy(distance >= window).to(query.device)
                mask = hidden.repeat_interleave(query.shape[2], dim=0) * _LEAST_SCORE
            seen_keys, seen_values = (
                part[None, first : first + length].transpose(1, 2) for part in (keys, values)
            )
            results.append(
                _attend_with_totals(query[None, start:stop], seen_keys, seen_values, mask, scoring)
            )
        outputs, totals = zip(*results, strict=True)
        return torch.cat(outputs, 1)[0], torch.cat(totals, 1)[0]

    @cached_property
    def _whole_prefixes(self) -> list[list[int]]:
        return [array.tolist() for array in self._prefix_runs(None)]


def _end_to_end(rows: Tensor) -> tuple[Tensor, Tensor]:
    """All rows' keys, and their values, as one list of tokens with gaps. Nothing is copied."""
    count, _, heads, length, size = rows.shape
    shape, strides = (((count - 1) * 2 * heads + 1) * length, heads, size), (size, length * size, 1)
    return rows.as_strided(shape, strides), rows.as_strided(shape, strides, heads * length * size)


class _PaddedRows(_Masked):
    """Attention to the rows without the flash kernel: neighbours at once, padded to the longest."""

    def __init__(self, running: RowTokens, padding_pairs: int) -> None:
        super().__init__()
        by_row = np.argsort(running.rows)
        counts, cursors = running.counts[by_row], (running.cursors - running.prefix_lengths)[by_row]
        first_tokens = (running.counts.cumsum() - running.counts)[by_row]
        self._groups = list(row_groups(cursors + counts, counts, padding_pairs))
        # Within a group, rows with fewer tokens repeat their last, so that one call serves it.
        widths = np.concatenate([[group.width] * len(group.rows) for group in self._groups])
        rows, columns = np.nonzero(np.arange(widths.max()) < widths[:, None])
        offsets, is_real = np.minimum(columns, counts[rows] - 1), columns < counts[rows]
        tokens = first_tokens[rows] + offsets
        self._positions, self._tokens = OnDevices(cursors[rows] + offsets), OnDevices(tokens)
        self._unpadded = OnDevices(np.flatnonzero(is_real)[np.argsort(tokens[is_real])])

    def attend(
        self, query: Tensor, rows: Tensor, scoring: _Scoring, *, with_totals: bool
    ) -> tuple[Tensor, Tensor]:
        """The output, and if wanted the log-sum-exp of the scores."""
        keys, values = rows.unbind(1)
        padded = self._by_group(query.index_select(0, self._tokens.to(query.device)))
        results = []
        masks = self.masks(query, scoring.window)
        for group, queries, mask in zip(self._groups, padded, masks, strict=True):
            seen = slice(group.rows.start, group.rows.stop), slice(None), slice(mask.shape[-1])
            inputs = queries, keys[seen], values[seen], mask
            results.append(
                _attend_with_totals(*inputs, scoring)
                if with_totals
                else (_attend(*inputs, scoring),)
            )
        output, *totals = (
            torch.cat([part.flatten(0, 1) for part in parts])[self._unpadded.to(query.device)]
            for parts in zip(*results, strict=True)
        )
        return output, totals[0] if totals else torch.empty(0)

    def _by_group(self, padded: Tensor) -> list[Tensor]:
        pieces = padded.split([len(group.rows) * group.width for group in self._groups])
        return [p.unflatten(0, (-1, g.width)) for p, g in zip(pieces, self._groups, strict=True)]

    def _visible(self, query: Tensor, window: int | None) -> list[Tensor]:
        masks, positions = [], self._by_group(self._positions.to(query.device))
        for group, query_positions in zip(self._groups, positions, strict=True):
            span = group.length + -group.length % _MASK_ALIGNMENT
            distance = query_positions[:, None, :, None] - torch.arange(span, device=query.device)
            masks.append((distance >= 0) & (distance < window) if window else distance >= 0)
        return masks


class TreeAttention(_Masked):
    """The prefix tree's new nodes, a block at a time against only the slots that it sees."""

    def __init__(self, memory: SlotMemory, tree: PrefixTree, limits: Limits) -> None:
        super().__init__()
        self._memory, self._first_slot = memory, tree.first_slot
        self.positions = tree.positions[tree.first_slot :][: len(tree.tokens)]
        self._tree, self._block_size = tree, limits.block_tokens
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

    def attend(self, layer: int, query: Tensor, entries: Tensor, scoring: _Scoring) -> list[Tensor]:
        memory, outputs = self._memory.write(layer, self._first_slot, entries), []
        window = scoring.window
        if self._shares_little and scoring.suits_flash(query):
            return [scoring.after_sinks(*self._chains.attend(query, memory, window, scoring.scale))]
        for (block, slots), mask in zip(self._blocks, self.masks(query, window), strict=True):
            queries = query[block.start - self._first_slot : block.stop - self._first_slot]
            keys, values = memory.index_select(0, slots.to(query.device))[None].permute(
                2, 0, 3, 1, 4
            )
            outputs.append(_attend(queries[None], keys, values, mask, scoring)[0])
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


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scoring: _Scoring) -> Tensor:
    """Masked attention, in which the queries that share a key head count as more of its tokens.

    Broadcasting the keys over them instead gives wrong values in CUDA's kernel at some lengths.
    """
    if scoring.softcap is not None or scoring.sinks is not None:
        return scoring.after_sinks(*_attend_with_totals(query, keys, values, mask, scoring))
    output = torch.nn.functional.scaled_dot_product_attention(
        query.transpose(1, 2).flatten(2, 3), keys, values, attn_mask=mask, scale=scoring.scale
    )
    return output.unflatten(2, (query.shape[1], -1)).transpose(1, 2)


def _attend_with_totals(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    scoring: _Scoring,
) -> tuple[Tensor, Tensor]:
    """Like `_attend`, with the log-sum-exp of each query's scores, which torch keeps to itself."""
    folded = query.transpose(1, 2).flatten(2, 3)
    kernel = _cpu_kernel if query.is_cpu and scoring.softcap is None else _unfused_kernel
    output, totals = (
        part.unflatten(2, (query.shape[1], -1)).transpose(1, 2)
        for part in kernel(folded, keys, values, mask, scoring)
    )
    return output, totals


def _cpu_kernel(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scoring: _Scoring
) -> tuple[Tensor, Tensor]:
    """What torch's attention calls on a CPU. Not every CPU is fast in half precision."""
    output, totals = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *(part.float() for part in (query, keys, values)),
        attn_mask=None if mask is None else mask.float(),
        scale=scoring.scale,
    )
    return output.to(query.dtype), totals[..., None]


def _unfused_kernel(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scoring: _Scoring
) -> tuple[Tensor, Tensor]:
    """Attention in plain tensor operations, for any device and for scores with a cap."""
    # Unscaled products can pass float16's range. Only models with a cap or sinks expect them in it.
    dtype = torch.float32 if scoring.softcap is None and scoring.sinks is None else query.dtype
    scores = torch.matmul(query.to(dtype), keys.to(dtype).mT).float().mul_(scoring.scale)
    if softcap := scoring.softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if mask is not None:
        scores += mask
    weights = scores.softmax(-1)
    totals = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
    return torch.matmul(weights.to(values.dtype), values), totals


def _attention_function(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    step_parts: list[RowAttention | TreeAttention],
    layer_numbers: Iterator[int],
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    layer, scoring = next(layer_numbers), _Scoring(scaling, sliding_window, softcap, s_aux)
    value_size = value.shape[-1]
    if value_size != key.shape[-1]:
        value = torch.nn.functional.pad(value, (0, key.shape[-1] - value_size))
    grouped = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
    entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    sizes, outputs = [len(part.positions) for part in step_parts], []
    for part, queries, new_entries in zip(
        step_parts, grouped.split(sizes), entries.split(sizes), strict=True
    ):
        outputs += part.attend(layer, queries, new_entries, scoring)
    output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return output[..., :value_size].flatten(1, 2)[None].contiguous(), None


@contextmanager
def attention_replaced(model: Any, name: str) -> Iterator[None]:
    """Run the model with this attention function. Afterwards each of its parts has its old one."""
    config = model.config
    parts = {"": config} | {key: getattr(config, key, None) for key in config.sub_configs}
    default = config.get_text_config()._attn_implementation
    before = {
        key: getattr(part, "_attn_implementation", None) or default for key, part in parts.items()
    }
    try:
        model.set_attn_implementation(name)
        yield
    finally:
        model.set_attn_implementation(before)


AttentionInterface.register(NAME, _attention_function)
