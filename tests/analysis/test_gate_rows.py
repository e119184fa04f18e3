"""The gate over a pooled baseline, and over scores by a column."""

import json

import pytest

from tests.results.test_suites import serve, served  # noqa: F401


def gated(finished):
    [comparison] = json.loads(finished.stdout)["comparisons"]
    return comparison, {(c["task"], c["metric"]): c for c in comparison["changes"]}


def train(project, server, wrong):
    """Runs the checkpoints `run@stepN`, given how many rows each gets wrong by its step."""
    serve(project, server, [f"wrong-{count}-{step}" for step, count in wrong.items()])
    for step, model in zip(wrong, project.manifest["models"], strict=True):
        model |= {"name": "run", "step": step}
    return project.run("tasks=say")


def test_a_manifests_baseline_is_a_pool_that_plan_fixes(project, served):  # noqa: F811
    assert train(project, served, {1: 20, 2: 2, 3: 4}).code == 0
    pool = {"results": "outputs/results/run@*", "last": 2}
    project.manifest["baseline"] = pool
    failed = train(project, served, {4: 16})
    comparison, changes = gated(failed)
    assert [run["model_name"] for run in comparison["baseline"]["pooled"]] == [
        "run@step2",
        "run@step3",
    ]
    assert changes["say|0", "em"]["baseline"] == pytest.approx(0.85) and failed.code == 4
    merged = project.run("tasks=say", command="merge")  # step 4 is among the last two by now
    assert gated(merged)[0] == comparison
    assert "the baseline itself" in train(project, served, {3: 4}).stderr
    pool["last"] = 9
    assert "has 4 of run@stepN" in train(project, served, {5: 0}).stderr


def test_a_pool_that_lacks_its_latest_checkpoint_is_stale(project, served):  # noqa: F811
    serve(project, served, ["wrong-9"])
    baseline = project.run("tasks=say").models[0]["results_url"]
    train(project, served, {1: 3, 2: 2})
    pool = project.folder / "outputs/results/run@*"
    command = "compare", baseline, pool, "--last=2", "--fail-on-regression"
    assert project.cli(*command).code == 0
    project.manifest["models"] = project.manifest["models"][:1]
    for step, code in (0, 0), (3, 4):
        project.manifest["models"][0]["step"] = step
        assert project.run("tasks=say", command="plan").code == 0
        assert (finished := project.cli(*command)).code == code
    assert "A later run of run@step3" in finished.stderr


def test_a_drop_in_one_value_of_a_column_fails_the_gate(project):
    """It hides in the task's score. A table's lists count, and a value with one row is let be."""
    topics = ["['law', 'old']"] * 12 + ["art"] * 12 + ["odd"]
    lines = [f'{n}?,yes,"{topic}"\n' for n, topic in enumerate(topics)]
    project.write("rows.csv", "question,answer,topic\n" + "".join(lines))
    project.say |= {"dataset": "rows.csv", "scores_by": "topic", "metrics": ["em", "chrf"]}
    project.manifest |= {"tasks": [{"task": "say|1", "num_fewshot_seeds": 2}]}

    def scored(name, right):
        rows = (
            {"row": n, "variant": seed, "text": "yes" if n in right else "no"}
            for n in range(25)
            for seed in range(2)
        )
        file = project.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
        return project.cli("score", project.save(), file, "--json").models[0]["results_url"]

    def compared(*arguments):
        finished = project.cli("compare", *arguments, "--fail-on-regression", "--json")
        return finished, {
            (c["task"], c["metric"]): c for c in json.loads(finished.stdout)["changes"]
        }

    old = scored("old", {*range(12), 24})
    failed, changes = compared(old, scored("new", range(12, 25)))
    assert failed.code == 4 and "say[topic=law]|1 em" in failed.stderr
    verdicts = {task: c["verdict"] for (task, metric), c in changes.items() if metric == "em"}
    assert verdicts == {
        "say|1": "unclear",
        "say[topic=art]|1": "better",
        "say[topic=law]|1": "worse",
        "say[topic=odd]|1": "not tested",
        "say[topic=old]|1": "worse",
    }
    law = changes["say[topic=law]|1", "chrf"]
    assert (law["samples"], law["baseline"], law["candidate"]) == (12, 100, 0)
    assert compared(old, scored("close", range(12)), "--metric=em")[0].code == 0
