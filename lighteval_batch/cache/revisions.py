"""The fixes to how answers are made, and which stored answers each has made wrong.

A row records how many fixes its writer had. One that a later fix names is kept, and asked again.
A fix that the request alone decides changes that request's key instead.
"""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from lighteval_batch.config.models import THINK_TAGS


def _served_without_tokens(table: pa.RecordBatch, finish_reason: str) -> pa.Array:
    is_served = pc.starts_with(table["engine"], "endpoint")
    has_no_tokens = pc.equal(pc.list_value_length(table["tokens"]), 0)
    return pc.and_(
        pc.and_(is_served, has_no_tokens), pc.equal(table["finish_reason"], finish_reason)
    )


def _failure_stored_as_empty(table: pa.RecordBatch) -> pa.Array:
    """Finds a server's empty answers, which may be a null reply, a refusal or a billing error."""
    return pc.and_(_served_without_tokens(table, "stop"), pc.equal(table["text"], ""))


def _thought_without_a_budget(table: pa.RecordBatch) -> pa.Array:
    """Finds a server's answers that were cut off in a thought. A hidden one leaves no text."""
    thought = pc.match_substring_regex(table["text"], rf"^\s*$|{'|'.join(THINK_TAGS)}")
    return pc.and_(_served_without_tokens(table, "length"), thought)


# Only add to its end.
_FIXES: list[Callable[[pa.RecordBatch], pa.Array]] = [
    _failure_stored_as_empty,
    _thought_without_a_budget,
]
REVISION = len(_FIXES)


def is_expired(table: pa.Table | pa.RecordBatch) -> pa.ChunkedArray:
    return pc.less(table["revision"], REVISION)


def has_expired(table: pa.Table | pa.RecordBatch) -> bool:
    return bool(pc.any(is_expired(table)).as_py())


def reviewed(table: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows, with today's revision on each row that no later fix names."""
    revisions = table["revision"]
    for number, made_wrong in enumerate(_FIXES):
        passes = pc.and_(pc.equal(revisions, number), pc.invert(made_wrong(table).fill_null(False)))
        revisions = pc.if_else(passes, pa.scalar(number + 1, revisions.type), revisions)
    return table.set_column(table.schema.get_field_index("revision"), "revision", revisions)
