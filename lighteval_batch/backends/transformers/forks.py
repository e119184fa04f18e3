"""Finds the shared prefixes at which a model's own cache is worth copying. It has no tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from lighteval_batch.backends.transformers.branches import Branch
from lighteval_batch.requests import Tokens, shared_length


@dataclass(eq=False)
class Stem:
    """A prompt without its last token, and the choices or generations that go on from it."""

    tokens: Tokens
    branches: list[Branch]


@dataclass
class Fork:
    """A prefix that is read once, with the stems and the longer prefixes that go on from it."""

    tokens: Tokens
    size: int = 0  # how many stems begin with it
    stems: list[Stem] = field(default_factory=list)
    forks: list["Fork"] = field(default_factory=list)


def plan_forks(branches: Sequence[Branch], least_spared_tokens: int) -> Fork:
    """A prefix becomes a fork if that spares enough tokens to pay for a forward pass."""
    stems: dict[bytes, Stem] = {}
    for branch in branches:
        tokens = branch.inputs[: branch.cursor]
        stems.setdefault(tokens.tobytes(), Stem(tokens, [])).branches.append(branch)
    root = Fork(tokens[:0])
    pending = [(root, [stems[key] for key in sorted(stems)])]
    while pending:
        fork, group = pending.pop()
        common = group[0].tokens[: shared_length(group[0].tokens, group[-1].tokens)]
        if (len(group) - 1) * (len(common) - len(fork.tokens)) >= least_spared_tokens:
            fork.forks.append(Fork(common, len(group)))
            fork = fork.forks[-1]
        if len(group) == 1:
            fork.stems += group
        else:
            parts = groupby(group, key=lambda stem: stem.tokens[len(common) :][:1].tobytes())
            pending += [(fork, list(part)) for _, part in parts]
    return root


def batches(stems: list[Stem], most_rows: int, most_tokens: int) -> Iterator[list[Stem]]:
    """Stems of about equal length. One with too many branches is spread over several batches."""
    batch: dict[Stem, list[Branch]] = {}
    rows: set[object] = set()
    longest = 0
    for stem in sorted(stems, key=lambda stem: len(stem.tokens)):
        for branch in stem.branches:
            size, row = branch.final_length, branch.row_key
            count = len(rows) + (row not in rows)
            if count > max(len(rows), 1) and (
                count > most_rows or count * max(longest, size) > most_tokens
            ):
                yield [Stem(whole.tokens, branches) for whole, branches in batch.items()]
                batch, rows, longest = {}, set(), 0
            batch.setdefault(stem, []).append(branch)
            rows.add(row)
            longest = max(longest, size)
    if batch:
        yield [Stem(whole.tokens, branches) for whole, branches in batch.items()]


def split_at_gaps(stems: list[Stem]) -> list[list[Stem]]:
    """Split generations' stems, which are sorted by length, where that saves forward passes.

    A stem that is longer than the one before takes a pass for each token more. In a batch of
    its own it takes one for its prompt, and one for each token that it generates.
    """
    groups = [stems[:1]]
    for shorter, stem in pairwise(stems):
        passes_alone = 1 + max(branch.final_length - branch.cursor for branch in stem.branches)
        if len(stem.tokens) - len(shorter.tokens) > passes_alone:
            groups.append([])
        groups[-1].append(stem)
    return groups
