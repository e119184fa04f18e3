"""Suites: their score and standard error, and the mistakes that plan finds in them."""

import csv
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.metrics.corpus.gold_bits import gold_bits_per_byte
from lighteval_batch.results.loggers import MetricsLogger, TaskConfigLogger
from lighteval_batch.results.suites import suite_configs, suite_scores
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.suites import pin_suites, sharing_rows
from tests.support.mock_server import MockServer, chat

ROWS = 20


def serve(project, server, names=("wrong-4",)):
    """A model `wrong-N` gets the first N rows wrong, and `cut-N` runs out of tokens on them."""

    def reply(body):
        number = int(body["messages"][-1]["content"].split()[0])
        kind, count = body["model"].split("-")[:2]
        if number >= int(count):
            return chat(str(2 * number))
        return chat("", "length") if kind == "cut" else chat("unknown")

    server.reply = reply
    project.manifest["models"] = [
        {"backend": "endpoint", "model_args": {"model_name": name, "base_url": server.url}}
        for name in names
    ]


@pytest.fixture
def served(project):
    """`say` and `again` ask the same rows. `part:a` and `part:b` have files of their own."""
    project.write_rows(ROWS)
    rows = (project.folder / "rows.jsonl").read_text().splitlines(keepends=True)
    more = [project.say | {"name": "again", "prompt": "{{ question }} Again."}]
    for name, own in ("a", rows[:8]), ("b", rows[2:12]):
        project.write(f"{name}.jsonl", "".join(own))
        more.append(project.say | {"name": f"part:{name}", "dataset": f"{name}.jsonl"})
    project.write("more.yaml", yaml.safe_dump(more))
    project.manifest |= {"custom_tasks": ["tasks.yaml", "more.yaml"], "tasks": None}
    with MockServer() as server:
        serve(project, server)
        yield server


def test_a_suite_is_the_weighted_mean_of_its_members(project, served):
    project.manifest["suites"] = {
        "core": [{"task": "part", "weight": 2}, "say"],
        "overlap": ["part", "part:a"],
        "shared": ["say", "again"],
    }
    finished = project.run()
    scores = finished.scores
    (a, a_error), (b, b_error), (say, say_error) = (
        scores[f"{name}|0"].values() for name in ("part:a", "part:b", "say")
    )
    assert (a, b, say) == (0.5, 0.8, 0.8)
    assert scores["suite:core"] == pytest.approx(
        {"score": 0.7, "score_stderr": math.hypot(a_error, b_error, say_error) / 3}
    )
    assert scores["suite:overlap"] == pytest.approx(
        {"score": 0.575, "score_stderr": math.hypot(0.75 * a_error, 0.25 * b_error)}
    )
    assert scores["suite:shared"] == pytest.approx({"score": 0.8, "score_stderr": say_error})
    assert scores["all"]["em"] == pytest.approx(0.725)

    [stored] = project.files("outputs/runs/*/manifest.yaml")
    assert project.cli("merge", stored.parent, "--json").models == finished.models
    assert project.cli("run", stored, "--json").scores == scores
    reweighted = project.run("suites.core.0.weight=1")
    assert reweighted.computed == 0
    assert reweighted.scores["suite:core"]["score"] == pytest.approx(0.725)


def test_a_member_takes_its_entrys_settings_or_brings_its_own(project, served):
    project.manifest["tasks"] = [{"task": "part", "max_samples": 5}]
    project.manifest["suites"] = {
        "one": ["part:a", {"task": "say", "metrics": ["em", "f1"], "metric": "f1"}],
        "two": [{"task": "say", "metric": "em"}],
    }
    file = project.run().file
    sizes = {task: config["effective_num_docs"] for task, config in file["config_tasks"].items()}
    assert sizes == {"part:a|0": 5, "part:b|0": 5, "say|0": ROWS}
    assert [member["metric"] for member in file["config_suites"]["suite:one"]["members"]] == [
        "em",
        "f1",
    ]


def test_a_task_gets_the_metric_that_a_member_names(project, served):
    project.manifest["tasks"] = [{"task": "part", "max_samples": 5}]
    project.manifest["suites"] = {
        "words": [{"task": "part:a", "metric": "f1"}, {"task": "say", "metric": "f1"}],
        "plain": ["say"],  # which still has one metric of its own
    }
    finished = project.run()
    scores = finished.scores
    assert ["f1" in scores[f"{name}|0"] for name in ("part:a", "part:b")] == [True, False]
    assert scores["suite:words"]["score"] == pytest.approx((scores["part:a|0"]["f1"] + 0.8) / 2)
    assert finished.file["config_suites"]["suite:plain"]["members"][0]["metric"] == "em"
    assert project.run(command="merge").models == finished.models


def test_a_member_is_a_derived_task_or_group(project, served):
    project.manifest["tasks"] = [{"task": "part", "as": "few", "max_samples": 2}]
    project.manifest["suites"] = {
        "own": ["say", {"task": "say", "as": "told", "system_prompt": "Hi.", "weight": 3}],
        "listed": [{"task": "few", "metric": "f1"}, {"task": "few:b", "metric": "em"}, "told"],
    }
    file = project.run().file
    assert list(file["config_tasks"]) == ["few:a|0", "few:b|0", "told|0", "say|0"]
    assert file["results"]["suite:own"] == pytest.approx(
        {"score": 0.8, "score_stderr": file["results"]["say|0"]["em_stderr"]}
    )
    members = file["config_suites"]["suite:listed"]["members"]
    assert [list(member["tasks"]) for member in members] == [
        ["few:a|0", "few:b|0"],
        ["few:b|0"],
        ["told|0"],
    ]


def test_tasks_that_are_named_alike_are_a_group_member(project, served):
    project.manifest["tasks"] = [{"task": "say", "as": "my:a"}, {"task": "part:a", "as": "my:b"}]
    scores = project.run("suites={core: [my]}").scores
    assert scores["suite:core"]["score"] == scores["my:_average|0"]["em"] == pytest.approx(0.65)


def test_a_saved_manifest_lists_no_member_twice():
    suites = {"core": ["a", {"task": "b", "max_samples": 2}], "other": ["a"]}
    manifest = Manifest.parse({"models": [{"model_args": "model_name=x"}], "suites": suites}, "t")
    assert [entry.key for entry in manifest.tasks] == ["b|0", "a|0"]
    assert Manifest.parse(yaml.safe_load(manifest.to_yaml()), "t").to_yaml() == manifest.to_yaml()


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ([], "suites.core: List should have at least 1 item"),
        (["sya"], "Did you mean 'say'"),
        ([{"task": "say", "metric": "me"}], "suites.core: say|0 has no score 'me'"),
        ([{"task": "say", "metrics": ["em", "f1"]}], "needs a metric. Choose from: em, f1"),
        ([{"task": "say", "weight": 0}], "weight: Input should be greater than 0"),
        ([{"task": "say", "wieght": 2}], "Did you mean 'weight'"),
        ([{"task": "say", "metric": "acc"}], "acc needs wrong choices"),
        ([{"task": "say", "metric": "bits_per_byte"}], "Use gold_bits_per_byte"),
        (["say", "say|0"], "say|0 em is listed twice"),
        (["say", {"task": "again", "metrics": "ter"}], "and lower for again|0 ter"),
        (None, "Name at least one task"),
    ],
)
def test_plan_finds_mistakes(project, served, members, told):
    project.manifest["suites"] = None if members is None else {"core": members}
    refused = project.run(command="plan")
    assert refused.code == 2 and told in refused.stderr and not served.requests


def test_a_suite_carries_its_members_health_into_tables(project, served):
    serve(project, served, ["cut-3", "wrong-1"])
    both = [{"task": "say", "metrics": ["em", "f1"], "metric": name} for name in ("em", "f1")]
    project.manifest |= {"suites": {"core": [*both, "part:b"]}, "exports": ["scores.csv"]}
    printed = project.cli("run", project.save()).stdout
    assert printed.splitlines()[2].split()[:3] == ["suite:core", "score", "[0.8667]"]
    assert "suite:core: measures the token budget: 4 cut off, 4 with no answer" in printed
    rows = csv.DictReader((project.folder / "scores.csv").read_text().splitlines())
    found = [(r["model"], r["is_sound"], r["is_group"]) for r in rows if r["task"] == "suite:core"]
    assert found == [("cut-3", "false", "true"), ("wrong-1", "true", "true")]


def test_an_earlier_runs_suite_is_exported_until_a_member_changes(project, served):
    def exported():
        project.cli("export", project.folder / "outputs", "--to", file := project.folder / "a.csv")
        return {row["task"]: row for row in csv.DictReader(file.read_text().splitlines())}

    first = project.run("suites={core: [say]}").models[0]["results_url"]
    project.run("tasks=say,again")
    assert exported()["suite:core"]["results"] == first
    project.run("tasks=say", "max_samples=7")
    assert "suite:core" not in exported()


def test_the_gate_judges_a_suite_that_the_baseline_never_defined(project, served):
    baseline = project.run("tasks=say,again").models[0]["results_url"]
    project.manifest["suites"] = {"core": ["say", "again"]}
    project.manifest["baseline"] = {"results": baseline, "suites": "core"}
    serve(project, served, ["wrong-14"])
    failed = project.run()
    [change] = json.loads(failed.stdout)["comparisons"][0]["changes"]
    assert failed.code == 4 and "Significantly worse: suite:core score" in failed.stderr
    assert (change["baseline"], change["candidate"]) == pytest.approx((0.8, 0.3))
    # The members move together, so the interval is that of ten flips in 20 samples.
    assert (change["samples"], *change["interval"]) == pytest.approx(
        (ROWS, -0.74, -0.26), abs=0.001
    )
    assert project.run("baseline.tolerance=0.5").code == 0
    for overrides, told in [
        (["baseline.suites=cor"], "Did you mean 'core'"),
        (["suites.core=[{task: say, metrics: f1}, again]"], "lacks say|0 f1"),
    ]:
        refused = project.run(*overrides, command="plan")
        assert refused.code == 2 and told in refused.stderr


def test_translations_share_their_rows_and_subjects_do_not():
    def task(name, dataset, subset, golds):
        config = SimpleNamespace(hf_repo=dataset, hf_subset=subset, evaluation_splits=["test"])
        docs = [Doc("", [], gold, id=str(row)) for row, gold in enumerate(golds)]
        return SimpleNamespace(name=name, config=config, docs=docs, available_docs=len(golds))

    tasks = [
        task("english", "exam", "en", [0, 1, 2]),
        task("law", "exam", "law", [2, 2, 1]),
        task("other", "quiz", "en", [0, 1, 2]),
        task("french", "exam", "fr", [0, 1, 2]),
        task("filtered", "exam", "fr", [0]),
    ]
    assert sharing_rows(tasks) == [["english", "french", "filtered"]]


def simulated(project, members, draw, runs, draws=0):
    """Returns each run's score and error, and the error if its scores were independent."""
    path = project.save()
    keys = project.manifest | {"suites": {"core": members}}
    keys["custom_tasks"] = [str(path.with_name(name)) for name in keys["custom_tasks"]]
    manifest = Manifest.parse(keys, "simulation")
    scored, tasks = TaskConfigLogger(), load_tasks(manifest)
    for task in tasks:
        scored.log(task, None)
    pinned = pin_suites(manifest.suites, tasks)
    [suite] = suite_configs(pinned, scored.tasks, scored.tasks_configs).values()
    generator, found = np.random.default_rng(0), []
    for _ in range(runs):
        logger = MetricsLogger(draws)
        logger.metrics_values.update(draw(generator, scored.tasks))
        scores = logger.aggregate(scored)
        errors = [share * scores[t][f"{m}_stderr"] for (t, m), share in suite.shares.items()]
        whole = suite_scores(suite, scores, scored.tasks, logger.metrics_values)
        found.append([*whole.values(), math.hypot(*errors)])
    return np.transpose(found)


def coverage(scores, errors, truth):
    return float(np.mean(abs(scores - truth) <= 1.96 * errors))


def test_the_error_covers_the_truth_95_times_in_100(project, served):
    """With a group, one of its tasks again, and four entries on one file's rows, one with half."""
    project.write_rows(120)
    rows = (project.folder / "rows.jsonl").read_text()
    project.write("a.jsonl", rows), project.write("b.jsonl", rows)
    members = [
        {"task": "part", "weight": 2},
        "part:a",
        {"task": "say", "metrics": ["em", "f1"], "metric": "em", "weight": 2},
        {"task": "say", "metric": "f1"},
        {"task": "say|1", "num_fewshot_seeds": 2},
        {"task": "again", "max_samples": 60},
    ]
    skills = {"part:a|0": 0.3, "part:b|0": 0.7, "say|0": 0.5, "say|1": 0.6, "again|0": 0.4}

    def draw(generator, tasks):
        """A row's difficulty is the same for every task that asks it."""
        difficulty = {task.config.hf_repo: generator.random(120) for task in tasks.values()}
        values = {}
        for name, task in tasks.items():
            own = difficulty[task.config.hf_repo][[int(doc.id) for doc in task.docs]]
            own = np.where(generator.random(len(own)) < 0.2, generator.random(len(own)), own)
            values[name] = {"em": (own < skills[name]).tolist(), "f1": (1 - own).tolist()}
        return values

    scores, errors, naive = simulated(project, members, draw, runs=2000)
    truth = (2 * 0.5 + 0.3 + 2 * 0.5 + 0.5 + 0.6 + 0.4) / 8
    print("Coverage:", covered := coverage(scores, errors, truth), coverage(scores, naive, truth))
    assert covered == pytest.approx(0.95, abs=0.012)
    assert coverage(scores, naive, truth) < 0.9


@pytest.mark.slow
def test_corpus_scores_on_the_same_rows_cover_too(project, served):
    project.write_rows(60)
    members = [{"task": name, "metrics": "gold_bits_per_byte"} for name in ("pick", "pick|1")]
    metric = gold_bits_per_byte(of_choices=True)

    def draw(generator, tasks):
        lengths, bits = generator.integers(5, 15, 60), generator.normal(2, 0.3, 60)
        values = {}
        for name, task in tasks.items():
            nats = lengths * (bits + generator.normal(0, 0.1, 60)) * math.log(2)
            rows = [
                metric.compute_sample(
                    Doc("", ["x" * lengths[row]], 0), ModelResponse(logprobs=[-nats[row]])
                )
                for row in (int(doc.id) for doc in task.docs)
            ]
            values[name] = {metric.names[0]: [row[metric.names[0]] for row in rows]}
        return values

    scores, errors, naive = simulated(project, members, draw, runs=300, draws=100)
    print("Coverage:", covered := coverage(scores, errors, 2), coverage(scores, naive, 2))
    assert covered == pytest.approx(0.95, abs=0.03)
    assert coverage(scores, naive, 2) < 0.9
