"""Keys and values between steps. A token's entry has the shape (2, key heads, head size)."""

import numpy as np
import torch
from torch import Tensor

from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes
from lighteval_batch.backends.transformers.tree.scheduler import MemoryChanges, padded_length


class OnDevices:
    """An array that is copied once to each device that asks: layers may be on several."""

    def __init__(self, array: np.ndarray) -> None:
        self._tensor = torch.from_numpy(np.ascontiguousarray(array))
        self._copies: dict[torch.device, Tensor] = {}

    def to(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = self._tensor.to(device, non_blocking=True)
        return self._copies[device]


class SlotMemory:
    """For each layer, a list of entries."""

    def __init__(self) -> None:
        self.layers: dict[int, Tensor] = {}

    def write(self, layer: int, first_slot: int, entries: Tensor) -> Tensor:
        end = first_slot + len(entries)
        old = self.layers.get(layer)
        if old is None or len(old) < end:
            self.layers[layer] = entries.new_empty(padded_length(end * 5 // 4), *entries.shape[1:])
            if old is not None:
                self.layers[layer][:first_slot] = old[:first_slot]
        self.layers[layer][first_slot:end] = entries
        return self.layers[layer]

    def copy(self, first_slot: int, source: "SlotMemory", slots: Indexes) -> None:
        index = OnDevices(slots)
        for layer, memory in source.layers.items():
            self.write(layer, first_slot, memory.index_select(0, index.to(memory.device)))

    def keep(self, slots: Indexes) -> None:
        """Move these slots to the front, in order."""
        in_place = int(np.count_nonzero(slots == np.arange(len(slots))))
        if in_place < len(slots):
            moved = OnDevices(slots[in_place:])
            for memory in self.layers.values():
                memory[in_place : len(slots)] = memory.index_select(0, moved.to(memory.device))


class RowMemory:
    """For each layer, (rows, 2, key heads, length, head size): a row for each running generation.

    Attention reads it in place, and a third faster than if each token's heads lay together.
    """

    def __init__(self) -> None:
        self.layers: dict[int, Tensor] = {}
        self.rows = self.length = 0
        self._clean_rows = 0

    def resize(self, rows: int, length: int, used_rows: int, like: SlotMemory) -> None:
        """Layer by layer, so that the old and the new memory never exist whole at once."""
        kept = min(length, self.length)
        for layer, template in like.layers.items():
            _, _, heads, head_size = template.shape
            memory = template.new_empty(rows, 2, heads, length, head_size)
            if used_rows:
                memory[:used_rows, ..., :kept, :] = self.layers[layer][:used_rows, ..., :kept, :]
                memory[:used_rows, ..., kept:, :] = 0
            self.layers[layer] = memory
        self.rows, self.length, self._clean_rows = rows, length, used_rows

    def places(self, rows: Indexes, positions: Indexes) -> dict[int, OnDevices]:
        """Where `write` puts these tokens' entries, for each number of heads that a layer has."""
        places = {}
        for heads in {memory.shape[2] for memory in self.layers.values()}:
            starts = (rows[:, None] * 2 * heads + np.arange(2 * heads)) * self.length
            places[heads] = OnDevices((starts + positions[:, None]).ravel())
        return places

    def write(self, layer: int, places: dict[int, OnDevices], entries: Tensor) -> Tensor:
        memory = self.layers[layer]
        index = places[memory.shape[2]].to(memory.device)
        memory.flatten(0, -2).index_copy_(0, index, entries.flatten(0, -2))
        return memory

    def admit(self, slots_by_row: dict[int, Indexes], tree: SlotMemory) -> None:
        """Copy prompts from the tree into their rows."""
        lengths = [len(slots) for slots in slots_by_row.values()]
        rows = np.repeat(list(slots_by_row), lengths)
        places = self.places(rows, np.concatenate([np.arange(length) for length in lengths]))
        slots = OnDevices(np.concatenate(list(slots_by_row.values())))
        clean_rows = max(max(slots_by_row) + 1, self._clean_rows)
        for layer, memory in self.layers.items():
            # Attention multiplies masked entries by zero, which would not hide a stray NaN.
            memory[self._clean_rows : clean_rows] = 0
            self.write(layer, places, tree.layers[layer].index_select(0, slots.to(memory.device)))
        self._clean_rows = clean_rows

    def move(self, source: int, target: int) -> None:
        memories = self.layers.values()
        torch._foreach_copy_([m[target] for m in memories], [m[source] for m in memories])

    def wipe(self, row: int) -> None:
        for memory in self.layers.values():
            memory[row] = 0


class Memory:
    """All keys and values: the prefix tree's, the running generations' own, and their prefixes'."""

    def __init__(self) -> None:
        self.tree, self.rows, self.prefixes = SlotMemory(), RowMemory(), SlotMemory()

    def apply(self, changes: MemoryChanges, kept_nodes: Indexes) -> None:
        for row in changes.wiped_rows:
            self.rows.wipe(row)
        for source, target in changes.moved_rows:
            self.rows.move(source, target)
        if changes.new_shape:
            self.rows.resize(*changes.new_shape, like=self.tree)
        if changes.new_rows:
            self.rows.admit(changes.new_rows, self.tree)
        if changes.kept_prefix_slots is not None:
            self.prefixes.keep(changes.kept_prefix_slots)
        if changes.new_prefixes:
            first_slots, slots = zip(*changes.new_prefixes, strict=True)
            self.prefixes.copy(first_slots[0], self.tree, np.concatenate(slots))
        self.tree.keep(kept_nodes)
