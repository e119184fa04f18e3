"""How golds and answers are read."""

import pytest

from lighteval_batch import Doc, Metrics, ModelResponse
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.tasks.data.cells import cell_text

PASS_MATH = Metrics.pass_at_k_math({"k": 1})


def score(metric, doc, text):
    metric.computation.check_doc(doc)
    [value] = metric.compute_sample(doc, ModelResponse(text=[text])).values()
    return value


@pytest.mark.parametrize("metric", [Metrics.expr_gold_metric, PASS_MATH])
@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("2x+1", r"$\boxed{2x+1}$", "The answer is 2"),
        ("2x+1", "The answer is 1 + 2x.", "The answer is 2x+3"),
        ("5e-05", "The answer is 0.00005", "The answer is 5"),
        ("0.0000005", "The answer is 5e-7", "The answer is 0.0"),
        ("5", "5", "The answer is 5e-05"),
        ("1,2,3", "The answer is 1, 2, 3", "1,2,9"),
        ("Paris", "The answer is **Paris**.", "The answer is Pairs"),
        ("Paris", r"So $\boxed{\text{Paris}}$", "Not Paris"),
        ("Area 51", "Answer: area 51", "51"),
        ("(B)", "The answer is (B)", "The answer is (C)"),
        (r"\sqrt{2}", r"\sqrt{2}", "2"),
        (r"336^\circ", r"It is $\boxed{336}$", "33"),
        ("5", "#### 5\n\nQ: Find the sum of 4 and 5.\n#### 9", "#### 9\n\nQ: Add.\n#### 5"),
        ("5", "#### $5\nWhat?\n#### $9", "#### $9\nWhat?\n#### $5"),
    ],
)
def test_a_short_gold_is_read_whole(metric, gold, right, wrong):
    assert [score(metric, Doc("", [gold], 0), text) for text in (right, wrong)] == [1, 0]


@pytest.mark.parametrize("key", ["pass@1", "maj@1", "avg@1", "extractive_match"])
@pytest.mark.parametrize(
    ("gold", "wrong"),
    [("1,2,3", "1,2,9"), (r"\pi", "3"), (r"\sqrt{2}", r"\sqrt{3}"), (r"C:\users", r"C:\temp")],
)
def test_the_gold_itself_is_right(key, gold, wrong):
    assert [score(find_metric(key), Doc("", [gold], 0), t) for t in (gold, wrong)] == [1, 0]


@pytest.mark.parametrize(
    ("metric", "gold"),
    [
        (Metrics.expr_gold_metric, "Think.\nIt is Paris."),
        (PASS_MATH, "She has 5 of 8 left."),
        (PASS_MATH, "word " * 20),
        (Metrics.gpqa_instruct_metric, "Athens"),
    ],
)
def test_a_gold_without_an_answer_is_refused(metric, gold):
    with pytest.raises(InputError, match="finds no answer"):
        metric.computation.check_doc(Doc("", [gold], 0))


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("C) A dog", "C"),
        (r"A hard one: \boxed{\text{C}}", "C"),
        ("I think it is B", "B"),
        ("The answer I like is B", "B"),
        ("Answer: C; A fails", "C"),
        ("The answer is C! Done", "C"),
        ("Cannot tell", None),
    ],
)
def test_a_letter_is_read_alike_with_and_without_choices(text, letter):
    listed, unlisted = Doc("", list("ABCD"), 2), Doc("", ["C"], 0)
    for metric, doc in (Metrics.gpqa_instruct_metric, listed), (Metrics.expr_gold_metric, unlisted):
        assert score(metric, doc, text) == (letter == "C")
        assert doc.notes.extracted_predictions == [letter]


def test_a_small_cell_has_no_exponent():
    assert [cell_text(value) for value in (0.00005, 0.5, 1e-30)] == ["0.00005", "0.5", "1e-30"]


def test_a_sentence_with_one_number_stands_for_that_number():
    doc, metric = Doc("", ["She has 5 left."], 0), Metrics.expr_gold_metric
    metric.computation.check_doc(doc)
    scores = [metric.compute_sample(doc, ModelResponse(text=[text])) for text in ("So 5.", "6")]
    assert [score["extractive_match"] for score in scores] == [1, 0]


@pytest.mark.parametrize(
    ("gold", "text"),
    [
        ("B", 'The answer is B. This answer follows from "A Theory of Justice".'),
        ("C", r"Answer: Since \(A\) is singular, C"),
        ("B", "The correct answer is B. The answer [A] is wrong"),
        ("7", "#### 1. Problem: Tom has some.\nThe answer is 7."),
        ("7", "#### **1.**\nHow many? 3\n#### **2.**\nThe answer is 7"),
        ("7", "A first answer: 5\n\nProblem: that forgets the tax. The final answer is 7."),
    ],
)
def test_titles_variables_and_step_headings_are_no_answers(gold, text):
    scores = Metrics.expr_gold_metric.compute_sample(Doc("", [gold], 0), ModelResponse(text=[text]))
    assert scores == {"extractive_match": 1}
