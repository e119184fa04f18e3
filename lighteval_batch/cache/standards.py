"""Which of the stored answers a run accepts. The others are kept, and asked again."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from lighteval_batch.cache.notes import CUT_BY_WINDOW, SERVED_BY
from lighteval_batch.cache.revisions import is_expired

_ENDLESS = 2**62


@dataclass(frozen=True)
class Standard:
    """What one run asks of a stored answer."""

    with_refusals: bool = False
    window: int = 0  # the server's, if known. An answer that a smaller one cut does not count
    # The server would fill in a checkpoint's defaults, so its kind must have been known.
    needs_known_server: bool = False

    def keys(self, table: pa.Table) -> pa.ChunkedArray:
        """Returns each row's key, or null where the row does not count."""
        unfit = is_expired(table)
        if not self.with_refusals:
            unfit = pc.or_(unfit, _is_refusal(table))
        if self.window:
            unfit = pc.or_(unfit, pc.less(_cutting_window(table), self.window))
        if self.needs_known_server:
            is_generated = pc.is_valid(table["finish_reason"])
            unfit = pc.or_(unfit, pc.and_(is_generated, _is_of_unknown_server(table)))
        return pc.if_else(unfit, None, table["key"]) if pc.any(unfit).as_py() else table["key"]


def flaws(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Returns columns that sort the rows of one key from the one that most standards accept."""
    return {
        "expired": is_expired(table),
        "unknown_server": _is_of_unknown_server(table),
        "refused": _is_refusal(table),
        "cut": pc.negate(_cutting_window(table)),
    }


def _is_refusal(table: pa.Table) -> pa.ChunkedArray:
    return pc.equal(table["finish_reason"], "refusal").fill_null(False)


def _is_of_unknown_server(table: pa.Table) -> pa.ChunkedArray:
    return pc.invert(pc.match_substring(table["engine"], SERVED_BY)).fill_null(True)


def _cutting_window(table: pa.Table) -> pa.ChunkedArray:
    found = pc.extract_regex(table["engine"], rf"{CUT_BY_WINDOW}(?P<tokens>\d+)")
    return pc.struct_field(found, "tokens").cast(pa.int64()).fill_null(_ENDLESS)
