"""What `prune` deletes, and what it leaves."""

import json
import os

from lighteval_batch.driver import pruning
from lighteval_batch.executors.cluster import JobState


def age(project):
    for file in project.files("outputs/runs/**/*"):
        os.utime(file, (1e9, 1e9))


def pruned(project, *arguments):
    finished = project.cli("prune", project.save(), "--json", *arguments)
    assert finished.code == 0, finished.stderr
    return json.loads(finished.stdout)


def test_only_what_nothing_uses_is_deleted(project, monkeypatch):
    for samples in (2, 3, 4):
        assert project.run(f"max_samples={samples}").code == 0
    records = project.files("outputs/runs/*/attempts/*/attempt.json")
    first, lead, latest = sorted((file.parent for file in records), key=lambda path: path.name)
    (latest / "lead").write_text(f"{lead.parents[1].name} {lead.name}")
    assert pruned(project) == []  # all are recent
    age(project)
    assert pruned(project, "--older-than=100000") == []
    with monkeypatch.context() as patched:
        cluster = type("Busy", (), {"states": lambda *_: [JobState(0, "queued")]})()
        patched.setattr(pruning, "cluster_of", lambda attempt: cluster)
        assert pruned(project) == []

    others = [file for file in project.files("**/*") if first.parents[1] not in file.parents]
    expected = [{"run": first.parents[1].name, "attempt": first.name}]
    assert pruned(project, "--dry-run") == expected and first.exists()
    assert pruned(project) == expected
    assert project.files("**/*") == others and not first.parents[1].exists()
    assert project.run("max_samples=4", command="merge").code == 0
    assert project.run("max_samples=2").file["config_general"]["workers"] == []
    assert project.cli("prune", project.save(), "--older-than=nan").code == 2


def test_a_dead_attempt_stays_until_its_cost_is_reported(project):
    project.run(command="plan")
    project.run(command="plan")
    age(project)
    assert pruned(project) == []
    project.run()
    age(project)
    assert len(pruned(project)) == 2
