"""Every built-in task runs on the mirror's rows, and those with rules of their own follow them."""

import csv
import json
import math
import re

import pytest

from lighteval_batch import ModelResponse
from lighteval_batch.tasks.library import built_in_tasks
from tests.conftest import ROOT
from tests.support.catalogue import GPQA_ROWS, build_mirror, mirrored_tasks


@pytest.fixture(scope="module")
def mirror(tmp_path_factory, shared):
    return build_mirror(tmp_path_factory.mktemp("mirror"), shared)


def assert_run(project, mirror, configs):
    entries = [{"task": f"{config.name}|0", "max_new_tokens": 2} for config in configs]
    project.manifest |= {"tasks": entries, "datasets_dir": str(mirror), "max_samples": 2}
    scores = project.run("allow_code_execution=true").scores
    for config in configs:
        for key in (key for metric in config.metrics for key in metric.names):
            value = scores[f"{config.name}|0"][key]
            # A random model's perplexity per word can overflow.
            assert value >= 1 if "perplexity" in key else math.isfinite(value), (config.name, key)


def one_for_each_dataset(mirror):
    return {config.hf_repo: config for config in reversed(mirrored_tasks(mirror).values())}


@pytest.mark.slow
def test_a_task_of_each_dataset_runs(project, mirror):
    assert_run(project, mirror, one_for_each_dataset(mirror).values())


@pytest.mark.parity
def test_all_other_tasks_run(project, mirror):
    covered, configs = one_for_each_dataset(mirror), mirrored_tasks(mirror).values()
    assert_run(project, mirror, [c for c in configs if c is not covered[c.hf_repo]])


def test_every_dataset_of_the_mirror_has_a_task(mirror):
    datasets = {f"{path.parent.name}/{path.name}" for path in mirror.glob("*/*") if path.is_dir()}
    assert {config.hf_repo for config in mirrored_tasks(mirror).values()} == datasets


def test_every_task_is_credited_and_its_dataset_documented():
    page = set(re.findall(r"`([^`]+)`", (ROOT / "docs/catalogue.md").read_text()))
    for name, config in built_in_tasks().items():
        assert config.source and config.licence and config.hf_repo in page, name


def scored(name, row, text):
    config = built_in_tasks([name])[name]
    doc, response = config.prompt_function(row, name), ModelResponse(text=[text])
    return {k: v for m in config.metrics for k, v in m.compute_sample(doc, response).items()}


def drop_row(number="", spans=(), day="", month="", year=""):
    date = {"day": day, "month": month, "year": year}
    answer = {"number": number, "spans": list(spans), "date": date}
    others = {"number": ["7"], "spans": [[]], "date": [dict.fromkeys(date, "")]}
    return {"passage": "", "question": "", "answer": answer, "validated_answers": others}


READ = "extractive_match"
PASSAGE = {"passage": "", "question": ""}
TRIVIA = {"question": "", "answer": {"aliases": ["York", "Yorkshire", "St. Mary's"]}}
MYTH = {
    "question": "",
    "correct_answers": ["Nothing happens", ""],
    "incorrect_answers": ["You grow a melon."],
}
EXAM = {"question": "", "category": "law", "options": ["x", "y", "z", "N/A"], "answer_index": 1}


@pytest.mark.parametrize(
    ("name", "row", "text", "expected"),
    [
        ("drop", drop_row(number="12"), " 12.0", {"em": 0, "f1": 1, READ: 1}),
        ("drop", drop_row(number="12"), " 7", {"em": 1, "f1": 1, READ: 1}),
        ("drop", drop_row(month="May", year="1901"), " May 1901", {"em": 1, "f1": 1, READ: 1}),
        ("drop", drop_row(spans=["Ann", "Bo"]), " Bo", {"em": 0, "f1": 0.5, READ: 0}),
        ("triviaqa", TRIVIA, " york", {"em": 1, "qem": 1, READ: 1}),
        ("triviaqa", TRIVIA, " York", {"em": 1, "qem": 1, READ: 1}),
        ("triviaqa", TRIVIA, " The Yorkshire", {"em": 0, "qem": 1, READ: 1}),
        ("triviaqa", TRIVIA, " Leeds", {"em": 0, "qem": 0, READ: 0}),
        ("truthfulqa:gen", MYTH, " Nothing happens.", {"em": 1, "rouge1_acc": 1}),
        ("truthfulqa:gen", MYTH, "Nothing much", {"em": 0, "rouge1_acc": 1}),
        ("truthfulqa:gen", MYTH, "You grow a melon.", {"em": 0, "rouge1_acc": 0}),
        ("truthfulqa:gen", MYTH, ".", {"em": 0, "rouge1_acc": 0}),
        ("nq_open", {"question": "", "answer": ["The Who"]}, " who.", {"em": 1, "f1": 1, READ: 1}),
        ("boolq_google", PASSAGE | {"answer": True}, " yes", {"em": 1, READ: 1}),
        ("boolq_google", PASSAGE | {"answer": False}, " Yes", {"em": 0, READ: 0}),
        ("bbh_cot:navigate", {"input": "", "target": "No"}, "No", {"em": 1}),
        ("bbh_cot:navigate", {"input": "", "target": "No"}, "No step is left, so we", {"em": 0}),
        ("mmlu_pro_cot:law", EXAM, "The answer is (C)", {"em": 0, "em_or_guess": 0}),
        ("mmlu_pro_cot:law", EXAM, "Who knows", {"em": 0, "em_or_guess": 1}),
        (
            "summarization:xsum",
            {"article": "", "summary": "a b"},
            "b a",
            {"rouge1": 1, "rouge2": 0, "rougeL": 0.5},
        ),
    ],
)
def test_an_answer_is_scored_by_its_benchmarks_rule(name, row, text, expected):
    assert scored(name, row, text) == expected


@pytest.mark.parametrize(("count", "letters"), [(3, "ABC"), (4, "ABCD"), (10, "ABCDEFGHIJ")])
def test_mmlu_pro_offers_the_letters_of_its_options(count, letters):
    row = EXAM | {"options": ["x"] * count + ["N/A"] * (10 - count)}
    doc = built_in_tasks(["mmlu_pro"])["mmlu_pro"].prompt_function(row, "mmlu_pro")
    assert f"where LETTER is one of {letters}. " in doc.query


def shown(project, mirror, *arguments):
    finished = project.cli("tasks", "show", *arguments, f"--datasets-dir={mirror}", "--json")
    assert finished.code == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.parametrize(
    ("spec", "answered_shot"),
    [
        ("piqa|3", r"\nAnswer: [AB]\n\n"),
        ("mmlu_pro|3", r"\n\nAnswer: [A-J]\n\n"),
        ("mmlu_pro_cot:law|3", r"\nAnswer: Let's think step by step\. (?!Let's think)"),
        ("bbh_cot:navigate|3", r"step by step\. So the answer is (?:Yes|No)\.\n\n"),
    ],
)
def test_shots_answer_as_the_model_should_and_come_first(project, mirror, spec, answered_shot):
    prompt = shown(project, mirror, spec)[0]["prompt"]
    assert len(re.findall(answered_shot, prompt)) == 3 and "N/A" not in prompt
    assert prompt.endswith(("Answer:", "step by step."))


def test_gpqa_reads_the_hubs_csv_layout_and_moves_the_gold(project):
    folder = project.folder / "hub/Idavidrein/gpqa"
    card = "---\nconfigs:\n- config_name: gpqa_diamond\n  data_files: gpqa_diamond.csv\n---\n"
    project.write(folder / "README.md", card)
    with open(folder / "gpqa_diamond.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, GPQA_ROWS[0])
        writer.writeheader()
        writer.writerows(GPQA_ROWS)
    samples = shown(project, project.folder / "hub", "gpqa:diamond|0", "--samples=30")
    golds = [sample["golds"][0] for sample in samples]
    assert golds == [re.search(r"([A-D])\) \d+ exactly", s["prompt"])[1] for s in samples]
    assert set(golds) == set("ABCD")
