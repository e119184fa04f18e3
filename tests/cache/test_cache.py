import fsspec
import numpy as np
import pytest

from lighteval_batch.cache import parts
from lighteval_batch.cache.keys import request_key
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.cache.writer import ROLL_UP_PARTS, CacheWriter
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Answer, Decoding, Request
from lighteval_batch.storage.folder import Folder, safe_path

ORIGIN = parts.Origin("writer", "engine", "cpu")


@pytest.fixture(params=["file", "memory"])
def folder(request, tmp_path):
    return Folder(f"{request.param}://{tmp_path}/run[1]")


def store(folder, keys, text="x"):
    table = parts.to_table([(key, Answer([], text=text)) for key in keys], ORIGIN)
    return TaskCache(folder, "t|0").add(table)


def texts(folder):
    table = TaskCache(folder, "t|0").read().table
    return dict(zip(table["key"].to_pylist(), table["text"].to_pylist(), strict=True))


def test_each_difference_changes_the_key():
    def key(context, *continuations, **decoding):
        pieces = [np.array(piece, np.int32) for piece in (context, *continuations)]
        return request_key(
            Request(pieces[0], pieces[1:], Decoding(**decoding) if decoding else None)
        )

    changes = [{}, {"stop": ("a",)}, {"temperature": 1.0}, {"seed": 1}, {"top_p": 0.5}]
    keys = [key([1, 2], [3]), key([1], [2, 3]), key([1], [2], [3]), key([1], max_new_tokens=2)]
    keys += [key([1], max_new_tokens=1, **change) for change in changes]
    assert len(set(keys)) == len(keys)
    assert key([1, 2], [3]) == keys[0]


def test_the_earliest_duplicate_wins_before_and_after_compaction(folder):
    store(folder, "123", "first")
    store(folder, "345", "second")
    expected = {"1": "first", "2": "first", "3": "first", "4": "second", "5": "second"}
    assert texts(folder) == expected
    cache = TaskCache(folder, "t|0")
    cache.compact(cache.read())
    assert texts(folder) == expected
    assert len((folder / "parts/t|0").files()) == 1


def test_compaction_deletes_only_its_inputs(folder):
    store(folder, "1")
    store(folder, "2")
    cache = TaskCache(folder, "t|0")
    seen, stale = set(cache.keys()), cache.read()
    store(folder, "3")
    cache.compact(stale)
    assert (seen, cache.keys()) == ({"1", "2"}, {"1", "2", "3"})
    assert texts(folder).keys() == {"1", "2", "3"}


def test_a_reader_lists_again_when_parts_vanish(folder, monkeypatch):
    store(folder, "1")
    store(folder, "2")
    rival, read = TaskCache(folder, "t|0"), Folder.read

    def compact_then_read(self, name):
        monkeypatch.undo()
        rival.compact(rival.read())
        return read(self, name)

    monkeypatch.setattr(Folder, "read", compact_then_read)
    assert texts(folder).keys() == {"1", "2"}


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:30] + b"\xff" * 8 + b[38:]]
)
def test_a_damaged_part_loses_only_its_own_answers(folder, damage):
    store(folder, "1")
    name = f"parts/t|0/{store(folder, '2')}"
    folder.write(name, damage(folder.read(name)))
    assert texts(folder).keys() == {"1"}


def test_a_newer_format_is_refused(folder):
    table = parts.SCHEMA.empty_table().replace_schema_metadata({"format_version": "2"})
    TaskCache(folder, "t|0").add(table)
    with pytest.raises(InputError, match="format version 2"):
        texts(folder)


def test_a_worker_keeps_its_parts_few(folder):
    writer, count = CacheWriter(folder), 2 * ROLL_UP_PARTS + 1
    for key in range(count):
        writer.add("t|0", str(key), Answer([], text="\ud83d"))
        writer.flush(ORIGIN)
    assert texts(folder) == dict.fromkeys(map(str, range(count)), "\\ud83d")
    assert len((folder / "parts/t|0").files()) == 3


def test_a_worker_reads_its_attempts_parts_only_when_it_asks(folder):
    store(folder, ["earlier"])
    writer, cache = CacheWriter(folder, "abc" * 4), TaskCache(folder, "t|0", "abc" * 4)
    writer.add("t|0", "own", Answer([]))
    writer.flush(ORIGIN)
    assert cache.keys(with_tagged=False) == {"earlier"}
    assert cache.keys() == {"earlier", "own"}


def test_answers_outlive_a_failed_flush(folder, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    writer = CacheWriter(folder)
    writer.add("t|0", "1", Answer([]))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Folder, "write", full_disk)
        writer.flush(ORIGIN)
    writer.flush(ORIGIN)
    assert texts(folder).keys() == {"1"}


def test_an_interrupted_write_leaves_the_old_file(folder):
    folder.write("a", b"old")
    with pytest.raises(KeyboardInterrupt), folder.writing("a") as file:
        file.write(b"ne")
        raise KeyboardInterrupt
    assert folder.read("a") == b"old"
    assert len(fsspec.url_to_fs(folder.url)[0].ls(folder.path)) == 1


def test_names_stay_inside_their_folder_and_distinct():
    assert [safe_path(name) for name in ("org/model", "/m/x", "s3://b/m")] == [
        "org/model",
        "m/x",
        "s3/b/m",
    ]
    assert ".." not in safe_path("../../x").split("/")
    long_names = {safe_path("é" * 150 + end) for end in "ab"}
    assert len(long_names) == 2
    assert max(len(name.encode()) for name in long_names) < 200
