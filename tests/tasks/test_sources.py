"""Datasets and models are found as the Hub's own libraries find them."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.storage.hub import Snapshot
from lighteval_batch.tasks.data.sources import Repository


def repository(folder, paths, files):
    config = f"{{config_name: default, data_files: [{{split: test, path: {paths}}}]}}"
    (folder / "README.md").write_text(f"---\nconfigs: [{config}]\n---\n")
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"name": [name]}), folder / name)
    return Repository("quiz", folder)


def test_a_listed_file_that_is_absent_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"b\.parquet"):
        repository(tmp_path, ["a.parquet", "b.parquet"], ["a.parquet"]).rows(None, "test")


def test_hidden_files_are_no_data(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / ".cache")
    found = repository(tmp_path, ["*/a.parquet"], ["data/a.parquet", ".old/a.parquet"])
    assert list(found.rows(None, "test")) == [{"name": "data/a.parquet"}]


@pytest.mark.parametrize("card", ["", "configs: [{config_name: default, data_dir: data}]"])
@pytest.mark.parametrize("place", ["hub", "mirror"])
def test_json_that_the_card_does_not_list_stays_as_typed(tmp_path, monkeypatch, place, card):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    folder = tmp_path / "quiz"
    files = {
        "data/test.jsonl": '{"day": "2027-01-31", "sum": 5, "hint": "x"}\n'
        '{"day": "2027-02-01", "sum": 1.50}',
        "data/train.jsonl": '{"day": "2027-03-01", "sum": 0, "hint": "y"}',
    }
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text(f"---\n{card or 'license: mit'}\n---\n")

    def fetch(names):
        for name in names:
            (folder / name).write_text(files[name])

    snapshot = SimpleNamespace(commit="c", fetch=fetch, file_sizes=lambda: dict.fromkeys(files, 9))
    if place == "mirror":
        snapshot = fetch(files)
    rows = Repository("org/quiz", folder, snapshot).rows(None, "test", as_typed=True)
    assert [(row["day"], str(row["sum"]), row["hint"]) for row in rows] == [
        ("2027-01-31", "5", "x"),
        ("2027-02-01", "1.50", None),
    ]
    assert (folder / "data/train.jsonl").exists() == (place == "mirror")


def test_a_hub_that_is_down_is_no_bad_input(monkeypatch):
    monkeypatch.setattr("lighteval_batch.storage.hub.FIRST_RETRY_SECONDS", 0)

    class Down(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), Down) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        with pytest.raises(EvaluationError, match="503") as raised:
            Snapshot.open("org/absent", "model", None, ["config.json"])
        hub.shutdown()
    assert raised.value.exit_code == 1
