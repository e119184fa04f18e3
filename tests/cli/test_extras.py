"""The extras that a manifest needs, which `make eval` installs."""

import sys
import tomllib

import pytest

from lighteval_batch.cli.extras import needed_extras
from lighteval_batch.config.manifest import load_manifest
from tests.conftest import ROOT, Project

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
ENDPOINT = {"backend": "endpoint", "model_args": "model_name=m,base_url=http://127.0.0.1:9/v1"}


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    for package in "lighteval", "pythainlp", "rjieba":
        monkeypatch.setitem(sys.modules, package, None)
    return Project(tmp_path, "org/model", capsys)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "transformers"),
        ({"models": [ENDPOINT]}, "endpoint"),
        ({"models": [{"backend": "vllm", "model_args": "model_name=m"}]}, "vllm"),
        ({"judge": ENDPOINT}, "endpoint transformers"),
        ({"exports": ["all.csv", "wandb", "tensorboard:curves"]}, "tensorboard transformers wandb"),
        ({"exports": ["mlflow:nightly", "s3://bucket/all.csv"]}, "mlflow s3 transformers"),
        ({"cache_dir": "s3://bucket/cache"}, "s3 transformers"),
        ({"tasks": "lighteval/anli|5,lm_eval/mmlu"}, "lighteval lm-eval transformers"),
        ({"custom_tasks": "theirs.py"}, "lighteval transformers"),
        ({"tasks": "xquad_tha"}, "multilingual transformers"),
        ({"tasks": "lm_eval/mmlu,mgsm_zho"}, "lm-eval multilingual transformers"),
        ({"tasks": "xquad_deu,xcopa_zho_cf"}, "transformers"),
        ({"tasks": "no_such_task"}, "transformers"),
        ({"executor": {"kind": "slurm"}}, "transformers"),
        ({"executor": {"kind": "slurm", "python": "/elsewhere/python"}}, ""),
        ({"executor": {"kind": "kubernetes", "image": "shards"}, "output_dir": "s3://b/o"}, "s3"),
    ],
)
def test_a_manifest_needs_the_extras_of_what_it_names(project, keys, expected):
    project.write("theirs.py", "from lighteval import tasks")
    project.manifest |= keys
    needed = needed_extras(load_manifest(project.save()))
    assert needed == set(expected.split()) and needed <= EXTRAS.keys()


def test_a_tasks_rows_on_s3_need_its_extra(project):
    project.say["dataset"] = "s3://bucket/rows.jsonl"
    assert needed_extras(load_manifest(project.save())) == {"s3", "transformers"}
