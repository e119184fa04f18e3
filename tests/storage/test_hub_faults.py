"""A Hub that fails for a while is tried again, and is never taken for a mistake in the input."""

import json
import zipfile

import pytest
from huggingface_hub import constants

from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.storage.hub import Snapshot
from lighteval_batch.tasks.data.sources import Sources
from tests.support.mock_hub import MockModelHub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / "hub/main").mkdir(parents=True)
    for name in "config.json", "weights":
        (tmp_path / "hub/main" / name).write_text(name)
    with MockModelHub(tmp_path / "hub") as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda _: None)
        yield hub
        hub.shutdown()


def open_model(revision=None):
    return Snapshot.open("org/model", "model", revision, ["config.json"])


@pytest.mark.parametrize("fault", ["drop", (503, {}), (429, {})])
def test_a_passing_fault_is_tried_again(hub, fault):
    faults = iter([fault] * 2)
    hub.fault = lambda _: next(faults, None)
    assert (open_model().folder / "config.json").read_text() == "config.json"


@pytest.mark.parametrize("step", ["/org/model", "/tree/", "/resolve/"])
def test_a_connection_that_keeps_dropping_is_no_bad_input(hub, step):
    hub.fault = lambda path: "drop" if step in path else None
    with pytest.raises(EvaluationError, match="connection to the Hub failed") as raised:
        open_model()
    assert raised.value.exit_code == 1 and "spelling" not in str(raised.value)


def test_cached_files_outlast_an_outage_and_the_others_wait_for_its_end(hub):
    snapshot = open_model()
    hub.fault = lambda _: "drop"
    assert open_model() == snapshot
    with pytest.raises(EvaluationError) as raised:
        snapshot.fetch(["weights"])
    assert raised.value.exit_code == 1


def test_a_wrong_revision_is_not_tried_again(hub):
    paths = []
    hub.fault = paths.append
    with pytest.raises(InputError, match="no revision"):
        open_model("absent")
    assert len(paths) == 1


def test_a_gated_repository_is_called_that(hub):
    hub.fault = lambda path: (401, {"X-Error-Code": "GatedRepo"}) if "/resolve/" in path else None
    with pytest.raises(InputError, match=r"is gated.*HF_TOKEN"):
        open_model()


def test_a_repository_of_a_script_and_a_zip_loads_without_the_script(hub, project, monkeypatch):
    (hub.folder / "main/README.md").write_text("---\nconfigs:\n- anatomy\n---\n")
    (hub.folder / "main/cmmlu.py").write_text("raise SystemExit")
    with zipfile.ZipFile(hub.folder / "main/cmmlu_v1_0_1.zip", "w") as archive:
        for split in "dev", "test":
            table = f",Question,A,B,C,D,Answer\n0,{split}?,NA,007,1.0,None,B\n"
            archive.writestr(f"{split}/anatomy.csv", table)
    for is_offline in False, True:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        shown = project.cli("tasks", "show", "cmmlu_zho_cf:anatomy|1", "--json")
        sample = json.loads(shown.stdout)[0]
        assert "Dev" in sample["prompt"] and "Test" in sample["prompt"]
        assert [choice.strip() for choice in sample["choices"]] == ["NA", "007", "1.0", "None"]
    missing = project.cli("tasks", "show", "cmmlu_zho_cf:astronomy")
    assert missing.code == 2 and "no subset 'astronomy'" in missing.stderr


CELLS = "question,answer,count,price\nNA,007,1,1.50\nNone,010,2,\n"
CARDS = {
    "none": "",
    "listed": "configs:\n- config_name: default\n  data_files: [{split: test, path: test.csv}]\n",
    "options": "configs:\n- config_name: default\n  data_files: [{split: test, path: test.csv}]\n"
    "  sep: ','\n",
}


@pytest.mark.parametrize("card", CARDS)
def test_a_hub_datasets_csv_keeps_its_cells(project, monkeypatch, card):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", project.folder / "datasets")
    project.write("mirror/org/quiz/test.csv", CELLS)
    project.write("mirror/org/quiz/README.md", f"---\nlicense: mit\n{CARDS[card]}---\n")
    source = Sources(str(project.folder / "mirror")).open("org/quiz", None)
    as_typed, for_python = (
        [list(row.values()) for row in source.rows(None, "test", as_typed=as_typed)]
        for as_typed in (True, False)
    )
    assert as_typed == [["NA", "007", "1", "1.50"], ["None", "010", "2", ""]]
    assert for_python == [["NA", "007", 1, 1.5], ["None", "010", 2, None]]
    assert str(for_python[0][3]) == "1.50"
