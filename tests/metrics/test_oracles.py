"""Published model outputs get their published scores from the built-in tasks."""

import json
import re
from collections import Counter, defaultdict

import pyarrow.parquet as pq
import pytest

from lighteval_batch import ModelResponse
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.tasks.loading import load_tasks
from tests.support.mock_server import MockServer, completion

BBH_GROUPS = {"direct": "bbh", "cot": "bbh_cot"}


def oracle(shared, name):
    folder = shared / "data/oracles" / name
    rows = pq.read_table(folder / "outputs.parquet").to_pylist()
    return rows, json.loads((folder / "expected.json").read_text())


def load(shared, *specs):
    settings = {"tasks": list(specs), "datasets_dir": str(shared / "data/hub")}
    manifest = Manifest.parse(settings | {"models": [{"model_args": "model_name=x"}]}, "test")
    return load_tasks(manifest)


def totals(task, texts):
    """The sum of each metric over a task's rows, given each row's generation."""
    sums = defaultdict(float)
    for doc in task.docs:
        response = ModelResponse(text=[texts[int(doc.id)]])
        for metric in task.config.metrics:
            for key, value in metric.compute_sample(doc, response).items():
                sums[key] += value
    return sums


@pytest.fixture(scope="module")
def bbh(shared):
    rows, expected = oracle(shared, "bbh_code_davinci_002")
    by_task = defaultdict(dict)
    for row in rows:
        by_task[f"{BBH_GROUPS[row['mode']]}:{row['task']}"][row["index"]] = row
    accuracies = {
        f"{group}:{subset}": figures["accuracy"] / 100
        for mode, group in BBH_GROUPS.items()
        for subset, figures in expected[mode].items()
    }
    return by_task, accuracies


@pytest.fixture(scope="module")
def mmlu_pro(shared):
    """GPT-4o's rows in the order of the test split, and the published figures."""
    rows, expected = oracle(shared, "mmlu_pro_gpt4o")
    responses = {row["question_id"]: row for row in rows}
    [file] = (shared / "data/hub/TIGER-Lab/MMLU-Pro").glob("**/test*.parquet")
    return [responses[key] for key in pq.read_table(file)["question_id"].to_pylist()], expected


def test_bbh_gives_code_davinci_its_54_published_accuracies(shared, bbh):
    outputs, published = bbh
    found = {}
    for task in load(shared, "bbh|0", "bbh_cot|0"):
        rows = outputs[task.config.name]
        texts = {index: row["prediction"] for index, row in rows.items()}
        found[task.config.name] = totals(task, texts)["em"] / len(task.docs)
        for doc in task.docs:
            prompt = rows[int(doc.id)]["input"]
            is_cut = (task.config.hf_subset, doc.id) == ("snarks", "88")  # in the authors' data
            assert prompt.endswith(f"\n\n{doc.query}") != is_cut
            assert "cot" in task.name or prompt.startswith(doc.instruction)
    assert len(found) == 54
    assert found == pytest.approx(published, abs=1e-9)


def test_mmlu_pro_differs_from_gpt4os_published_verdicts_only_where_they_misread(shared, mmlu_pro):
    rows, expected = mmlu_pro
    verdicts = Counter()  # by the authors' and ours
    for task in load(shared, "mmlu_pro_cot|0"):
        [metric] = task.config.metrics
        for doc in task.docs:
            text = rows[int(doc.id)]["response"]
            stated = re.findall(r"answer is \(?([A-J])", text)  # the authors take the first
            ours = metric.compute_sample(doc, ModelResponse(text=[text]))["em"]
            verdicts[stated[:1] == doc.get_golds(), bool(ours)] += 1
    published = expected["counted_from_the_authors_pred_column"]["correct_without_fallback"]
    assert verdicts[True, True] + verdicts[True, False] == published
    # docs/catalogue.md explains both.
    assert (verdicts[False, True], verdicts[True, False]) == (241, 12)


def test_a_replaying_server_gets_the_published_scores_from_a_whole_run(
    project, shared, bbh, mmlu_pro
):
    (outputs, accuracies), (answers, _) = bbh, mmlu_pro
    specs = "bbh:snarks|3", "bbh_cot:snarks|3", "mmlu_pro_cot:history|5"
    *snarks, history = load(shared, *specs)
    replies = {doc.query: answers[int(doc.id)]["response"] for doc in history.docs}
    for task in snarks:
        rows = outputs[task.config.name]
        # A base model runs on into a question of its own.
        run_on = "\n\nQ: And then?\nA: So the answer is (C)."
        replies |= {doc.query: f" {rows[int(doc.id)]['prediction']}{run_on}" for doc in task.docs}
    server = MockServer()
    server.reply = lambda body: completion(
        next(text for query, text in replies.items() if body["prompt"].endswith(query))
    )
    model_args = {"base_url": server.url, "model_name": "replay", "api": "completions"}
    project.manifest |= {
        "models": [{"backend": "endpoint", "model_args": model_args}],
        "tasks": list(specs),
        "datasets_dir": str(shared / "data/hub"),
    }
    try:
        scores = project.run().scores
    finally:
        server.shutdown()
    for task in snarks:
        assert scores[task.name]["em"] == pytest.approx(accuracies[task.config.name])
    right = totals(history, [row["response"] for row in answers])["em_or_guess"]
    assert scores[history.name]["em_or_guess"] == pytest.approx(right / len(history.docs))
