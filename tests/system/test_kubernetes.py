"""On a real Kubernetes cluster, in a `restricted` namespace, with storage on a real S3."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import fsspec
import pytest
import yaml
from huggingface_hub import snapshot_download

from lighteval_batch import ParallelismManager
from lighteval_batch.plan import model_plan
from tests.conftest import ROOT
from tests.support.clusters import (
    REAL_MODEL,
    assert_same_results,
    judged_pipeline,
    local_results,
    make_awkward,
    make_slow,
    make_sweep,
    share_done,
    status,
    wait_until,
)
from tests.support.graded_server import ROWS, grading, make_race, stops_in

pytestmark = pytest.mark.kubernetes
DRIVER, SHARDS = (f"localhost/lighteval-batch-{name}:test" for name in ("driver", "transformers"))
CHART = ROOT / "charts/lighteval-batch"


def call(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


class Namespace:
    def __init__(self, project):
        self.name, self.project = f"test-{uuid.uuid4().hex[:8]}", project
        self.root = f"s3://{os.environ['S3_BUCKET']}/{self.name}"
        self.s3 = fsspec.filesystem("s3", use_listings_cache=False)

    def kubectl(self, *arguments):
        return call("kubectl", f"--namespace={self.name}", *arguments)

    def helm(self, verb, *arguments):
        project, files = self.project, ("tasks.yaml", "rows.jsonl")
        values = [
            f"--set-file=manifest={project.save()}",
            f"--set=driverImage={DRIVER},image={SHARDS}",
        ]
        values += [
            "--set-file=files." + name.replace(".", "\\.") + f"={project.folder / name}"
            for name in files
        ]
        return call("helm", verb, f"--namespace={self.name}", "nightly", CHART, *values, *arguments)

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def shards_jobs(self):
        return [job for job in self.get("jobs") if job["spec"]["completionMode"] == "Indexed"]

    def running_pod(self, command):
        pods = [pod for pod in self.get("pods") if pod["status"]["phase"] == "Running"]
        return next(
            p["metadata"]["name"] for p in pods if p["spec"]["containers"][0]["args"][0] == command
        )

    def upload(self, folder, name):
        for file in Path(folder).iterdir():
            self.s3.put_file(str(file), f"{self.root}/{name}/{file.name}")

    def upload_model(self, folder):
        self.upload(folder, "model")
        self.project.model_args["model_name"] = f"{self.root}/model"

    def driver_ending(self):
        def ending():
            drivers = [
                job for job in self.get("jobs") if job["spec"]["completionMode"] != "Indexed"
            ]
            kinds = {c["type"] for job in drivers for c in job["status"].get("conditions", [])}
            return len(drivers) == 1 and kinds & {"Complete", "Failed"}

        return wait_until(ending, pause=1).pop()

    def results(self):
        paths = sorted(self.s3.find(f"{self.root}/out/results"))
        return [json.loads(self.s3.cat_file(path)) for path in paths]


@pytest.fixture
def namespace(project, tiny_model, monkeypatch):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 20)
    namespace = Namespace(project)
    call("kubectl", "create", "namespace", namespace.name)
    call(
        "kubectl",
        "label",
        "namespace",
        namespace.name,
        "pod-security.kubernetes.io/enforce=restricted",
    )
    keys = [
        f"--from-literal={k}={os.environ[k]}"
        for k in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    ]
    namespace.kubectl("create", "secret", "generic", "s3", *keys)
    endpoint = os.environ["AWS_ENDPOINT_URL"].replace("127.0.0.1", os.environ["CLUSTER_LOOPBACK"])
    env = {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", "OMP_NUM_THREADS": 1}
    project.manifest |= {
        "name": "nightly",
        "output_dir": f"{namespace.root}/out",
        "cache_dir": f"{namespace.root}/cache",
        "executor": {
            "kind": "kubernetes",
            "namespace": namespace.name,
            "image": SHARDS,
            "driver_image": DRIVER,
            "secrets": ["s3"],
            "env": env,
        },
    }
    namespace.upload_model(tiny_model)
    yield namespace
    print(namespace.kubectl("get", "jobs,pods,events"))
    subprocess.run(
        ["kubectl", "logs", "-n", namespace.name, "-l", "app.kubernetes.io/name", "--tail=20"]
    )
    namespace.kubectl("delete", "cronjobs,jobs", "--all", "--wait=false")


def test_run_gives_the_local_scores_and_a_warm_cache_submits_nothing(project, namespace):
    namespace.upload_model(snapshot_download(REAL_MODEL))
    make_awkward(project)
    project.manifest |= {"shards": 2, "output_dir": f"{namespace.root}/out $(HOME) $$ 'a'"}
    project.manifest["executor"]["pod_spec"] = {"securityContext": {"runAsUser": 12345}}
    assert_same_results(project.run().models[0]["results"], local_results(project))
    assert status(project)["all"]["state"] == "done"
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert secret not in namespace.kubectl("get", "jobs,pods,configmaps", "--output=yaml")

    namespace.kubectl("delete", "jobs", "--all")
    assert (project.run().computed, namespace.get("jobs")) == (0, [])


def test_a_pipeline_and_its_judge_run_as_jobs(project, namespace):
    evaluated = judged_pipeline(project, ParallelismManager.KUBERNETES)
    evaluated.evaluate()
    assert evaluated.get_results()["summary_general"]["no_verdict"] == 10
    assert len(namespace.shards_jobs()) == 2


def test_helm_install_upgrade_and_uninstall(project, namespace):
    namespace.upload_model(snapshot_download(REAL_MODEL))
    del project.manifest["executor"]["image"]
    assert f"{namespace.root}/out/results/" in namespace.helm("install")
    assert namespace.driver_ending() == "Complete"
    [results] = namespace.results()
    assert_same_results(results, local_results(project))
    assert len(namespace.shards_jobs()) == 1

    project.manifest["max_samples"] = 5
    namespace.helm("upgrade")
    assert namespace.driver_ending() == "Complete"
    assert namespace.results()[1]["summary_general"]["cached_requests"] == 10

    project.manifest["baseline"] = f"{namespace.root}/out"  # the same model, which cannot pass
    namespace.helm("upgrade")
    assert namespace.driver_ending() == "Failed"
    [job] = namespace.get("jobs")
    assert job["status"]["failed"] == 1 and "exit code 4" in json.dumps(job["status"])

    namespace.helm("upgrade", "--set=schedule=0 3 1 1 *")
    assert len(namespace.get("cronjobs")) == 1
    call("helm", "uninstall", f"--namespace={namespace.name}", "nightly")
    wait_until(lambda: not namespace.get("jobs,cronjobs"))
    assert len(namespace.results()) == 3


def test_helm_watches_thirteen_checkpoints_with_two_pods(project, namespace):
    *folders, late = make_sweep(project, range(1, 14))
    for folder in folders:
        namespace.upload(folder, folder.name)
    project.model_args["model_name"] = f"{namespace.root}/step-*"
    namespace.helm("install", "--set=watch.enabled=true,watch.every=2,watch.untilIdle=1")
    wait_until(namespace.results)
    namespace.upload(late, late.name)
    assert namespace.driver_ending() == "Complete"
    results = {r["config_general"]["model_name"].rpartition("/")[2]: r for r in namespace.results()}
    assert len(results) == len(namespace.results()) == 13
    pods = [pod["spec"]["containers"][0]["args"][0] for pod in namespace.get("pods")]
    assert len(namespace.shards_jobs()) <= 1 and pods.count("work") <= 2
    reports = namespace.s3.cat(f"{namespace.root}/out/runs/*/attempts/*/workers/*").values()
    assert sum(bool(r["device"]) and not r["is_warm"] for r in map(json.loads, reports)) == 2
    alone = local_results(project, f"models.0.model_args.model_name={project.folder}/step-13")
    assert_same_results(results["step-13"], alone)


@pytest.fixture
def server(project):
    yield from grading(project)


def test_a_race_under_helm_stops_where_it_does_locally(project, namespace, server):
    expected = make_race(project, server)
    for model in project.manifest["models"]:
        model["model_args"]["base_url"] = server.url.replace(
            "127.0.0.1", os.environ["CLUSTER_LOOPBACK"]
        )
    namespace.helm("install")
    assert namespace.driver_ending() == "Complete"
    assert stops_in(namespace.results()) == expected and len(server.requests) < 1.5 * ROWS


def test_the_chart_renders_the_same_every_time_and_checks_its_values(project, namespace):
    rendered = namespace.helm("template")
    assert rendered == namespace.helm("template")
    [role] = [item for item in yaml.safe_load_all(rendered) if item and item["kind"] == "Role"]
    assert {r for rule in role["rules"] for r in rule["resources"]} == {"jobs", "pods", "events"}
    with pytest.raises(AssertionError, match="imagee"):
        namespace.helm("template", "--set=imagee=x")


def test_a_detached_run_survives_a_deleted_pod_and_a_restarted_driver(project, namespace):
    make_slow(project, 240)
    project.manifest["executor"]["service_account_annotations"] = {"example.com/role": "evals"}
    assert project.cli("run", project.save(), "--detach").code == 0
    assert "already running" in project.cli("run", project.save(), "--detach").stderr
    assert project.cli("run", project.save(), "--detach", "--set=max_samples=3").code == 2
    wait_until(lambda: 0 < share_done(project) < 1)
    account = namespace.shards_jobs()[0]["spec"]["template"]["spec"]["serviceAccountName"]
    assert "example.com/role" in namespace.kubectl("describe", "serviceaccount", account)
    namespace.kubectl("delete", "pod", namespace.running_pod("work"), namespace.running_pod("run"))
    assert namespace.driver_ending() == "Complete"
    [results] = namespace.results()
    assert_same_results(results, local_results(project))
    reports = namespace.s3.glob(f"{namespace.root}/out/runs/*/attempts/*/workers/*")
    assert len({report.rpartition("/workers/")[0] for report in reports}) == 1  # one attempt
    assert sum(json.loads(namespace.s3.cat_file(path))["answered"] for path in reports) == 240

    assert project.run(command="cancel").code == 0
    wait_until(lambda: not namespace.get("jobs,roles"))


def test_four_gpus_a_shard_and_one_that_is_never_scheduled(project, namespace):
    project.model_args.update(tp_size=2, dp_size=2)
    project.manifest["shards"] = 2
    namespace.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=4")
    # A sidecar keeps the first pod, and so its GPUs, for ever.
    sidecar = {
        "name": "keeper",
        "image": "localhost/busybox:1",
        "securityContext": {
            "runAsUser": 1,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    project.manifest["executor"]["pod_spec"] = {
        "containers": [sidecar],
        "terminationGracePeriodSeconds": 15,
    }
    finished = project.run()
    assert_same_results(
        finished.models[0]["results"], local_results(project, "models.0.model_args.dp_size=1")
    )
    assert "requested: requests.nvidia.com/gpu=4" in namespace.kubectl("get", "events")
    wait_until(lambda: not namespace.get("jobs"))


def test_a_shard_that_always_fails_shows_its_error(project, namespace):
    namespace.s3.pipe_file(f"{namespace.root}/model/model.safetensors", b"cut")
    finished = project.run("executor.retries=0")
    assert finished.code == 3 and "The scheduler on shard 0: Error" in finished.stderr
    assert "SafetensorError" in status(project)["shard 0"]["reason"]
    assert "SafetensorError" in project.run(command="logs").stdout


def test_a_shard_that_cannot_start_ends_the_run(project, namespace, monkeypatch):
    monkeypatch.setattr("lighteval_batch.executors.kubernetes.cluster.STUCK_SECONDS", 2)
    finished = project.run("executor.secrets=misspelt", "shards=3", "executor.max_running=1")
    assert finished.code == 3 and 'secret "misspelt" not found' in finished.stderr
    wait_until(lambda: not namespace.get("jobs"))


def test_a_refusal_or_no_cluster_gives_the_reason(project, namespace, monkeypatch):
    refused = project.run("executor.memory=much")
    assert refused.code == 1 and "quantities must match" in refused.stderr

    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    token = namespace.kubectl("create", "token", "default").strip()
    config["users"][0]["user"] = {"token": token}
    monkeypatch.setenv("KUBECONFIG", str(project.write("powerless", yaml.safe_dump(config))))
    assert "is forbidden" in project.run().stderr
    monkeypatch.setenv("KUBECONFIG", str(project.folder / "none"))
    assert "There is no Kubernetes cluster" in project.run().stderr
    monkeypatch.undo()  # the clean-up needs the cluster
