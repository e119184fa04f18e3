"""A part: an immutable Parquet file of answers."""

import io
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from lighteval_batch.cache.revisions import REVISION, has_expired, reviewed
from lighteval_batch.cache.standards import flaws
from lighteval_batch.requests import Answer
from lighteval_batch.storage.folder import FORMAT_VERSION, check_format
from lighteval_batch.storage.pieces import parquet_writer, read_pieces

_COUNTS = "billed_prompt", "billed_generated", "thought_tokens"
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
        **dict.fromkeys(_COUNTS, pa.int32()),
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)
HEAVY_COLUMNS = ["text", "tokens", "logprobs"]
_ANSWER_COLUMNS = [field.name for field in fields(Answer)]
KEY_SCHEMA = pa.schema(map(SCHEMA.field, ["key", "finish_reason", "engine", "revision"]))
_SEAL = b"xxh3seal"
_DIGEST_BYTES = 8
_BUFFER_BYTES = 1_000_000


class CorruptPartError(Exception):
    """A part cannot be read, or its checksum does not match."""


@dataclass(frozen=True)
class Origin:
    """The worker, engine and device that gave some answers."""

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
    return b"".join(encode_pieces([table], table.schema))


def encode_pieces(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[bytes]:
    """Yields the bytes of a part with a seal: a digest before the footer, where no reader looks.

    Parquet's own checksums leave out page headers and the footer, where one wrong bit can give rows
    each other's answers.
    """
    sink, digest = io.BytesIO(), xxhash.xxh3_64()

    def written() -> bytes:
        digest.update(content := sink.getvalue())
        sink.truncate(sink.seek(0))
        return content

    # Or Arrow would wait for Python's lock at each of its many small writes.
    with pa.output_stream(sink, None, _BUFFER_BYTES) as buffered:
        with parquet_writer(buffered, schema) as writer:
            for table in tables:
                writer.write_table(table)
                yield written()
        buffered.flush()
        rest = written()
    footer_at = -_footer_length(rest)
    yield rest[:footer_at] + _SEAL + digest.digest() + rest[footer_at:]


def _footer_length(end: bytes) -> int:
    return 8 + int.from_bytes(end[-8:-4], "little")


def _check_seal(file: IO[bytes]) -> bool:
    """Checks a part's seal, and returns False if it has none, as an earlier release's has not."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 8, 0))
    seal_at = size - _footer_length(file.read()) - _DIGEST_BYTES - len(_SEAL)
    file.seek(max(seal_at, 0))
    if seal_at < 0 or file.read(len(_SEAL)) != _SEAL:
        return False
    expected, footer, digest = file.read(_DIGEST_BYTES), file.read(), xxhash.xxh3_64()
    file.seek(0)
    for start in range(0, seal_at, _BUFFER_BYTES):
        digest.update(file.read(min(_BUFFER_BYTES, seal_at - start)))
    digest.update(footer)
    if digest.digest() != expected:
        raise CorruptPartError("its checksum does not match")
    return True


def decode(content: bytes, url: str, *, only_keys: bool = False) -> pa.Table:
    pieces = decode_pieces(pa.BufferReader(content), url, only_keys=only_keys)
    return pa.Table.from_batches(pieces, KEY_SCHEMA if only_keys else SCHEMA)


def decode_pieces(
    source: IO[bytes], url: str, *, only_keys: bool = False
) -> Iterator[pa.RecordBatch]:
    is_sealed = _check_seal(source)
    try:
        file = pq.ParquetFile(
            source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        check_format(int(file.schema_arrow.metadata[b"format_version"]), url)
        # Without a seal, only reading every column shows that a key has its answer.
        schema = KEY_SCHEMA if only_keys and is_sealed and not _may_have_expired(file) else SCHEMA
        for batch in read_pieces(file, schema.names):
            if "revision" not in batch.column_names:  # it was written before the first fix
                batch = batch.append_column("revision", pa.repeat(0, len(batch)))
            for name in {*_COUNTS} & {*schema.names} - {*batch.column_names}:
                # An earlier release did not keep it.
                batch = batch.append_column(name, pa.nulls(len(batch), pa.int32()))
            batch = batch.select(schema.names)
            whole = batch if batch.schema.equals(schema) else batch.cast(schema)
            whole = reviewed(whole) if has_expired(whole) else whole
            yield whole.select(KEY_SCHEMA.names) if only_keys else whole
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise CorruptPartError(str(error)) from error


def _may_have_expired(file: pq.ParquetFile) -> bool:
    if "revision" not in file.schema_arrow.names:
        return True
    return has_expired(file.read(["revision"], use_threads=False))


def earliest(tables: Iterable[pa.Table]) -> pa.Table:
    """Keeps one row for each key. Duplicates can differ, so every reader must keep the same one.

    That is the earliest, but a row with a flaw, such as a refusal, gives way to one without.
    """
    tables = list(tables)
    if len(tables) == 1:
        return tables[0]
    table = pa.concat_tables(tables or [SCHEMA.empty_table()], promote_options="default")
    ranks = pa.table(flaws(table) | {name: table[name] for name in ("stored_at_ns", "writer")})
    order = pc.sort_indices(ranks, [(name, "ascending") for name in ranks.column_names])
    keys = table["key"].take(order)
    return table.take(order.take(pc.index_in(keys.unique(), keys)))
