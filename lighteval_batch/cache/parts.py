"""A part: an immutable Parquet file of answers."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from lighteval_batch.cache.revisions import REVISION, is_expired, reviewed
from lighteval_batch.requests import Answer
from lighteval_batch.storage import FORMAT_VERSION, check_format

SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "text": pa.large_string(),
        "tokens": pa.list_(pa.int32()),
        "logprobs": pa.list_(pa.list_(pa.float32())),
        "greedy": pa.list_(pa.bool_()),
        "finish_reason": pa.string(),
        "padding": pa.int32(),
        "stored_at_ns": pa.int64(),
        "writer": pa.string(),
        "engine": pa.string(),
        "device": pa.string(),
        "revision": pa.int32(),
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)
_ANSWER_COLUMNS = [field.name for field in fields(Answer)]
_KEY_SCHEMA = pa.schema(map(SCHEMA.field, ["key", "finish_reason", "revision"]))
_SEAL = b"xxh3seal"
_DIGEST_BYTES = 8


class CorruptPartError(Exception):
    pass


@dataclass(frozen=True)
class Origin:
    writer: str
    engine: str
    device: str


def to_table(answers: Sequence[tuple[str, Answer]], origin: Origin) -> pa.Table:
    columns = {name: [getattr(answer, name) for _, answer in answers] for name in _ANSWER_COLUMNS}
    columns["key"] = [key for key, _ in answers]
    # Escaped, since an engine may return half a surrogate pair, which Arrow refuses.
    columns["text"] = [text.encode(errors="backslashreplace") for text in columns["text"]]
    for name, value in (
        vars(origin) | {"stored_at_ns": time.time_ns(), "revision": REVISION}
    ).items():
        columns[name] = [value] * len(answers)
    columns["engine"] = [answer.engine or origin.engine for _, answer in answers]
    return pa.table({name: columns[name] for name in SCHEMA.names}, schema=SCHEMA)


def to_answers(table: pa.Table) -> list[Answer]:
    columns = [table[name].to_pylist() for name in _ANSWER_COLUMNS]
    return [Answer(*values) for values in zip(*columns, strict=True)]


def encode(table: pa.Table) -> bytes:
    """Parquet's own checksums leave out page headers and the footer, where one wrong bit can give
    rows each other's answers. So a digest of it all goes before the footer, where no reader looks.
    """
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    content = sink.getvalue().to_pybytes()
    pages, footer = _split(content)
    return b"".join([pages, _SEAL, xxhash.xxh3_64_digest(content), footer])


def _split(content: bytes) -> tuple[memoryview, memoryview]:
    start = -8 - int.from_bytes(content[-8:-4], "little")
    return memoryview(content)[:start], memoryview(content)[start:]


def _check_seal(content: bytes) -> bool:
    """Whether it has one: a part that another program or an earlier release wrote has none."""
    pages, footer = _split(content)
    seal_at = -len(_SEAL) - _DIGEST_BYTES
    if pages[seal_at:-_DIGEST_BYTES] != _SEAL:
        return False
    digest = xxhash.xxh3_64(pages[:seal_at])
    digest.update(footer)
    if digest.digest() != pages[-_DIGEST_BYTES:]:
        raise CorruptPartError("its checksum does not match")
    return True


def decode(content: bytes, url: str, *, only_keys: bool = False) -> pa.Table:
    # Without a seal, only reading every column shows that a key has its answer.
    is_sealed = _check_seal(content)
    schema = _KEY_SCHEMA if only_keys and is_sealed else SCHEMA
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        check_format(int(file.schema_arrow.metadata[b"format_version"]), url)
        table = _read(file, schema)
        if pc.any(is_expired(table)).as_py():
            table = reviewed(table if schema is SCHEMA else _read(file, SCHEMA))
        return table
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise CorruptPartError(str(error)) from error


def _read(file: pq.ParquetFile, schema: pa.Schema) -> pa.Table:
    table = file.read(schema.names, use_threads=False)
    if "revision" not in table.column_names:  # it was written before the first fix
        table = table.append_column("revision", pa.repeat(pa.scalar(0, pa.int32()), len(table)))
    return table if table.schema.equals(schema) else table.cast(schema)


def _is_refusal(table: pa.Table) -> pa.ChunkedArray:
    return pc.equal(table["finish_reason"], "refusal").fill_null(False)


def answered_keys(table: pa.Table, *, with_refusals: bool) -> pa.ChunkedArray:
    """Each row's key, or null where it has expired, or is a refusal that does not count."""
    unfit = is_expired(table) if with_refusals else pc.or_(is_expired(table), _is_refusal(table))
    return pc.if_else(unfit, None, table["key"]) if pc.any(unfit).as_py() else table["key"]


def earliest(tables: Iterable[pa.Table]) -> pa.Table:
    """One row a key. Duplicates can differ, so every reader must keep the same one.

    An expired row gives way to any other, and a refusal to an answer, however late that came.
    """
    tables = list(tables)
    if len(tables) == 1:
        return tables[0]
    table = pa.concat_tables(tables or [SCHEMA.empty_table()])
    ranks = table.select(["stored_at_ns", "writer"]).add_column(0, "refused", _is_refusal(table))
    ranks = ranks.add_column(0, "expired", is_expired(table))
    order = pc.sort_indices(ranks, [(name, "ascending") for name in ranks.column_names])
    keys = table["key"].take(order)
    return table.take(order.take(pc.index_in(keys.unique(), keys)))
