"""Packs token sequences into a prefix tree, so that what they share is read once. No tensors.

Nodes are numbered depth first, and a node's number is the slot of its keys and values. Between
steps only the path to the latest sequence is kept: with sorted input nothing else is needed again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lighteval_batch.requests import Tokens, shared_length

Indexes = NDArray[np.int64]
_OPEN = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Placement:
    slots: Indexes  # of the sequence's tokens, as far as they fit in this step
    outputs: Indexes  # the new nodes whose logits it wants, counted from the step's first node


@dataclass(frozen=True)
class Block:
    """New nodes `start` to `stop`, and the only slots that they attend to."""

    start: int
    stop: int
    slots: Indexes


class PrefixTree:
    """One step's nodes, below the path that the previous step left."""

    def __init__(self, path: Tokens, capacity: int) -> None:
        self.path = path
        self.path_slots: Indexes = np.arange(len(path))
        self.first_slot = self._next_slot = len(path)
        self._tokens = np.empty(capacity, np.int64)
        # Each sequence's new nodes, with the slots of its whole path.
        self.chains: list[Block] = []
        self.positions: Indexes = np.arange(len(path) + capacity)
        # Slot i is an ancestor of slot j, or j itself, when i <= j < subtree_ends[i].
        self.subtree_ends: Indexes = np.full(len(path) + capacity, _OPEN)

    @property
    def tokens(self) -> Indexes:
        return self._tokens[: self._next_slot - self.first_slot]

    def add(self, sequence: Tokens, first_output: int) -> Placement | None:
        """Add as much as fits. Logits are wanted at `first_output` and every later position."""
        shared = shared_length(self.path, sequence)
        if first_output < shared and self.path_slots[first_output] < self.first_slot:
            shared = first_output  # logits of earlier steps are gone, so that part is read again
        used = len(self.tokens)
        stop = min(len(sequence), shared + len(self._tokens) - used)
        if stop == shared < len(sequence):
            return None
        if stop > shared:
            self._grow(sequence[:stop], shared, used)
        slots = self.path_slots[:stop]
        return Placement(slots, slots[first_output:] - self.first_slot)

    def _grow(self, sequence: Tokens, shared: int, used: int) -> None:
        count = len(sequence) - shared
        new_slots = np.arange(self._next_slot, self._next_slot + count)
        self.subtree_ends[self.path_slots[shared:]] = self._next_slot
        self._tokens[used : used + count] = sequence[shared:]
        self.positions[new_slots] = np.arange(shared, len(sequence))
        self._next_slot += count
        self.path, self.path_slots = sequence, np.concatenate([self.path_slots[:shared], new_slots])
        self.chains.append(Block(self._next_slot - count, self._next_slot, self.path_slots))

    def blocks(self, size: int) -> Iterator[Block]:
        """A run of nodes sees only itself and its first node's ancestors."""
        start = self.first_slot
        while start < self._next_slot:
            # Below a long prefix, larger blocks waste little and gather its keys less often.
            stop = min(start + max(size, int(self.positions[start]) // 8), self._next_slot)
            yield Block(start, stop, np.flatnonzero(self.subtree_ends[:stop] > start))
            start = stop
