"""huggingface_hub itself, against a local server: nothing can be uploaded from a test."""

import json

import datasets
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import validate_repo_id

from lighteval_batch.analysis.exports.hub_push import repository_of
from lighteval_batch.config.outputs import Outputs
from tests.support.mock_hub import MockHub

REPOSITORY = "lab/details_org__tiny_private"


@pytest.fixture
def hub(project, monkeypatch):
    project.manifest |= {"push_to_hub": True, "hub_results_org": "lab"}
    project.manifest["models"][0]["name"] = "org/tiny"
    with MockHub(project.folder / "hub") as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_one")
        yield hub
        hub.shutdown()


def load(hub, config):
    folder, cache = str(hub.folder / REPOSITORY), str(hub.folder / "loaded")
    return datasets.load_dataset(folder, config, split="latest", cache_dir=cache)


def test_every_config_of_the_card_loads_after_several_pushes(project, hub):
    first = project.run()
    second = project.run("tasks=[{task: pick|2, metrics: [acc_norm]}]", "max_samples=4")
    assert hub.private == {REPOSITORY: True}
    assert datasets.get_dataset_config_names(str(hub.folder / REPOSITORY)) == [
        "pick_2",
        "results",
        "say_0",
    ]
    assert len(load(hub, "say_0")) == 10 and first.code == 0
    assert [list(row) for row in load(hub, "pick_2")["__metric__"]] == [["acc_norm"]] * 4
    assert json.loads(load(hub, "results")[0]["results"]) == second.scores
    assert len(list((hub.folder / REPOSITORY).glob("results_*.json"))) == 2


def test_a_failed_push_loses_nothing_and_can_be_repeated(project, hub):
    hub.refuses_commits = True
    failed = project.run()
    assert failed.code == 1 and "lighteval-batch push" in failed.stderr
    assert json.loads(failed.stdout)["models"] and project.files("outputs/results/**/*.json")
    hub.refuses_commits = False
    assert json.loads(project.run(command="push").stdout) == [REPOSITORY]
    assert len(load(hub, "say_0")) == 10


def test_private_results_never_reach_a_public_repository(project, hub):
    hub.private[REPOSITORY] = False
    assert "is public" in project.run().stderr and not hub.folder.exists()
    assert project.run("public=true").code == 0
    assert hub.private["lab/details_org__tiny"] is False


def test_any_model_name_gives_a_repository_of_its_own():
    names = "a b", "a_b", "a..b--c.", "/m/é", "x" * 300 + "1", "x" * 300 + "2"
    repositories = {repository_of(Outputs(hub_results_org="o", public=True), n) for n in names}
    assert len(repositories) == len(names) and not any(map(validate_repo_id, repositories))
