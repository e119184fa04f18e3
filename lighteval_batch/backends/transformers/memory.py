"""Keys and values between steps. A token's entry has the shape (2, key heads, head size)."""

import numpy as np
import torch
from torch import Tensor

from lighteval_batch.backends.transformers.prefix_tree import Indexes

ROW_LENGTH_STEP = 128


def padded_length(tokens: int) -> int:
    return -(-tokens // ROW_LENGTH_STEP) * ROW_LENGTH_STEP


class OnDevices:
    """An array that is copied once to each device that asks: layers may be on several."""

    def __init__(self, array: np.ndarray) -> None:
        self._tensor = torch.from_numpy(np.ascontiguousarray(array))
        self._copies: dict[torch.device, Tensor] = {}

    def to(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = self._tensor.to(device, non_blocking=True)
        return self._copies[device]


class TreeMemory:
    """For each layer, one entry for each slot of the prefix tree."""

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

    def resize(self, rows: int, length: int, used_rows: int, like: TreeMemory) -> None:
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

    def places(self, rows: Indexes, positions: Indexes) -> OnDevices:
        """Where `write` puts these tokens' entries."""
        strips = 2 * next(iter(self.layers.values())).shape[2]
        starts = (rows[:, None] * strips + np.arange(strips)) * self.length
        return OnDevices((starts + positions[:, None]).ravel())

    def write(self, layer: int, places: OnDevices, entries: Tensor) -> Tensor:
        memory = self.layers[layer]
        memory.flatten(0, -2).index_copy_(0, places.to(memory.device), entries.flatten(0, -2))
        return memory

    def admit(self, slots_by_row: dict[int, Indexes], tree: TreeMemory) -> None:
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
