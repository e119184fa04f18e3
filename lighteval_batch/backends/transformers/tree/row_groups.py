"""Which running generations attend in one call, padded to the longest. No tensors."""

from collections.abc import Iterator
from dataclasses import dataclass

from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes


@dataclass(frozen=True)
class RowGroup:
    rows: range
    width: int  # the most new tokens of any row
    length: int  # the most keys of any row

    @property
    def pairs(self) -> int:
        return len(self.rows) * self.width * self.length


def row_groups(lengths: Indexes, counts: Indexes, padding: int) -> Iterator[RowGroup]:
    """A row joins its neighbours unless that adds over `padding` pairs of a query and a key."""
    group = RowGroup(range(0), 0, 0)
    for row, (count, length) in enumerate(zip(counts.tolist(), lengths.tolist(), strict=True)):
        alone = RowGroup(range(row, row + 1), count, length)
        rows = range(group.rows.start, row + 1)
        joined = RowGroup(rows, max(group.width, count), max(group.length, length))
        if joined.pairs - group.pairs - alone.pairs > padding:
            yield group
            joined = alone
        group = joined
    yield group
