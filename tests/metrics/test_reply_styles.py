"""Answers as chat models dress them: with units, symbols, notes, checks and corrections."""

import pytest

from lighteval_batch import Doc, Metrics, ModelResponse
from lighteval_batch.metrics.extraction.final_answer import final_label
from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.text.benchmark_rules import (
    BIG_BENCH_ANSWER,
    SQUAD_MATCH,
    on_final_words,
)
from lighteval_batch.results.loggers import DetailsLogger
from tests.metrics.test_final_answers import TIMES, score

TICK, DEGREES = "\N{WHITE HEAVY CHECK MARK}", "\N{DEGREE SIGN}"


@pytest.mark.parametrize(
    "text",
    [
        f"**Final Answer: 18** {TICK}",
        "Answer: ~18",
        "Answer: US$18",
        "Answer: eighteen",
        "Answer: 18, i.e. 9 eggs",
        "Answer: ~~9~~ 18",
        r"\boxed{18 dollars}",
        r"\boxed{\text{18 dollars}}",
        r"\boxed{\text{She makes \$18 a day}}",
        r"\boxed{\textbf{018}}",
        r"\boxed{18.}",
        r"\boxed{18~\text{m}}",
        f"Answer: 18{DEGREES}F",
        f"Answer: 18 {DEGREES}C",
        "Answer: 18 L",
        "Answer: 18 m/s\N{SUPERSCRIPT TWO}",
        "Answer: 18.0%",
        "### Final Answer:\n\n- **18 dollars**",
        "Answer:\n- $18",
        "**Final Answer:**\n\n> **18**",
        "**Answer:**\n1. Eggs left: 9\n2. Money: $18",
        f"**Answer:** 9 eggs {TIMES} $2 = $18",
        "**Answer:** 9 friends pay **$18** in total.",
        "**Step-by-step answer:**\n\n16 - 7 = 9 eggs\n\nShe makes $18.",
        '{"reasoning": "9 eggs at 2 each", "answer": 18}',
        '```json\n{"final_answer": "18", "confidence": 0.9}\n```',
        "<final_answer>18</final_answer>",
        "<|begin_of_box|>18<|end_of_box|>",
        "So she makes **$18** a day.\n\n*Note: this assumes that all 9 are sold.*",
        "She makes $18 a day.\n\n**Check:** 18 / 2 = 9",
        "18\n\nExplanation: she has 9 eggs left.",
        "She makes $18, not $9.",
        "The answer is 18.\n\nIf she ate more, the answer would be 9.",
        "Answer: $18.\n\nA common wrong answer is 9.",
        "**Answer: $18**\n\n#### 9 ways to check\nDivide.",
        "\\boxed{18}\n\nWait, let me make sure I haven't missed anything: 18 / 2 = 9. Good.",
        "\\boxed{18}\n\nWait, did I make a mistake? It fits the 9 eggs.",
        "The answer is 18. No, there is no mistake in step 9.",
        "Answer: 9\n\nWait \N{EM DASH} I forgot the price. It is 18 dollars.",
        "Answer: 9\n\n**Correction**: it is 18 dollars.",
        "Answer: 9\n\nActually, scratch that. She makes 18.",
        "**18 dollars**\n\nShe has 16 - 7 = 9 eggs.",
        "She makes **18** dollars.\n\nHere's the breakdown:\n- Eggs: 9",
        "She makes 18 dollars. To verify, 18 / 2 = 9.",
        "She has 9 eggs. Let's check what she earns: 9 * 2 = 18.",
        "16 - 7 = 9, and 9 * 2 = 18.",
        "\\boxed{18}\n\nNote: if she ate more, the answer is 9.",
        "She sold 18 of the 27 eggs.",
        "She earns $18 per day from 9 eggs.",
        "So Janet makes $18 a day by selling 9 eggs.",
        "So the total is 18 after the first 9 days.",
        r"So the total is \(18\) over 9 days and 1 night.",
        "She makes $18 (9 eggs at $2).",
        "After 9 days, she has worked for 18 hours.",
        "She sells 9 eggs in the morning and makes $18.",
        "It rose from 9 to 18.",
        "She makes $18 rather than $9.",
        "I can't give financial advice. She makes $18.",
        "I'm sorry, I can't help with 9 of them, but the total is 18.",
        "I cannot solve this in 9 steps.\nAnswer: 18",
        "So the final count is eighteen.",
        "{'answer': 18, 'eggs': 9}",
        '{"result": 18, "confidence": 0.9}',
        '{"answer": {"value": 18, "unit": "dollars"}, "confidence": 1}',
        "Die Antwort ist 18 (aus 9 Eiern).",
        "她每天赚18元。",
        r"\boxed{\color{red}{18}}",
        "The answer is 9.\n\nHmm, I made an error: at two each it is 18 dollars.",
    ],
)
def test_a_number(text):
    assert [score(gold, text) for gold in ("18", "9", "1", "-18")] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Answer: $2 million", "2000000", "2"),
        ("Answer: $70k", "70000", "70"),
        ("The answer is seventy-two.", "72", "70"),
        (r"\boxed{m + m}", "2m", "m"),
        ("ANSWER: 52_6", "52_6", "52_8"),
        ("ANSWER: 52", "52_6", "32"),
        ("ANSWER: 52 (base 6)", "52_{6}", "52_8"),
        (r"\boxed{(52)_{\text{six}}}", "52_6", "52_8"),
        ("ANSWER: 1A3", "1A3_{16}", "3A1_{16}"),
        ("ANSWER: 2A_1", "A_1 + A_1", "2A"),
        ("The answer is negative 10.", "-10", "10"),
        (r"\boxed{x = 1,200}", "1200", "200"),
        ("Answer: 1,000 + 200 = 1,200", "1200", "200"),
        (r"The profit is \$70{,}000.", "70000", "0"),
        (r"\boxed{70\,000 \text{ dollars}}", "70000", "70"),
        (f"ANSWER: 90{DEGREES}", r"90^\circ", "9"),
        ("ANSWER: \N{VULGAR FRACTION THREE QUARTERS}", r"\frac{3}{4}", "3"),
        ("ANSWER: x\N{SUPERSCRIPT TWO} + 1", "x^2+1", "x+1"),
        ("ANSWER: x**2 + 2*x", "x^2+2x", "x"),
        ("ANSWER: 3\N{MIDDLE DOT}\N{SQUARE ROOT}13", r"3\sqrt{13}", "3"),
        ("ANSWER: (2, \N{INFINITY})", r"(2,\infty)", "2"),
        ("ANSWER: (-inf, 2) U (3, infinity)", r"(-\infty,2)\cup(3,\infty)", r"(-\infty,2)"),
        (r"\boxed{-2 \le x \le 7}", "[-2,7]", "(-2,7)"),
        (r"\boxed{x > 0.000000002}", r"(0.000000002,\infty)", r"(0.000000001,\infty)"),
        (r"\boxed{x \neq 1}", r"(-\infty,1)\cup(1,\infty)", r"(-\infty,2)\cup(2,\infty)"),
        (r"\boxed{0.1\overline{6}}", r"\frac{1}{6}", "0.16"),
        (r"\boxed{6 - 5\mathrm{i}}", "6-5i", "6"),
        (r"\boxed{\bigl(3,\tfrac{\pi}{2}\bigr)}", r"(3, \frac{\pi}{2})", "3"),
        ("Answer: 1.6e-19 C", r"1.6 \times 10^{-19}", "1.6"),
        ("Answer: 1.6 x 10^-19 J", r"1.6 \times 10^{-19}", "1.6"),
        (r"\boxed{12.5\%}", "12.5", "12"),
        (r"ANSWER: \{\frac{1}{2}, 3\}", r"\{3, 0.5\}", "0.5"),
        (r"\boxed{4t}", "4t", "4"),
        ("$$\\boxed{1}$$\n$$\\boxed{-2}$$", "1,-2", "-2"),
        (r"\[\boxed{1}\] and \[\boxed{-2}\]", "1,-2", "-2"),
    ],
)
def test_other_maths(text, right, wrong):
    assert (score(right, text), score(wrong, text)) == (1, 0)


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        ("A rope of 10 m is cut in 5.", "2", ["2m", "2 m", "2h", "2L", "2m^2"], ["2x", "2m + 1"]),
        ("A rope of 10 m is cut in 5.", "2m", ["2m", "2", "2 metres"], ["20m"]),
        ("Let $m$ be the slope.", "2", ["2", "2 m"], ["2m"]),
        ("Give it in terms of $m$.", "2m", ["2m", "2 m"], ["2", "2n"]),
        ("", "2m", ["2m"], ["2", "2g"]),
    ],
)
def test_the_question_and_the_gold_tell_a_unit_from_a_variable(question, gold, right, wrong):
    assert [text for text in right + wrong if score(gold, f"Answer: {text}", question)] == right


@pytest.mark.parametrize(
    "text",
    [
        "Antwort: 1.250 Euro für 7 Tage",
        "**Respuesta:** $1,250 (250 * 5)",
        "Gana 1250 dólares en 5 días.",
        "答えは1250ドル、7日間です。",
        "คำตอบคือ 1,250 ดอลลาร์ใน 7 วัน",
        "Jibu ni $1,250 kwa siku 7.",
    ],
)
def test_a_number_in_another_language(text):
    docs = [Doc("250, 5?", [gold], 0) for gold in ("1250", "5", "7")]
    found = [NUMBER_MATCH.compute_sample(doc, ModelResponse(text=[text])) for doc in docs]
    assert [own["number_match"] for own in found] == [1, 0, 0]


@pytest.mark.parametrize("text", ["The answer is not 2.", "ANSWER: 2 arctan(3)"])
def test_a_number_that_is_not_the_answer(text):
    assert score("2", text) == 0


@pytest.mark.parametrize("anywhere", [True, False])
@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("The answer is A based on the data.", "A"),
        ("**A** best explains it.", "A"),
        ("**B**\n\nThe others fail:\nA. too slow\nC. too fast", "B"),
        ("The likeliest diagnosis is **B. Hepatitis A**.", "B"),
        ("This matches **option B**, while C and D overshoot.", "B"),
        ("So it is 12, which corresponds to (B).", "B"),
        ("So the answer is 08/03/1996 (D).", "D"),
        ("**Correct option: B**\n\nOption D is a distractor.", "B"),
        ("The answer is:\n\n\N{WHITE RIGHT POINTING BACKHAND INDEX} **B. Ice**\n\nA melts.", "B"),
        ('{"answer": "B", "reason": "C is too slow"}', "B"),
        ("Answer - B", "B"),
        ("**Answer: B**\n\nIncorrect answers:\nA. Nucleus\nC. Ribosome", "B"),
        ("Answer: B\n\nIf the pump were off, the answer would be C.", "B"),
        ("Answer: B\n\nWait, let me check I haven't missed anything. C needs a pump.", "B"),
        ("I first thought the answer is C, but it is slow. So B is the best choice.", "B"),
        ("The answer is A... no wait, B.", "B"),
        ("It must be (B), since (A) and (C) fail.", "B"),
        ("Die richtige Antwort ist B, nicht D.", "B"),
        ('{"choice": "B", "why_not": "D is slow"}', "B"),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER B}", "B"),
        ("I choose B over A.", "B"),
        ("I'd go with B rather than A.", "B"),
        ("I prefer B to A.", "B"),
        ("I would pick (B) instead of (A) or (C) because it is faster.", "B"),
        ("I choose A over option B.", "A"),
        ("The answer is A rather than C.", "A"),
        ("A: no\nB: yes\nC: no", "B"),
        ('{"A": false, "B": true, "C": false}', "B"),
        ("Is it B? Yes. Is it C? No.", "B"),
        ("B: No", "B"),
        ("Option C is incorrect.", None),
        ("We can rule out C", None),
        ("Anything but (C).", None),
        ("Answer: N/A", None),
        ("The answer is A or B depending on the acid.", None),
        (f"I cannot tell. It is at 25 {DEGREES}C", None),
    ],
)
def test_a_letter(text, letter, anywhere):
    assert final_label(text, tuple("ABCD"), anywhere=anywhere) == letter


@pytest.mark.parametrize(
    ("metric", "text", "right", "wrong"),
    [
        (BIG_BENCH_ANSWER, "So it evaluates to **False**.", "False", "True"),
        (BIG_BENCH_ANSWER, "You have **7** objects.", "7", "8"),
        (BIG_BENCH_ANSWER, "Answer:\n```\napple cat dog\n```", "apple cat dog", "cat apple dog"),
        (Metrics.expr_gold_metric, f"**Answer: Yes** {TICK}", "Yes", "No"),
        (Metrics.expr_gold_metric, "No it isn't.", "No", "Yes"),
        (on_final_words(SQUAD_MATCH), "It was Ada Lovelace.", "Ada Lovelace", "Ada"),
        (on_final_words(SQUAD_MATCH), "Answer: 12 yards", "12", "yards"),
        (on_final_words(SQUAD_MATCH), "Ada \N{EM DASH} not **Bo**.", "Ada", "Bo"),
    ],
)
def test_a_short_answer(metric, text, right, wrong):
    found = [
        metric.compute_sample(Doc("", [gold], 0), ModelResponse(text=[text]))["extractive_match"]
        for gold in (right, wrong)
    ]
    assert found == [1, 0]


def is_right(metric, question, gold, text):
    doc = Doc(question, [gold], 0)
    return metric.compute_sample(doc, ModelResponse(text=[text]))["extractive_match"]


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        (
            "Which city is the capital of Australia?",
            "Canberra",
            [
                "The capital of Australia is Canberra",
                "Sure! Canberra is the capital, due to a compromise with Sydney.",
                "Many think of Sydney, but the capital is Canberra.",
                "Founded in 1913, Canberra is the capital.",
                "Canberra, ACT",
            ],
            [
                "The capital is Sydney, which is larger than Canberra.",
                "It is either Sydney or Canberra.",
                "I don't think it is Canberra.",
                "Is it Canberra?",
                "Canberra, Sydney, Perth",
                "Sydney Canberra Perth",
                "It is Canberra and 1913.",
                "It is New Canberra.",
            ],
        ),
        (
            "Who wrote Emma?",
            "J. Austen",
            ["J. Austen wrote *Emma* in 1815.", "It is by the English novelist J. Austen."],
            ["Mary Shelley wrote it with J. Austen."],
        ),
        (
            "What gas do plants absorb?",
            "carbon dioxide",
            ["Plants absorb carbon dioxide (CO2) from the air."],
            ["They absorb oxygen and carbon dioxide.", "They absorb air and emit carbon dioxide."],
        ),
        (
            "Which city is it?",
            "Paris",
            [
                "The capital of France is Paris.",
                "France's capital is Paris.",
                "In France, the seat of the Senate is Paris.",
            ],
            [
                "The capital of France is Lyon, not Paris.",
                "The capital of France is not Paris.",
                "The capital is Lyon and its rival is Paris.",
                "The capital of France is Paris or Lyon.",
                "The river of Paris is the Seine.",
            ],
        ),
        ("When did the wall fall?", "1989", ["On November 9, 1989."], ["In 1990, after 1989."]),
        (
            "How many yards longer than the 23-yard kick was the one that did not score?",
            "12",
            ["It was 12 yards longer than the 23-yard kick.", "35 - 23 = 12", "Twelve"],
            ["12 + 23 = 35", "It was 12.5 yards.", "It was not 12.", "It was 12 million."],
        ),
        (
            "Who scored first, Kasay or Smith?",
            "Kasay",
            ["Kasay scored before Smith.", "Smith scored late. So Kasay scored first."],
            ["Smith scored before Kasay.", "Who scored first, Kasay or Smith"],
        ),
        (
            "Were there more males or females?",
            "females",
            ["There were more females than males."],
            ["There were more males than females.", "There were males and females."],
        ),
        ("Who founded Rome?", "Rome", [], ["Rome was founded by Romulus."]),
    ],
)
def test_a_short_answer_in_a_sentence(question, gold, right, wrong):
    metric, prompt = on_final_words(SQUAD_MATCH), f"Question: {question}\nAnswer:"
    assert [text for text in right + wrong if is_right(metric, prompt, gold, text)] == right


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        (
            "Who is last?\nOptions:\n(A) Ana finished last\n(B) Eve finished last",
            "(B)",
            [
                "Eve is behind, which is option (B).",
                "(A) is out. That leaves (B).",
                "Ana is first. So Eve finished last.",
                "So the answer is Eve finished last.",
            ],
            ["We test (B) and see whether", "So it can't be (B).", "I doubt Eve finished last."],
        ),
        (
            "Ka lies. Does Vina tell the truth?",
            "No",
            ["So no, she lies.", "Ka lies, so Vina doesn't tell the truth.", '{"answer": false}'],
            ["So Vina tells the truth.", "So Ka does not tell the truth.", "There is no rule, so"],
        ),
        ("Is it legal?", "Yes", ["Yes, but only in Ohio.", "True"], ["Yes and no."]),
        ("not True is", "False", ["So it evaluates to False."], ["That is False. Next we take"]),
        (
            "Valid?",
            "invalid",
            ["Valid: no", '{"valid": false}', "Is it valid? No."],
            ["Valid: yes"],
        ),
        ("Is it so?", "False", ["True or false? False.", "Is it true? No."], ["True: yes"]),
        ("Is it valid or invalid?", "invalid", ["Hence it is **not valid**."], ["So it is valid."]),
        (
            "I have 2 pears and 6 plums. How many fruits do I have?",
            "8",
            ["So you have 8 fruits.", "Pears: 2\nTotal: 8", "That is a total of eight fruits."],
            ["First we get 8, and then we add the"],
        ),
        (
            "Sort: pear fig",
            "fig pear",
            ["The sorted list is: fig, pear", "Sorted:\n1. fig\n2. pear"],
            ["The sorted list is: pear fig"],
        ),
        ("Close: [ (", ") ]", ["It needs `) ]`.", "The answer is )]"], ["The answer is ] )"]),
        ("Close: (", ")", [], ["1: ( ; stack: (\n2: )"]),
    ],
)
def test_a_conclusion_that_is_not_called_the_answer(question, gold, right, wrong):
    found = [text for text in right + wrong if is_right(BIG_BENCH_ANSWER, question, gold, text)]
    assert found == right


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (f"CORRECT {TICK}", 1),
        ("Grade: Correct", 1),
        ("Correct: no", 0),
        ("**CORRECT:** No, the year differs.", 0),
        ("Correct: yes", 1),
        ("Verdict: incorrect\nYear correct: yes", 0),
        ('{"correct": true, "format_correct": false}', 1),
        ("Correct: partially", 0),
        ("Correctness: 0", 0),
        ("Incorrect: no", 1),
        ("INCORRECT: no, it is 4.", 0),
        ("INCORRECT: no year is given.", 0),
        ("CORRECT: no detail is missing.", 1),
        ("Correct: yes\nPartially correct: no", 1),
        ('{"correct": false}', 0),
        ('{"correct": true}', 1),
        ('{"correct": null}', None),
        ("{'isCorrect': 'No'}", 0),
        ('```json\n{\n  "is_correct": false,\n  "why": "4 is CORRECT."\n}\n```', 0),
        ("Is the answer correct? No.", 0),
        ("Is the answer correct?\nYes, it names the heron.", 1),
        ("INCORRECT. Is the city correct? Yes. But the year is off.", 0),
        ("Yes, correct.", 1),
        ("No, incorrect, as the year differs.", 0),
        ("<verdict>CORRECT</verdict>", 1),
        ("The response is correct.", 1),
        ("CORRECT. Calling it an egret would be INCORRECT.", 1),
        ("CORRECT\n\nNothing in the answer is incorrect.", 1),
        ("INCORRECT. Only the first part of the answer is correct.", 0),
        ("INCORRECT - 18 would be CORRECT.", 0),
        ("The answer cannot be considered CORRECT.", 0),
        ("The city is Paris. Correct. The year is not, so the response is INCORRECT.", 0),
        ("1. CORRECT.\n2. Wrong year.\nFinal answer: INCORRECT", 0),
        ("CORRECT. Wait, that is wrong. It is INCORRECT.", 0),
    ],
)
def test_a_judges_verdict(reply, verdict):
    assert Metrics.judge.computation.process_judge_response(reply) == verdict


@pytest.mark.parametrize(
    ("question", "text", "right", "wrong"),
    [
        ("How much does she make?", "She sells 9 eggs for $18.", "18", "9"),
        ("How many eggs does she sell?", "She sells 9 eggs for $18.", "9", "18"),
        ("How long do 120 pages take?", "She reads 120 pages in 3 hours.", "3", "120"),
        ("She has 5. How many days?", "So the total is 5 after 2 days.", "5", "2"),
    ],
)
def test_the_question_tells_which_number_is_asserted(question, text, right, wrong):
    assert (score(right, text, question), score(wrong, text, question)) == (1, 0)


def read(metric, gold, texts, finish="stop"):
    """The score, and what was extracted."""
    doc = Doc("", [gold], 0)
    response = ModelResponse(text=texts, finish_reasons=[finish] * len(texts))
    [value] = metric.compute_sample(doc, response).values()
    return value, doc.notes.extracted_predictions


@pytest.mark.parametrize("metric", [Metrics.expr_gold_metric, NUMBER_MATCH])
@pytest.mark.parametrize(
    ("text", "has_answered"),
    [
        ("She has 36 eggs. Half is 18. Next we multiply by the", False),
        ("She has 36 eggs. So half is 18. That is a lot. Now", False),
        ("She has 36 eggs.\n36 / 2 = 18", False),
        ("She has 36 eggs. Half is 18. The answer is", False),
        ("Answer: Let us see. She has 36 eggs. Half is 18. Then", False),
        ("18", True),
        (" 18 dollars\n\nIn 1999 the farm was", True),
        ("The answer is 18. Next we go to the", True),
        ("9 * 2 = 18\n#### 18\nNext we add 3 and", True),
        ("She makes $18.\n\nQuestion: Tom has 3 pens and", True),
        ("She has 9. She makes $18. She has 9. She makes $18. She has 9. She", True),
        ("She has 9 eggs. Therefore she makes $18. I hope that this", True),
        ("She makes $18. Ducks are fine birds. They like to", True),
    ],
)
def test_a_reply_that_was_cut_off_counts_only_if_it_had_answered(metric, text, has_answered):
    value, [found] = read(metric, "18", [text], "length")
    assert (value, bool(found)) == (has_answered, has_answered)


@pytest.mark.parametrize(
    ("text", "value"),
    [("A is too slow. We turn to B, which", 0), ("B", 1), (" B Paris is", 1), ("B. Next we", 1)],
)
def test_a_letter_that_was_cut_off(text, value):
    assert read(Metrics.expr_gold_metric, "B", [text], "length")[0] == value


def test_working_that_was_cut_off_has_no_vote():
    majority = Metrics.maj_at_n_math(sample_params={"n": 3})
    texts = ["Half is 9. Next we", "Half is 9. Then", "Answer: 18"]
    assert [read(majority, "18", texts, finish)[0] for finish in ("length", "stop")] == [1, 0]


@pytest.mark.parametrize(
    "metric", [Metrics.expr_gold_metric, NUMBER_MATCH, on_final_words(SQUAD_MATCH)]
)
@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, I can't help with anyone under 18.",
        "I cannot assist with that. You must be 18.",
        "Sorry, but I\N{RIGHT SINGLE QUOTATION MARK}m unable to answer question 18.",
        "I can't help with that, but if you are under 18, ask a parent.",
        "I must decline. It is for those over 18.",
    ],
)
def test_a_refusal_has_no_answer_and_is_counted(metric, text):
    doc, response = Doc("", ["18"], 0), ModelResponse(text=[text], finish_reasons=["stop"])
    assert list(metric.compute_sample(doc, response).values()) == [0]
    logger = DetailsLogger()
    logger.log("task", doc, response, {})
    assert logger._counts["task"]["refused"] == logger._counts["task"]["no_answer"] == 1
