"""Decides what each forward pass reads, and where keys and values are kept. It has no tensors.

Prompts go through a prefix tree. A generation then runs in a row of its own, except for the
prefix that it shares with others, which is kept once.
"""

import math
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from lighteval_batch.backends.transformers.branches import Branch, Choice, Generation
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.runner import Queue
from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes, Placement, PrefixTree
from lighteval_batch.requests import shared_length

ROW_LENGTH_STEP = 128
# So many of the next requests are searched for a prefix in common.
_NEIGHBOURS = 32


def padded_length(tokens: int) -> int:
    return -(-tokens // ROW_LENGTH_STEP) * ROW_LENGTH_STEP


@dataclass(eq=False)
class Prefix:
    """The start of several generations' prompts."""

    key: bytes = b""  # its tokens
    length: int = 0
    first_slot: int = 0  # in the memory of prefixes


_NO_PREFIX = Prefix()


@dataclass(frozen=True)
class RowTokens:
    """The running generations' new tokens. Each array has an item for each generation.

    Those without a prefix come first, and those of one prefix are neighbours.
    """

    rows: Indexes
    counts: Indexes  # its latest token and its draft
    cursors: Indexes  # the position of its latest token
    prefix_lengths: Indexes
    prefix_slots: Indexes

    @property
    def positions(self) -> Indexes:
        """The position of each new token in its sequence."""
        firsts = self.counts.cumsum() - self.counts
        return np.repeat(self.cursors - firsts, self.counts) + np.arange(self.counts.sum())


@dataclass(frozen=True)
class Step:
    """One forward pass: the running generations' tokens, and then the tree's nodes."""

    drafts: dict[Generation, list[int]]
    running: RowTokens
    tree: PrefixTree
    choices: list[tuple[Choice, Indexes]]  # with the nodes whose logits each wants
    starting: dict[Generation, Placement]  # their prompts end in this step


@dataclass
class MemoryChanges:
    """What must happen to keys and values after a step, in this order."""

    wiped_rows: list[int] = field(default_factory=list)
    moved_rows: list[tuple[int, int]] = field(default_factory=list)  # from, to
    new_shape: tuple[int, int, int] | None = None  # rows, their length, and how many are in use
    new_rows: dict[int, Indexes] = field(default_factory=dict)  # with their slots in the tree
    kept_prefix_slots: Indexes | None = None
    new_prefixes: list[tuple[int, Indexes]] = field(default_factory=list)  # first slot, tree slots


class Scheduler:
    def __init__(self, queue: Queue, limits: Limits, token_bytes: int) -> None:
        self._queue, self._limits = queue, limits
        self._row_tokens = limits.row_bytes // token_bytes
        self.running: list[Generation] = []  # in the order of their rows
        self._prefix_of: dict[Generation, Prefix] = {}
        self._prefixes: list[Prefix] = []  # those in memory, in the order of their slots
        self._path = np.empty(0, np.int32)
        self._rows = self._row_length = 0

    def next_step(self) -> Step | None:
        tree = PrefixTree(self._path, self._limits.step_tokens)
        placed = self._pack(tree)
        if not placed and not self.running:
            return None
        drafts, facts = {}, []
        for row, generation in sorted(enumerate(self.running), key=lambda p: self._order(p[1])):
            prefix, cursor = self._prefix_of[generation], generation.cursor
            drafts[generation] = generation.draft(prefix.length + self._row_length - 1 - cursor)
            count = len(drafts[generation]) + 1
            facts.append((row, count, cursor, prefix.length, prefix.first_slot))
        return Step(
            drafts,
            RowTokens(*np.array(facts, np.int64).reshape(-1, 5).T),
            tree,
            [(b, p.outputs) for b, p in placed if isinstance(b, Choice) and len(p.outputs)],
            {b: p for b, p in placed if isinstance(b, Generation) and len(p.outputs)},
        )

    def finish(self, step: Step) -> MemoryChanges:
        """Reassign rows and prefixes, once the step's branches have their new tokens."""
        changes, used_rows = MemoryChanges(), len(self.running)
        starting = {g: placement.slots for g, placement in step.starting.items() if not g.done}
        self._queue.drop_finished(also=starting)
        self._assign_rows(starting, changes)
        self._make_room(used_rows, changes)
        self._prefix_of = {generation: self._prefix_of[generation] for generation in self.running}
        for row, generation in enumerate(self.running):
            if generation in starting:
                changes.new_rows[row] = starting[generation][self._prefix_of[generation].length :]
        self._assign_prefix_slots(starting, changes)
        self._path = step.tree.path
        return changes

    def _order(self, generation: Generation) -> int:
        prefix = self._prefix_of[generation]
        return prefix.first_slot + prefix.length

    def _pack(self, tree: PrefixTree) -> list[tuple[Branch, Placement]]:
        placed: list[tuple[Branch, Placement]] = []
        rows, longest = len(self.running), max(map(self._reserved_length, self.running), default=0)
        # A quarter at a time: answers of a token or two then reuse a few rows and spare the rest.
        most_rows = min(rows + math.ceil(self._limits.rows / 4), self._limits.rows)
        prefixes = list(self._prefixes)
        for position, branch in enumerate(self._queue.branches()):
            if self._limits.is_smallest and (placed or self.running):
                break
            if isinstance(branch, Generation):
                if (rows := rows + 1) > most_rows:
                    break
                self._prefix_of[branch] = self._choose_prefix(branch, position, prefixes)
                longest = max(longest, self._reserved_length(branch))
                if rows > self._rows_that_fit(longest):
                    break
            inputs = branch.inputs
            if (placement := tree.add(inputs, branch.cursor)) is None:
                break
            placed.append((branch, placement))
            if len(placement.slots) < len(inputs):
                break
        return placed

    def _choose_prefix(self, generation: Generation, position: int, known: list[Prefix]) -> Prefix:
        """The longest known prefix, unless a new one spares the next requests enough copies."""
        context = generation.delivery.request.context
        key = context.tobytes()
        matches = (prefix for prefix in known if key.startswith(prefix.key))
        prefix = max(matches, key=lambda match: match.length, default=_NO_PREFIX)
        length, options, least = len(context), [(0, 0)], self._limits.least_spared_tokens
        neighbours = islice(self._queue.branches(position + 1), _NEIGHBOURS)
        for count, neighbour in enumerate(neighbours, 1):
            length = shared_length(context[:length], neighbour.delivery.request.context)
            gain = length - prefix.length
            if gain * _NEIGHBOURS < least or not isinstance(neighbour, Generation):
                break
            # The new prefix repeats the known one.
            options.append((count * gain - prefix.length, length))
        spared, length = max(options)
        room = self._row_tokens // 4 - sum(other.length for other in known)
        if spared < least or length > room or self._limits.rows == 1:
            return prefix
        known.append(Prefix(context[:length].tobytes(), length))
        return known[-1]

    def _reserved_length(self, generation: Generation) -> int:
        return padded_length(generation.final_length - self._prefix_of[generation].length)

    def _row_cursor(self, generation: Generation) -> int:
        return generation.cursor - self._prefix_of[generation].length

    def _rows_that_fit(self, length: int) -> int:
        return max(min(self._limits.rows, self._row_tokens // max(length, ROW_LENGTH_STEP)), 1)

    def _assign_rows(self, starting: dict[Generation, Indexes], changes: MemoryChanges) -> None:
        """New generations take the rows of finished ones, and the last rows fill what is left."""
        rows = self.running
        free = [row for row, generation in enumerate(rows) if generation.done]
        changes.wiped_rows = [row for row in free if math.isnan(rows[row].logprobs[-1])]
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
                    changes.moved_rows.append((len(rows), row))

    def _make_room(self, used_rows: int, changes: MemoryChanges) -> None:
        running = self.running
        longest = max(map(self._row_cursor, running), default=-1)
        if len(running) <= self._rows and longest < self._row_length:
            return
        while len(running) > self._rows_that_fit(
            length := max(map(self._reserved_length, running))
        ):
            self._queue.put_back([running.pop()])
        self._rows, self._row_length = self._rows_that_fit(length), length
        changes.new_shape = self._rows, length, min(used_rows, len(running))

    def _assign_prefix_slots(
        self, starting: dict[Generation, Indexes], changes: MemoryChanges
    ) -> None:
        """Prefixes that nothing runs from are dropped, and the rest lie without gaps."""
        users = {prefix: user for user, prefix in self._prefix_of.items() if prefix.length}
        kept = [prefix for prefix in self._prefixes if prefix in users]
        if kept and len(kept) < len(self._prefixes):
            slots = [prefix.first_slot + np.arange(prefix.length) for prefix in kept]
            changes.kept_prefix_slots = np.concatenate(slots)
        self._prefixes, next_slot = list(dict.fromkeys([*kept, *users])), 0
        for index, prefix in enumerate(self._prefixes):
            prefix.first_slot, next_slot = next_slot, next_slot + prefix.length
            if index >= len(kept):
                slots_in_tree = starting[users[prefix]][: prefix.length]
                changes.new_prefixes.append((prefix.first_slot, slots_in_tree))
