"""Waiting, cancelling and an array's tasks, with a scheduler that the test speaks for."""

import json
import os
import subprocess
from unittest.mock import Mock

import pytest

from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.driver import jobs, waiting
from lighteval_batch.executors.cluster import Cluster, JobState, SchedulerError
from lighteval_batch.executors.slurm.submissions import COMPLETE
from lighteval_batch.plan.planner import plan
from lighteval_batch.runs import outages
from tests.conftest import COMMAND
from tests.support.mock_server import serving


@pytest.fixture(autouse=True)
def server(project):
    yield from serving(project, max_retries=0)


@pytest.fixture
def cluster(monkeypatch):
    cluster = Mock(Cluster)
    cluster.submit.return_value = []
    monkeypatch.setattr(waiting, "MAX_POLL_SECONDS", 0)
    for name in "open_cluster", "cluster_of":
        monkeypatch.setattr(jobs, name, lambda _: cluster)
    return cluster


def test_waiting_bears_with_outages_and_nothing_else(project, cluster, monkeypatch):
    planned = plan(load_manifest(project.save()))

    def wait(*replies):
        cluster.states.side_effect = replies
        workers = waiting.ClusterWorkers(cluster)
        workers.submit(planned.attempts)
        return list(waiting.wait_for_each(planned, workers))

    assert wait(OSError(), SchedulerError(), [JobState(0, "done")]) == planned.attempts
    with pytest.raises(KeyError):
        wait(KeyError(), [])
    monkeypatch.setattr(outages, "MAX_OUTAGE_SECONDS", -1)
    with pytest.raises(SchedulerError):
        wait(SchedulerError(), [])


def test_cancel_ends_what_the_driver_planned_as_it_was_stopped(project, cluster):
    cluster.stop_driver.side_effect = lambda: plan(load_manifest(project.folder / "eval.yaml"))
    [run] = json.loads(project.run(command="cancel").stdout)
    assert cluster.cancel.call_args.args[0].run.url == run


def test_the_logs_of_one_shard(project, cluster):
    project.run(command="plan")
    cluster.states.return_value = [JobState(shard, "done") for shard in (0, 1, None)]
    cluster.logs.side_effect = lambda _, shard: f"of {shard}"
    assert len(json.loads(project.run(command="logs").stdout)) == 3
    assert project.cli("logs", project.save(), "--shard=1").stdout.endswith("shard 1 <==\nof 1\n")


def test_an_arrays_task_merges_only_without_a_launcher(project):
    [planned] = json.loads(project.run(command="plan").stdout)
    assert project.cli("slurm-task", planned["run"]).code == COMPLETE
    assert not project.files("outputs/results/**/*")
    alone = project.run(command="slurm-task")
    assert alone.code == COMPLETE and json.loads(alone.stdout)["models"]


def test_status_says_when_the_latest_run_had_other_settings(project):
    assert project.run(command="plan").code == 0
    assert "other settings" not in project.run(command="status").stderr
    assert "other settings" in project.run("max_samples=3", command="status").stderr


def test_a_reader_that_has_left_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    ran = subprocess.run([*COMMAND, "schema"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (141, b"")
