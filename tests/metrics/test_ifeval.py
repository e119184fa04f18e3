"""IFEval's instructions one by one, and its published scores through a run."""

import json

import pyarrow.parquet as pq
import pytest

from lighteval_batch import Doc, ModelResponse
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.ifeval.accuracy import ifeval_metrics, share_of_instructions
from lighteval_batch.metrics.ifeval.instructions import INSTRUCTIONS, is_written_in
from lighteval_batch.tasks.library.ifeval import ifeval_prompt
from tests.support.mock_server import MockServer, chat

ENGLISH, GERMAN = "the weather is very nice this morning", "das wetter ist heute sehr schön"
# An instruction's settings, an answer that obeys it, and answers that do not.
CASES = {
    "existence": ({"keywords": ["cat", "c++"]}, "Cats like C++", "cat c"),
    "frequency": ({"keyword": "a", "relation": "less than", "frequency": 2}, "ab", "Ab ba"),
    "forbidden_words": ({"forbidden_words": ["cat", "dog"]}, "cats", "A Dog."),
    "letter_frequency": (
        {"letter": "#", "let_relation": "at least", "let_frequency": 2},
        "#a #b",
        "# the quick brown fox jumps over the lazy dog" + ENGLISH,
    ),
    "response_language": ({"language": "de"}, GERMAN, ENGLISH),
    "number_sentences": (
        {"relation": "less than", "num_sentences": 3},
        "Dr. Lee paid 2.50 in the U.S. today. Why?",
        "One. Two! Three",
    ),
    "number_paragraphs": ({"num_paragraphs": 2}, "***a\n***\nb***", "a", "a*** ***b"),
    "number_words": ({"relation": "at least", "num_words": 3}, "it's so", "so - so"),
    "nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "so\n\nsoon",
        "a\n\nso\n\nb",
        "a\n\n\n\nso",
    ),
    "number_placeholders": ({"num_placeholders": 2}, "[a] [b]", "[a] [b\n]"),
    "postscript": ({"postscript_marker": "P.S."}, "a\np. s. b", "PS b"),
    "number_bullet_lists": ({"num_bullets": 2}, "* a\n - b\n**c**", "* a", "* a\n* b\n* c"),
    "constrained_response": ({}, "Well. My answer is no.", "My answer is No."),
    "number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "**a** * *"),
    "multiple_sections": ({"section_spliter": "Day", "num_sections": 2}, "Day 1 Day2", "Day 1 Day"),
    "json_format": ({}, '```json\n{"a": 1}\n```', "{a: 1}", "[" * 5000),
    "title": ({}, "<<a>>", "<< >>", "<<a\n>>"),
    "two_responses": ({}, "a\n******\nb", "a******a", "a******b******c", "a****** ******b"),
    "repeat_prompt": ({"prompt_to_repeat": "Say hi."}, " say hi. Hi", "Sure. Say hi."),
    "end_checker": ({"end_phrase": "Bye."}, '"So, bye."\n', "Bye. Now"),
    "quotation": ({}, ' "a\nb" ', '"', '"a" b'),
    "capital_word_frequency": (
        {"capital_relation": "at least", "capital_frequency": 2},
        "AB,CD",
        "AB-CD Ef 12",
    ),
    "english_capital": ({}, ENGLISH.upper(), ENGLISH.title(), GERMAN.upper()),
    "english_lowercase": ({}, ENGLISH, ENGLISH.capitalize(), GERMAN),
    "no_comma": ({}, "a b", "a, b", " "),
}


def doc_of(*instructions) -> Doc:
    names, settings = zip(*instructions, strict=True)
    return ifeval_prompt({"prompt": "", "instruction_id_list": names, "kwargs": settings}, "")


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_instruction(name):
    settings, *answers = CASES[name.partition(":")[2]]
    doc = doc_of((name, settings | {"unused": None}))
    scores = [ifeval_metrics.compute_sample(doc, ModelResponse(text=[text])) for text in answers]
    assert [score["prompt_level_strict_acc"] for score in scores] == [1] + [0] * len(answers[1:])


def test_loose_scores_overlook_the_outer_lines_and_stars():
    doc = doc_of(("startend:quotation", {}), ("detectable_format:title", {}))
    response = ModelResponse(text=['<<Hello>>\n**"a"**\nAnything else?'])
    assert ifeval_metrics.compute_sample(doc, response) == {
        "prompt_level_strict_acc": 0,
        "inst_level_strict_acc": [False, True],
        "prompt_level_loose_acc": 1,
        "inst_level_loose_acc": [True, True],
    }
    assert share_of_instructions([[True, True, True], [False], 0.0]) == 0.6


def test_a_doubtful_language_gets_one_verdict():
    assert len({is_written_in("Otec matka syn.", "cs") for _ in range(30)}) == 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("punctuation:no_coma", {}, "Did you mean 'punctuation:no_comma'"),
        ("keywords:existence", {"keywords": None}, r"takes \['keywords'\]"),
        ("length_constraints:number_words", {"relation": "<", "num_words": 1}, "relation '<'"),
    ],
)
def test_a_bad_row_is_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        doc_of((name, settings))


def test_gpt4s_published_scores(project, shared):
    oracle = shared / "data/oracles/ifeval_gpt4"
    rows = pq.read_table(oracle / "outputs.parquet").to_pylist()
    answers = {row["prompt"].strip(): row["response"] for row in rows}
    with MockServer() as server:
        server.reply = lambda body: chat(answers[body["messages"][0]["content"]])
        model_args = {"model_name": "gpt-4", "base_url": server.url}
        project.manifest |= {
            "models": [{"backend": "endpoint", "model_args": model_args}],
            "tasks": ["ifeval"],
            "datasets_dir": str(shared / "data/hub"),
        }
        scores = project.run().scores["ifeval|0"]
    published = json.loads((oracle / "expected.json").read_text())["published"]
    for name in ifeval_metrics.names:
        expected = published[name.replace("inst", "instruction").removesuffix("_acc")]
        assert 100 * scores[name] == pytest.approx(expected, abs=0.6), name
        assert 0.01 < scores[f"{name}_stderr"] < 0.02
