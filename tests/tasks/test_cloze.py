"""The cloze tasks hide their options, and rank the text of each."""

from unittest import mock

import pytest

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.tasks.data import sources
from lighteval_batch.tasks.library import built_in_tasks, global_mmlu
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.registry import select_tasks
from tests.support.catalogue import (
    COMMONSENSEQA_ROWS,
    GLOBAL_MMLU_ROWS,
    SIQA_ROWS,
    build_mirror,
    write_dataset,
)

ASKED, PETS = "Question: What barks?\nAnswer:", ["a cat", "a dog"]
CHOICES = [" A cat", " A dog"]


def load(mirror, *specs):
    settings = {"tasks": list(specs), "datasets_dir": str(mirror)}
    return load_tasks(Manifest.parse(settings | {"models": [{"model_args": "model_name=x"}]}, "t"))


@pytest.mark.parametrize(
    ("name", "row", "query", "choices", "gold"),
    [
        (
            "mmlu_cf:anatomy",
            {"question": "what barks? ", "choices": PETS, "answer": 1},
            *(ASKED, CHOICES, " A dog"),
        ),
        (
            "mmlu_pro_cf",
            {"question": "What barks?", "options": [*PETS, "N/A"], "answer_index": 1},
            *(ASKED, CHOICES, " A dog"),
        ),
        (
            "piqa_cf",
            {"goal": "What barks?", "sol1": "a cat", "sol2": "a dog", "label": 1},
            *(ASKED, CHOICES, " A dog"),
        ),
        (
            "openbookqa_cf",
            {"question_stem": "What barks?", "choices": {"text": PETS}, "answerKey": "B"},
            *(ASKED, CHOICES, " A dog"),
        ),
        (
            "commonsenseqa_cf",
            COMMONSENSEQA_ROWS[3],
            "Question: What follows 3?\nAnswer:",
            [" Just 1", " Just 2", " Just 3", " Just 4", " Just 5"],
            " Just 4",
        ),
        (
            "siqa_cf",
            SIQA_ROWS[3],
            "Ash lost 3 keys.\nQuestion: How does Ash feel?\nAnswer:",
            [" Proud", " Upset", " Sleepy"],
            " Upset",
        ),
        (
            "global_mmlu_all_deu_cf:abstract_algebra",
            GLOBAL_MMLU_ROWS[3],
            "Frage: Was folgt in abstract_algebra auf 3?\nAntwort:",
            [" Genau 2", " Genau 3", " Genau 4", " Genau 5"],
            " Genau 4",
        ),
    ],
)
def test_a_row_becomes_a_question_without_its_options(name, row, query, choices, gold):
    doc = built_in_tasks([name])[name].prompt_function(row, name)
    assert (doc.query, doc.choices, doc.get_golds()) == (query, choices, [gold])


def test_every_language_of_global_mmlu_has_its_words():
    configs = [config for config in global_mmlu.TASKS_TABLE if config.name.endswith(":anatomy")]
    assert len({config.hf_subset for config in configs}) == 42
    for config in configs:
        doc = config.prompt_function(GLOBAL_MMLU_ROWS[0], config.name)
        assert doc.get_golds()[0].strip() == "Genau 1"


def test_global_mmlu_keeps_to_its_subject_and_skips_a_row_with_a_gap(tmp_path):
    rows = [dict(row) for row in GLOBAL_MMLU_ROWS[:8]]
    rows[4]["option_b"], rows[5]["option_d"] = None, " "
    write_dataset(tmp_path / "CohereLabs/Global-MMLU", ["de"], ["dev", "test"], rows)
    [task] = load(tmp_path, "global_mmlu_all_deu_cf:anatomy|1")
    shots = {doc.id: [shot.id for shot in doc.fewshot_samples] for doc in task.docs}
    assert shots == {"6": ["7"], "7": ["6"]} and task.skipped_rows == 2


def test_every_real_row_is_a_sample(tmp_path, shared):
    counts = {"mmlu_cf:anatomy|5": 135, "piqa_cf|0": 1838, "openbookqa_cf|0": 500}
    tasks = load(build_mirror(tmp_path, shared), *counts)
    assert {task.name: len(task.docs) for task in tasks} == counts


def test_a_task_written_for_lighteval_does_not_bring_the_built_in_group_of_its_name(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from lighteval_batch import LightevalTaskConfig, Metrics\n"
        "TASKS_TABLE = [LightevalTaskConfig('mmlu_cf', print, 'a/b', metrics=[Metrics.mrr],\n"
        "    packages={'lighteval': '0.13.0'})]\n"
    )
    selected = select_tasks([TaskEntry(task="mmlu_cf|0")], [str(tmp_path / "mine.py")])
    assert [config.hf_repo for _, config in selected] == ["a/b"]


def test_tasks_that_filter_one_split_read_it_once_and_share_no_cell(project, monkeypatch):
    project.write(
        "mine.py",
        "from lighteval_batch import Doc, LightevalTaskConfig, Metrics\n"
        "def ask(row, name): return Doc(row.pop('question'), [row['options'].pop()], 0)\n"
        "TASKS_TABLE = [LightevalTaskConfig(f'mine:{n}', ask, 'rows.jsonl', None,\n"
        "    [Metrics.exact_match], hf_filter=lambda row: True) for n in range(3)]\n",
    )
    monkeypatch.setattr(sources, "read_rows", read := mock.Mock(wraps=sources.read_rows))
    shown = project.cli("tasks", "show", "mine", "--custom-tasks", project.folder / "mine.py")
    assert shown.stdout.count('golds: [" 71"]') == 3 and read.call_count == 1


def test_a_long_list_has_one_row_for_each_large_group(project):
    names = [line.split()[0] for line in project.cli("tasks", "list", "global").stdout.splitlines()]
    folded = [name for name in names if name.startswith("global_mmlu")]
    assert len(folded) == 42 and "global_mmlu_all_deu_cf:*" in folded
    assert "global_mmlu_all_deu_cf:anatomy" in project.cli("tasks", "list", "all_deu").stdout
