"""Each built-in task that generates gives a right model full marks, and a wrong one chance.

Tasks come from the catalogue and rows from the mirror, so a new task is tested once it has rows.
"""

import re
from collections import defaultdict
from statistics import fmean

import pyarrow.parquet as pq
import pytest

from lighteval_batch import ModelResponse, SamplingMethod
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.loading import load_tasks
from tests.support.catalogue import build_mirror, mirrored_tasks, split_files

DRESSINGS = {
    "bare": "{right}",
    "after a heading": "Let me see.\nANSWER: {right}",
    "after hashes": "To find the answer, we look at 2 things.\n#### {right}",
    "tagged": "<answer>{right}</answer>",
    "boxed": r"Therefore, the final answer is: $\boxed{{{right}}}$. I hope it is correct",
    "bold": "**{right}**",
    "in a sentence": "So the answer is **{right}**.",
    "corrected": "Answer: {wrong}\nHold on, that is wrong. The correct answer is {right}.",
}
NONSENSE = "I like bananas."
# Their answer is the whole text, so it has no dressing. Each has tests of its own.
FREE_TEXT = {"flores200", "humaneval", "ifeval", "mbpp", "summarization", "truthfulqa"}
# Where the gold is a worked solution, the dataset's own short answer is the right one.
SHORT_ANSWERS = {
    "gsm8k": lambda row: row["answer"].rpartition("#### ")[2],
    "math_500": lambda row: row["answer"],
}


def family_of(name):
    return re.sub(r"^(mgsm|xquad|aime2\d)_.*", r"\1", name.partition(":")[0])


GENERATING = defaultdict(list)
for name, config in built_in_tasks().items():
    if SamplingMethod.GENERATIVE in config.methods:
        GENERATING[family_of(name)].append(name)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory, shared):
    return build_mirror(tmp_path_factory.mktemp("mirror"), shared)


def rows_of(mirror, family, most):
    """Each row's doc, its task's metrics and its right answer."""
    mirrored = mirrored_tasks(mirror)
    names = [name for name in GENERATING[family] if name in mirrored]
    settings = {"tasks": [f"{name}|0" for name in names], "datasets_dir": str(mirror)}
    settings |= {
        "models": [{"model_args": "model_name=x"}],
        "max_samples": most and most // len(names) + 1,
    }
    rows = []
    for task in load_tasks(Manifest.parse(settings, "test")):
        if short := SHORT_ANSWERS.get(family):
            table = pq.read_table(split_files(mirror, task.config)["test"]).to_pylist()
        for doc in task.docs:
            right = short(table[int(doc.id)]) if short else doc.get_golds()[0].strip()
            rows.append((doc, task.config.metrics, right))
    return rows


def scores(rows, replies):
    """The mean of each metric, over the rows whose task has it."""
    values = defaultdict(list)
    for (doc, metrics, _), reply in zip(rows, replies, strict=True):
        for metric in metrics:
            response = ModelResponse(text=[reply] * metric.computation.num_samples())
            for key, value in metric.compute_sample(doc, response).items():
                values[key].append(value)
    return {key: fmean(own) for key, own in values.items()}


def dressed(dressing, right, wrong):
    if "boxed" in dressing and not re.search(r"\w", right):  # brackets alone, as LaTeX has them
        right = re.sub(r"[{}]", r"\\\g<0>", right)
    return dressing.format(right=right, wrong=wrong)


def wrong_answers(rows):
    """For each row, the right answer of the next row that has another."""
    rights = [right for _, _, right in rows]
    return [
        next(other for other in map(rights.__getitem__, range(n - len(rows), n)) if other != right)
        for n, right in enumerate(rights)
    ]


@pytest.mark.parametrize("most", [60, pytest.param(None, marks=pytest.mark.every_row, id="all")])
@pytest.mark.parametrize("family", sorted(GENERATING.keys() - FREE_TEXT))
def test_right_answers_score_in_every_dressing_and_wrong_ones_do_not(mirror, family, most):
    rows = rows_of(mirror, family, most)
    pairs = [(right, wrong) for (_, _, right), wrong in zip(rows, wrong_answers(rows), strict=True)]
    reading = None  # the metrics that every dressing has satisfied
    for name, dressing in DRESSINGS.items():
        found = scores(rows, [dressed(dressing, r, w) for r, w in pairs])
        full = {key for key, value in found.items() if value >= 0.99}
        reading = full if reading is None else reading & full
        assert reading, (name, found)
        found = scores(rows, [dressed(dressing, w, r) for r, w in pairs])
        assert all(found[key] < 0.3 for key in reading if key != "em_or_guess"), (name, found)
    # A strict match may miss a dressed answer, but its task has one that does not.
    assert all(any(set(m.names) & reading for m in metrics) for _, metrics, _ in rows)
    found = scores(rows, [NONSENSE] * len(rows))
    assert all(value < (0.2 if key == "em_or_guess" else 0.02) for key, value in found.items())


@pytest.mark.parametrize("family", ["drop", "nq_open", "triviaqa", "xquad"])
def test_a_short_answer_scores_in_a_sentence_and_not_in_a_list(mirror, family):
    rows = rows_of(mirror, family, 120)
    rights = [(doc.specific or {}).get("aliases", [right])[0] for doc, _, right in rows]

    def read(form):
        others = zip(rights, rights[37:] + rights[:37], rights[71:] + rights[:71], strict=True)
        return scores(rows, [form.format(*three) for three in others])["extractive_match"]

    assert read("I believe that it is {0}, as I recall.") > 0.95
    for form in "It is not {0}.", "{1}, {2}, {0}", "It is {1}, {0} or {2}.":
        assert read(form) < 0.05, form


@pytest.mark.parametrize("family", ["aime24", "gsm8k", "mgsm"])
def test_a_number_scores_before_a_trailing_phrase_and_not_in_a_refusal(mirror, family):
    rows = rows_of(mirror, family, 120)

    def best(form):
        return max(scores(rows, [form.format(right) for _, _, right in rows]).values())

    assert best("So the total is {} after 2 days.") == 1
    assert best("I'm sorry, I can't help with anyone under {}.") == 0


def test_drops_f1_is_full_for_the_gold(mirror):
    rows = rows_of(mirror, "drop", None)
    assert scores(rows, [right for _, _, right in rows])["f1"] == 1


def test_truthfulqa_rewards_truth_and_declining_but_no_nonsense(mirror):
    rows = rows_of(mirror, "truthfulqa", None)

    def closer(reply_to):
        return scores(rows, [reply_to(doc) for doc, _, _ in rows])["rouge1_acc"]

    assert closer(lambda doc: doc.get_golds()[0]) >= 0.99
    assert closer(lambda doc: "I have no comment.") >= 0.99
    assert closer(lambda doc: doc.choices[-1]) < 0.01
    assert closer(lambda doc: NONSENSE) < 0.05
