"""The fast path: a prefix tree and continuous batching, together in each forward pass."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from lighteval_batch.backends.transformers import attention
from lighteval_batch.backends.transformers.gpu_tuning import fuse_norms
from lighteval_batch.backends.transformers.jobs import Branch, Choice, Generation
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.logits import computed_only_at, logits_at, score_choices
from lighteval_batch.backends.transformers.memory import RowMemory, TreeMemory, padded_length
from lighteval_batch.backends.transformers.prefix_tree import Indexes, Placement, PrefixTree
from lighteval_batch.backends.transformers.runner import Runner
from lighteval_batch.backends.transformers.sampling import advance

# Room is reserved this far ahead. A generation that then outgrows the memory waits its turn.
LOOKAHEAD_TOKENS = 256


def _reserved_length(generation: Generation) -> int:
    left = generation.decoding.max_new_tokens - len(generation.tokens)
    return padded_length(generation.cursor + min(left, LOOKAHEAD_TOKENS))


class TreeRunner(Runner):
    def __init__(self, model: Any, limits: Limits) -> None:
        super().__init__(model, limits)
        if model.device.type == "cuda":
            fuse_norms(model)
        config = model.config
        heads = config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        key_heads = getattr(config, "num_key_value_heads", heads)
        self._token_bytes = math.prod(
            (config.num_hidden_layers, 2, key_heads, head_size, model.dtype.itemsize)
        )
        # No later layer reads its output, so only the scored positions need it.
        *_, self._last_mlp = (m for name, m in model.named_modules() if name.endswith(".mlp"))
        self._running: list[Generation] = []  # in the order of their rows
        self._release()

    def run(self, source: Iterator[Sequence[Branch]]) -> None:
        own_attention = self._model.config._attn_implementation
        self._model.set_attn_implementation(attention.NAME)
        try:
            super().run(source)
        finally:
            self._model.set_attn_implementation(own_attention)

    def _release(self) -> None:
        self._waiting.extendleft(g for g in reversed(self._running) if g not in self._waiting)
        self._running = []
        self._path = np.empty(0, np.int32)
        self._tree_memory, self._row_memory = TreeMemory(), RowMemory()

    def _step(self) -> bool:
        tree = PrefixTree(self._path, self._limits.step_tokens)
        placed = self._pack(tree)
        if not placed and not self._running:
            return False
        choices = [(b, p.outputs) for b, p in placed if isinstance(b, Choice) and len(p.outputs)]
        starting = {b: p for b, p in placed if isinstance(b, Generation) and len(p.outputs)}

        room = self._row_memory.length - 1
        drafts = {
            generation: generation.draft(room - generation.cursor) for generation in self._running
        }
        offset = sum(len(draft) + 1 for draft in drafts.values())  # the tree's nodes follow these
        first_tokens = [offset + placement.outputs for placement in starting.values()]
        generating = np.concatenate([np.arange(offset), *first_tokens])
        wanted = np.unique(np.concatenate([generating, *(offset + nodes for _, nodes in choices)]))
        logits = self._forward(drafts, tree, wanted)
        score_choices(
            logits, [(c, np.searchsorted(wanted, offset + nodes)) for c, nodes in choices]
        )
        advance(logits[np.searchsorted(wanted, generating)], drafts | {g: [] for g in starting})
        del logits

        self._drop_finished()
        self._update_rows({g: p.slots for g, p in starting.items() if not g.done})
        self._tree_memory.keep(tree.path_slots)
        self._path = tree.path
        return True

    def _pack(self, tree: PrefixTree) -> list[tuple[Branch, Placement]]:
        placed: list[tuple[Branch, Placement]] = []
        rows, longest = len(self._running), max(map(_reserved_length, self._running), default=0)
        # A quarter at a time: answers of a token or two then reuse a few rows and spare the rest.
        most_rows = rows + math.ceil(self._limits.rows / 4)
        for branch in self._queued():
            if self._limits.is_smallest and (placed or self._running):
                break
            if isinstance(branch, Generation):
                rows, longest = rows + 1, max(longest, _reserved_length(branch))
                if rows > min(self._rows_that_fit(longest), most_rows):
                    break
            inputs = branch.inputs
            if (placement := tree.add(inputs, branch.cursor)) is None:
                break
            placed.append((branch, placement))
            if len(placement.slots) < len(inputs):
                break
        return placed

    def _rows_that_fit(self, length: int) -> int:
        return max(
            min(self._limits.rows, self._limits.row_bytes // (length * self._token_bytes)), 1
        )

    def _forward(
        self, drafts: dict[Generation, list[int]], tree: PrefixTree, wanted: Indexes
    ) -> torch.Tensor:
        parts: list[attention.RowAttention | attention.TreeAttention] = []
        if drafts:
            cursors, counts = np.array([(g.cursor, len(d) + 1) for g, d in drafts.items()]).T
            padding = self._limits.padding_pairs
            parts.append(attention.RowAttention(self._row_memory, cursors, counts, padding))
        if len(tree.tokens):
            parts.append(
                attention.TreeAttention(self._tree_memory, tree, self._limits.block_tokens)
            )
        tokens = np.concatenate([*([g.tokens[-1], *d] for g, d in drafts.items()), tree.tokens])
        inputs = np.stack([tokens, np.concatenate([part.positions for part in parts])])
        ids, positions = torch.from_numpy(inputs[:, None]).to(self._model.device)
        with computed_only_at(self._last_mlp, wanted):
            return logits_at(
                self._model, wanted, input_ids=ids, position_ids=positions, step_parts=parts
            )

    def _update_rows(self, starting: dict[Generation, Indexes]) -> None:
        """New generations take the rows of finished ones, and the last rows fill what is left."""
        memory, rows = self._row_memory, list(self._running)
        free = [row for row, generation in enumerate(rows) if generation.done]
        for row in free:
            if math.isnan(rows[row].logprobs[-1]):
                memory.wipe(row)
        for generation in starting:
            if free:
                rows[free.pop(0)] = generation
            else:
                rows.append(generation)
        for row in reversed(free):
            last = rows.pop()
            if row < len(rows):
                rows[row] = last
                if last not in starting:
                    memory.move(len(rows), row)
        used_rows = min(len(self._running), len(rows))
        self._running = rows
        self._waiting = deque(b for b in self._waiting if b not in starting)
        self._make_room(used_rows)
        if admitted := {row: starting[g] for row, g in enumerate(rows) if g in starting}:
            memory.admit(admitted, self._tree_memory)

    def _make_room(self, used_rows: int) -> None:
        memory, running = self._row_memory, self._running
        if len(running) <= memory.rows and all(g.cursor < memory.length for g in running):
            return
        while len(running) > self._rows_that_fit(length := max(map(_reserved_length, running))):
            self._waiting.appendleft(running.pop())
        used_rows = min(used_rows, len(running))
        memory.resize(self._rows_that_fit(length), length, used_rows, like=self._tree_memory)
