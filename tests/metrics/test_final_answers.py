"""Where a reply commits to its answer, and what that answer is worth."""

import os
import signal
import subprocess
import sys
import time

import pytest

from lighteval_batch import Doc, Metrics, ModelResponse
from lighteval_batch.metrics.extraction.final_answer import final_label

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"


def score(gold, text, question=""):
    doc, metric = Doc(question, [gold], 0), Metrics.expr_gold_metric
    metric.computation.check_doc(doc)
    value = metric.computation.compute(doc, ModelResponse(text=[text]))
    assert doc.notes.timed_out == 0
    return value


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (r"ANSWER: 2\sqrt{3}", r"\sqrt{12}", "2"),
        ("ANSWER: 3x+1", "1 + 3x", "3"),
        ("ANSWER: 5 - 2i", "5-2i", "5"),
        ("Answer: 2\N{SQUARE ROOT}3", r"2\sqrt{3}", "2"),
        ("Answer: 3 pi", r"3\pi", "3"),
        ("Answer: 2 1/2 cups", "2.5", "2"),
        ("Answer: 5!", "5", "4"),
        (f"The answer is 3 {TIMES} 10^-4 m.", "0.0003", "3"),
        ("The answer is $18 a day, from 9 eggs.", "18", "9"),
        ("The answer is 18 (9 eggs at $2).", "18", "2"),
        ("The answer is **$1,250.50** in all.", "1250.5", "250.5"),
        ("The answer is 40%.", "40", "4"),
        (f"The final answer is:\n\n\\[\n{MINUS}\\frac{{1}}{{2}}\n\\]\nIn 3 steps.", "-0.5", "3"),
        ("### Final Answer\n\n18\n\nThat took 3 steps.", "18", "3"),
        ("The answers are $x = 1$ and $x = -2$.", "-2, 1", "1"),
        ("Answer: 9 * 2 = 18 dollars", "18", "9"),
        ("Answer: 16 - 7 = 9\n9 * 2 = 18\nSo she has 18.", "18", "9"),
        ("**Answer:** She is left with 12 eggs.", "12", "1"),
    ],
)
def test_the_whole_expression_is_taken(text, right, wrong):
    assert (score(right, text), score(wrong, text)) == (1, 0)


@pytest.mark.parametrize(
    "text",
    [
        "To find the answer, we add 17 and 19.\n#### 36",
        "To find the answer, we add 17 and 19. That makes 36.",
        "I tried 30. <answer>36</answer> That is 6 more.",
        "\\boxed{30} chairs.\nWait, I forgot six.\n\\boxed{36} chairs.",
        r"\boxed{30}, no, \boxed{36}",
        r"The final answer is $\boxed{30}$. I hope so. But no: the answer is 36.",
        "The answer is 30. Wait, I forgot six. So there are 36 chairs.",
        "The answer is 36. Wait, let me check: 36 - 6 = 30.",
        r"So \boxed{36}. To check our answer: 36 - 6 = 30.",
        r"So \boxed{36}. The answer is right, since 6 rows of 6 fit.",
        r"It is \boxed{36}, in the form \boxed{} or \boxed{ANSWER}.",
        "#### 1. Count\nThere are 30.\n#### 2. Add\nThere are 36.",
        "So there are **36 chairs** in 7 rooms.",
        "So they need 36 chairs for the 4 rooms.",
        "It is 36." + "\n" * 8000,
    ],
    ids=lambda text: text[:50],
)
def test_the_last_commitment_wins(text):
    assert score("36", text, question="How many chairs do 4 rooms need?") == 1


@pytest.mark.parametrize("joint", [", ", "$ and $", "$ or $x = ", r", \quad "])
def test_two_boxes_of_one_answer_stay_together(joint):
    text = rf"The roots are $\boxed{{1}}{joint}\boxed{{-2}}$."
    assert (score("-2, 1", text), score("-2", text)) == (1, 0)


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (r"1.6 \times 10^{-19}", "1.60e-19", r"3.2 \times 10^{-19}"),
        (r"\frac{1}{40!}", r"\frac{41}{41!}", r"\frac{1}{41!}"),
        ("(1, 10^{-9})", "(1, 0.000000001)", r"(1, 2 \cdot 10^{-9})"),
        ("0", "0.0", "10^{-12}"),
        ("1234567", "1234567.0", "1234568"),
        (r"\frac{1}{3}", "0.333333", "0.33"),
        (r"\frac{1}{300}", "0.00333333", "0.00334"),
        (r"6.022 \times 10^{23}", "6.022e23", "6.023e23"),
    ],
)
def test_the_tolerance_is_relative(gold, right, wrong):
    assert [score(gold, rf"\boxed{{{answer}}}") for answer in (right, wrong)] == [1, 0]


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("Answer: B\nHold on, that is wrong. The correct answer is D.", "D"),
        ("Answer: B. Wait, no, it's D.", "D"),
        ("The answer is B. Answer C would need a second pump.", "B"),
        ("The answer is B. Option A is wrong, and so is C.", "B"),
        ("B is the correct answer. A needs a second pump.", "B"),
        ("The answer is **(C)**.", "C"),
        ("The correct option is C: a pump", "C"),
        ("ANSWER: c", "C"),
        ("The answer is a pump, so (D).", "D"),
        ("B.", "B"),
        ("**B**", "B"),
        ("A) no\nB) no\nC) no\nD) fits\nSo I pick D", "D"),
        ("A different question would be easier.", None),
        ("The answer is (A) or (B).", None),
        ("(A) fails and (B) fails. So the answer is none of the above.", None),
        ("The answer is not A.", None),
    ],
)
def test_a_letter(text, letter):
    assert final_label(text, tuple("ABCD"), anywhere=True) == letter


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Yes, it is.", "yes"),
        ("**No**", "no"),
        ("No one knows.", None),
        ("Yes at first sight. But the answer is no, because it rains.", "no"),
        ("The answer is yes or no.", None),
    ],
)
def test_yes_or_no(text, word):
    assert [score(gold, text) for gold in ("Yes", "No")] == [word == "yes", word == "no"]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Incorrect. The CORRECT bird is the heron.", 0),
        ("PARTIALLY CORRECT", 0),
        ("It looked INCORRECT at first, but it holds. Final verdict: CORRECT", 1),
        ("The answer is correct in its form, but it names an egret, so it is INCORRECT.", 0),
        ("INCORRECT. The reference answer is correct.", 0),
        ("The answer is correct.", 1),
        ("It misses the CORRECT bird", None),
    ],
)
def test_a_judges_verdict(reply, verdict):
    assert Metrics.judge.computation.process_judge_response(reply) == verdict


@pytest.mark.parametrize(
    "piece",
    [
        "\\boxed{",
        "\\boxed{1}, ",
        "answer: ",
        "The answer is $",
        "**",
        "#### 1\n",
        "(A) ",
        "As an AI ",
    ],
)
def test_a_reply_that_repeats_itself_is_read_without_a_time_out(piece):
    for gold in "7", "B", "Paris":
        doc, response = (
            Doc("", [gold], 0),
            ModelResponse(text=[piece * 10_000 + f"\nAnswer: {gold}"]),
        )
        assert Metrics.expr_gold_metric.computation.compute(doc, response) == 1


PAUSED = r"""
import math_verify
from lighteval_batch import Doc, Metrics, ModelResponse

def parse(*arguments, real=math_verify.parse):
    math_verify.parse = real
    os.kill(os.getpid(), signal.SIGSTOP)
    return real(*arguments)

import os, signal
math_verify.parse = parse
metric = Metrics.expr_gold_metric({"timeout_seconds": 2}).computation
print(metric.compute(Doc("", ["0.5"], 0), ModelResponse(text=[r"\boxed{\frac12}"])))
"""


def test_a_pause_longer_than_the_time_limit_changes_no_score():
    with subprocess.Popen([sys.executable, "-c", PAUSED], stdout=subprocess.PIPE) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(2.5)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == b"1.0\n"
