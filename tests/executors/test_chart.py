"""The Helm chart, held to what the Python code does. It needs `helm`, and no cluster."""

import subprocess

import pytest
import yaml

from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.errors import InputError
from lighteval_batch.executors.kubernetes.detached import driver_objects
from tests.conftest import ROOT

pytestmark = pytest.mark.kubernetes  # that suite brings helm
EVERYTHING = {
    "secrets": ["s3", "hub"],
    "pull_secrets": "registry",
    "env": {"A": 1, "B": "$(HOME)", "HOME": "/data"},
    "volumes": [
        {"name": "scratch", "emptyDir": {}},
        {"name": "data", "secret": {"secretName": "a"}},
    ],
    "volume_mounts": [{"name": "data", "mountPath": "/data"}],
}


def helm_template(project, **executor):
    project.manifest["executor"] = {"kind": "kubernetes", "image": "own"} | executor
    values = f"--set-file=manifest={project.save()}", "--set=driverImage=own"
    command = ["helm", "template", "nightly", ROOT / "charts/lighteval-batch", *values]
    return subprocess.run(command, capture_output=True, text=True)


def comparable(value):
    """Without empty settings, and with no order among named items."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if item not in ({}, [])}
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return {item["name"]: comparable(item) for item in value}
    return value


def driver_of(objects):
    """All but the objects' names, how the manifest is handed over, and when the Job goes."""
    by_kind = {item["kind"]: item for item in objects if item}
    job = comparable(by_kind["Job"]["spec"])
    pod = job["template"]["spec"]
    del job["template"]["metadata"], pod["serviceAccountName"], pod["volumes"]["manifest"]
    del pod["containers"]["main"]["args"][2:]
    job.pop("ttlSecondsAfterFinished", None)
    return job, by_kind["Role"]["rules"]


@pytest.mark.parametrize("executor", [{}, EVERYTHING])
def test_the_charts_driver_is_that_of_a_detached_run(project, executor):
    rendered = helm_template(project, **executor)
    assert rendered.returncode == 0, rendered.stderr
    job, needs = driver_objects(load_manifest(project.save()))
    assert driver_of(yaml.safe_load_all(rendered.stdout)) == driver_of([job, *needs])


@pytest.mark.parametrize(
    "executor",
    [
        *(
            {"env": {name: "Hunter2"}}
            for name in (
                *("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "GITHUB_TOKEN", "hf_token"),
                *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_STORAGE_KEY"),
                *(
                    "OPENAI_API_KEY",
                    "MLFLOW_TRACKING_PASSWORD",
                    "APP_SECRET",
                    "JUDGE_KEY",
                    "DB_PASS",
                ),
            )
        ),
        {"pod_spec": {"containers": [{"env": [{"name": "HF_TOKEN", "value": "Hunter2"}]}]}},
    ],
    ids=str,
)
def test_the_chart_refuses_a_secret_before_it_is_stored(project, executor):
    refused = helm_template(project, **executor)
    assert refused.returncode and "holds a secret" in refused.stderr
    assert not refused.stdout and "Hunter2" not in refused.stderr
    with pytest.raises(InputError, match="holds a secret"):
        load_manifest(project.save())


def test_the_chart_takes_what_only_looks_like_a_secret(project):
    env = {
        "EOS_TOKEN": "</s>",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "GOOGLE_APPLICATION_CREDENTIALS": "/data/key1.json",
        "CACHE_KEY": "nightly1",
        "USE_AUTH": "true",
    }
    rendered = helm_template(project, env=env)
    assert rendered.returncode == 0, rendered.stderr
    assert load_manifest(project.save()).executor.env == env
