"""Faults at one exact byte or moment, which the chaos schedules would hit only by luck."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.exceptions import EndpointConnectionError

from lighteval_batch.cache import parts
from lighteval_batch.errors import EvaluationError
from lighteval_batch.requests import Answer
from lighteval_batch.runs.units import REQUESTS_FILE, UnitReader
from lighteval_batch.storage.folder import Folder


def test_no_wrong_bit_in_a_part_changes_an_answer():
    answers = [(f"k{n}", Answer([[-1.5 * n, -2], [-n]], text=f"t{n % 3}")) for n in range(5)]
    table = parts.to_table(answers, parts.Origin("writer", "engine", "cpu"))
    content, unnoticed = parts.encode(table), 0
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert parts.decode(bytes(flipped), "part").equals(table)
        except parts.CorruptPartError:
            continue
        unnoticed += 1
    assert unnoticed <= 64  # those of the word that marks the checksum


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-20],
        lambda b: b[:4] + bytes(9) + b[13:],
        lambda b: b[:90] + bytes(4) + b[94:],
    ],
)
def test_a_damaged_plan_is_named(project, damage):
    model_args = {"model_name": "m", "base_url": "http://127.0.0.1:1/v1", "check_weights": False}
    project.manifest |= {"models": [{"backend": "endpoint", "model_args": model_args}]}
    assert project.run("tasks=[say]", command="plan").code == 0
    [file] = project.files(f"outputs/runs/*/{REQUESTS_FILE}")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(EvaluationError, match=f"{REQUESTS_FILE} is damaged"):
        UnitReader(Folder(str(file.parent))).requests([0])


def test_a_create_that_is_cut_short_leaves_the_name_free(tmp_path, monkeypatch):
    folder, real_open = Folder(str(tmp_path)), Path.open

    def full_disk(*arguments, **options):
        real_open(*arguments, **options).close()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "open", full_disk)
        folder.create("a", b"first")
    assert not list(tmp_path.iterdir())
    assert folder.create("a", b"second") and not folder.create("a", b"third")
    assert folder.read("a") == b"second"


def test_create_needs_no_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    folder = Folder(str(tmp_path))
    assert folder.create("a", b"first") and not folder.create("a", b"second")
    assert folder.read("a") == b"first"


def test_a_create_whose_reply_is_lost_has_still_won(tmp_path, monkeypatch):
    folder = Folder(f"memory://{tmp_path}")
    pipe = folder.fs.pipe_file

    def sent_twice(*arguments, **options):
        pipe(*arguments, **options)
        pipe(*arguments, **options)

    monkeypatch.setattr(folder.fs, "pipe_file", sent_twice)
    assert folder.create("a", b"first") and not folder.create("a", b"second")


@pytest.mark.parametrize(
    "call", ["files", "exists a", "read a", "open a", "delete a", "write a x", "create a x"]
)
def test_a_lost_connection_is_an_os_error_on_any_storage(tmp_path, monkeypatch, call):
    def unreachable(*_, **__):
        raise EndpointConnectionError(endpoint_url="s3")

    folder = Folder(f"memory://{tmp_path}")
    for name in "ls", "exists", "cat_file", "open", "rm_file", "put_file", "pipe_file":
        monkeypatch.setattr(folder.fs, name, unreachable)
    method, *arguments = call.split()
    with pytest.raises(OSError, match="Could not connect"):
        getattr(folder, method)(*arguments[:1], *map(str.encode, arguments[1:]))


def test_a_listing_has_linked_files_and_no_folder_marker(tmp_path, monkeypatch):
    (tmp_path / "real").write_text("x")
    (tmp_path / "link").symlink_to("real")
    folder = Folder(str(tmp_path))
    marker = {"name": f"{tmp_path}/", "type": "file", "size": 0}
    listing = [*folder.fs.ls(folder.path, detail=True), marker]
    monkeypatch.setattr(folder, "fs", SimpleNamespace(ls=lambda *_, **__: listing))
    assert sorted(folder.files()) == ["link", "real"]


def test_a_stale_network_disk_is_not_taken_for_an_absent_file(tmp_path, monkeypatch):
    def stale(path):
        raise OSError(errno.ESTALE, "Stale file handle")

    folder = Folder(str(tmp_path))
    with monkeypatch.context() as patched, pytest.raises(OSError, match="Stale"):
        patched.setattr("os.stat", stale)
        folder.exists("a")
