"""Metrics of a user's own, a model as judge, time limits and few-shot seeds, through a run."""

import math
import statistics

import pytest

from lighteval_batch import Metrics
from lighteval_batch.merge import scoring
from tests.support.mock_server import MockServer, chat

TASK = """
import time
from lighteval_batch import *
def prompt(row, name):
    return Doc(row["question"], row["options"], 0, unconditioned_query="A:")
GENERATIVE = SamplingMethod.GENERATIVE
{}
TASKS_TABLE = [LightevalTaskConfig("own", prompt, "rows.jsonl", None, metrics, generation_size=3)]
"""


def run_own(project, metrics, *overrides):
    project.write("own.py", TASK.format(metrics))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    return project.run(*overrides)


def test_groupings_and_batched_metrics(project):
    metrics = """
metrics = [
    SampleLevelMetricGrouping(
        ["row", "one"], {"row": False, "one": True}, GENERATIVE,
        lambda doc, model_response: {"row": int(doc.id), "one": 1}, {"row": max, "one": sum},
    ),
    CorpusLevelMetric(
        "all", True, GENERATIVE, lambda responses, docs: [len(docs)] * len(docs), min, True
    ),
]"""
    finished = run_own(project, metrics)
    assert [finished.scores["own|0"][name] for name in ("row", "one", "all")] == [9, 10, 10]
    [grouping, _] = finished.file["config_tasks"]["own|0"]["metrics"]
    assert grouping["higher_is_better"] == {"row": False, "one": True}
    assert "Two of its metrics" in run_own(project, metrics + " * 2").stderr


def test_a_sample_past_its_time_limit_scores_zero_and_is_counted(project, monkeypatch):
    limit = scoring._time_limit

    def short_for_row_3(sample, metrics):
        """The others have all the time that a busy machine may need."""
        return limit(sample, metrics) + 600 * (sample.doc.id != "3")

    monkeypatch.setattr(scoring, "GRACE_SECONDS", 0)
    monkeypatch.setattr(scoring, "_time_limit", short_for_row_3)
    metrics = """
class Slow(SampleLevelComputation):
    time_limit = 1
    def compute(self, doc, model_response):
        time.sleep(600 * (doc.id == "3"))
        return 1 / (doc.id != "BAD")
metrics = [SampleLevelMetric("slow", True, GENERATIVE, Slow()), Metrics.exact_match]"""
    finished = run_own(project, metrics)
    assert finished.scores["own|0"]["slow"] == 0.9 and "row 3 scores 0" in finished.stderr
    assert finished.file["summary_general"]["timed_out"] == 1
    assert run_own(project, metrics.replace('"slow", True', '"slow", False')).code == 1
    raising = run_own(project, metrics.replace("BAD", "4").replace("600", "0"))
    assert raising.code == 1 and "row 4: The metric slow raised ZeroDivision" in raising.stderr


def test_pmi_scores_the_choices_once_more_without_their_question(project):
    metrics = """
class Pmi(SampleLevelComputation):
    needs_unconditioned = True
    def compute(self, doc, model_response):
        return model_response.unconditioned_logprobs[1]
metrics = [SampleLevelMetric("alone", True, SamplingMethod.LOGPROBS, Pmi())]"""
    project.pick["prompt"] = "A:"
    expected = [row[1] for row in project.run("tasks=pick").responses("pick|0", "logprobs")]
    actual = [row["metric"]["alone"] for row in run_own(project, metrics).details("own|0")]
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("selection", ["balanced", "sequential", "random", "random_sampling"])
def test_few_shot_seeds_are_averaged_with_the_row_as_the_unit(project, selection):
    project.manifest["tasks"] = [{"task": "pick|2", "few_shots_select": selection}]
    one, three = project.run(), project.run("num_fewshot_seeds=3")
    prompts = three.responses("pick|2", "input")
    assert prompts[:10] == one.responses("pick|2", "input") != prompts[10:20] != prompts[20:]
    values = [row["metric"]["acc"] for row in three.details("pick|2")]
    rows = [statistics.fmean(values[row::10]) for row in range(10)]
    expected = {"acc": statistics.fmean(rows), "acc_stderr": statistics.stdev(rows) / 10**0.5}
    assert three.scores["pick|2"] == pytest.approx(expected)


def test_a_judge_is_asked_once_and_a_failure_of_its_is_never_a_score(project):
    project.say |= {"metrics": ["judge", "em"], "num_samples": 2, "temperature": 1}
    project.manifest["tasks"] = ["say"]
    assert "needs a model as judge" in project.run().stderr
    verdicts = {
        "0 and": "Correct.",
        "1 and": "<think>correct?</think>INCORRECT",
        "2 and": "CORRECT",
    }

    def grade(body):
        prompt = body["messages"][0]["content"]
        return chat(next((text for key, text in verdicts.items() if key in prompt), "Hm."))

    with MockServer() as server:
        model_args = {"model_name": "grader", "base_url": server.url, "max_retries": 0}
        project.manifest["judge"] = {"backend": "endpoint", "model_args": model_args}
        server.reply = lambda body: (500, {}, {}) if "2 and" in str(body) else grade(body)
        failed = project.run()
        assert failed.code == 3 and "The judge has not" in failed.stderr
        server.reply = grade
        results = project.run().file
        assert project.run().scores == results["results"] and len(server.requests) == 20 + 2
    assert results["results"]["say|0"]["judge"] == 0.2
    assert results["summary_general"]["no_verdict"] == 14
    assert results["config_general"]["judge"]["model_name"] == "grader"
    assert len(project.files("outputs/results/**/*.json")) == 2


def test_an_empty_answer_scores_zero_and_the_judge_is_not_asked(project):
    project.say |= {"metrics": ["judge"]}
    with MockServer() as model, MockServer() as judge:
        model.reply = lambda body: chat(" " if "3 and" in str(body) else "Some")
        judge.reply = lambda body: chat("CORRECT")
        entries = [
            {"backend": "endpoint", "model_args": {"model_name": name, "base_url": server.url}}
            for name, server in [("model", model), ("judge", judge)]
        ]
        project.manifest |= {"tasks": ["say"], "models": entries[:1], "judge": entries[1]}
        assert project.run().scores["say|0"]["judge"] == 0.9
        assert len(judge.requests) == 9


def test_bits_per_byte_of_a_question_is_refused_and_that_of_its_gold_is_given(project):
    project.manifest["tasks"] = [{"task": "pick|0", "metrics": ["bits_per_byte"]}]
    refused = project.run()
    assert refused.code == 2 and "gold_bits_per_byte" in refused.stderr
    project.manifest["tasks"] = [{"task": "pick|0", "metrics": ["gold_bits_per_byte"]}]
    finished = project.run()
    nats = -sum(logprobs[0] for logprobs in finished.responses("pick|0", "logprobs"))
    size = sum(len(f" {2 * n}") for n in range(10))
    bits = finished.scores["pick|0"]["gold_bits_per_byte"]
    assert bits == pytest.approx(nats / size / math.log(2))


def test_a_judge_runs_on_a_local_model_also_stage_by_stage(project, tiny_model):
    project.say["metrics"] = ["judge"]
    settings = {"generation_parameters": {"max_new_tokens": 2}}
    project.manifest["judge"] = {"name": "grader", "model_args": project.model_args | settings}
    assert project.run(command="plan").code == project.run(command="work").code == 0
    assert project.run(command="merge").file["summary_general"]["no_verdict"] == 10
    assert len(project.files("cache/grader/*/say:0:judge|0.parquet")) == 1


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("INCORRECT. The correct answer is 18.", 0),
        ("Incorrect, it should be 5 (the correct value)", 0),
        ("Not **correct**", 0),
        ("It is not CORRECT", 0),
        ("The first step is incorrect, but the result stands.\nVerdict: **Correct**", 1),
        ("Correct answer: 18", None),
        ("The answer isn't correct.", None),
        ("CORRECT or INCORRECT", None),
    ],
)
def test_a_verdict_is_not_read_from_its_explanation(reply, verdict):
    assert Metrics.judge.sample_level_fn.process_judge_response(reply) == verdict


def test_a_corpus_function_that_fails_on_a_draw_or_names_its_scores(project):
    metrics = """
is_first = lambda doc, model_response: int(doc.id == "0")
metrics = [
    CorpusLevelMetric("rare", True, GENERATIVE, is_first, lambda values: 1 / sum(values)),
    CorpusLevelMetric("most", True, GENERATIVE, is_first, max),
    CorpusLevelMetricGrouping(
        ["p"], True, GENERATIVE, lambda **_: {"p": 1}, lambda values: {"p": 2, "r": len(values)}
    ),
]"""
    expected = {"rare": 1, "most": 1, "p": 2, "r": 10}
    assert run_own(project, metrics).scores["own|0"].keys() - expected.keys() == {"most_stderr"}
    assert run_own(project, metrics, "bootstrap_iters=0").scores["own|0"] == expected
