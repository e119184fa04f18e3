"""Templates in Python and YAML, and the metrics that depend on a language."""

import json
import sys

import pytest

from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.sampling import PassAtK
from lighteval_batch.metrics.text import multilingual
from lighteval_batch.metrics.text.languages import Language, language_code
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.tasks.custom.definitions import load_custom
from lighteval_batch.tasks.library import belebele, built_in_tasks, flores200, xcopa, xnli
from lighteval_batch.tasks.prompts import plain_prompt
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.templates.continuations import get_copa_prompt_function
from lighteval_batch.tasks.templates.formulations import MCFFormulation
from lighteval_batch.tasks.templates.literals import TRANSLATION_LITERALS
from lighteval_batch.tasks.templates.questions import (
    get_mcq_prompt_function,
    get_qa_prompt_function,
)

ROW = {"q": "wer?", "s": "es regnet.", "list": ["ich.", "Du"], "i": 1, "no": "no", "none": None}
MCQ = {"question": "{{ q }}", "choices": "{{ list }}", "gold_idx": "{{ i }}"}
ENDING = {"context": "{{ s }}", "continuations": ["{{ q }}", "Nie"], "gold_idx": "Nie"}
NLI = {"premise": "{{ s }}", "hypothesis": "Nass.", "gold_idx": "contradiction"}
TEXTS = {"source_text": "{{ s }}", "target_text": "{{ list }}"}


@pytest.fixture(autouse=True)
def packaged_words():
    yield
    TRANSLATION_LITERALS.data.clear()


@pytest.fixture
def load(tmp_path):
    def load(**keys):
        task = {"name": "t", "dataset": "r.jsonl", "template": "mcq", "language": "de"}
        (tmp_path / "t.yaml").write_text(json.dumps(task | {"fields": MCQ} | keys))
        return load_custom([str(tmp_path / "t.yaml")]).tasks["t"]

    return load


@pytest.mark.parametrize(
    ("keys", "query", "choices", "gold"),
    [
        ({}, "Frage: Wer?\n A. Ich.\n B. Du\nAntwort:", [" A", " B"], [1]),
        ({"formulation": "CF"}, "Frage: Wer?\nAntwort:", [" Ich.", " Du"], [1]),
        (
            {"formulation": "hybrid", "choice_prefix": "Numbers", "language": "Chinese"},
            "问题：Wer？\n1。Ich。\n2。Du\n答案：",  # noqa: RUF001
            ["Ich。", "Du"],
            [1],
        ),
        (
            {
                "language": "tlh",
                "formulation": "cf",
                "words": {"question_word": "a", "answer": "b"},
            },
            "A: Wer?\nB:",
            [" Ich.", " Du"],
            [1],
        ),
        (
            {"template": "qa", "fields": {"question": "{{ q }}", "choices": "{{ i }}"}},
            "Frage: Wer?\nAntwort:",
            [" 1"],
            [0],
        ),
        (
            {"template": "boolq", "fields": {"question": "{{ q }}", "answer": "{{ no }}"}},
            "Frage: Wer?\n A. Ja\n B. Nein\nAntwort:",
            [" A", " B"],
            [1],
        ),
        (
            {"template": "continuation", "formulation": "cf", "fields": ENDING},
            "Es regnet.",
            [" Wer?", " Nie"],
            [1],
        ),
        (
            {"template": "copa", "formulation": "cf", "fields": ENDING | {"cause_effect": "cause"}},
            "Es regnet weil",
            [" wer?", " nie"],
            [1],
        ),
        (
            {"template": "nli", "formulation": "hybrid", "fields": NLI, "language": "en"},
            "Es regnet.\nQuestion: Nass True, False or Neither?\nAnswer:",
            [" True", " Neither", " False"],
            [2],
        ),
        (
            {"template": "translation", "source_language": "no", "fields": TEXTS},
            "NO: Es regnet. DE:",
            [" Ich.", " Du"],
            [0, 1],
        ),
    ],
)
def test_a_yaml_template_gives_its_prompt(load, keys, query, choices, gold):
    doc = load(**keys).prompt_function(ROW, "t")
    assert (doc.query, doc.choices, doc.gold_index) == (query, choices, gold)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"language": "germna"}, "Did you mean 'german'"),
        ({"language": "zul"}, r"no word for 'answer'.*words: \{answer.*custom_tasks"),
        ({"words": {"anwser": "x"}}, "Did you mean 'answer'"),
        ({"prompt": "x"}, "'fields' in place of 'prompt'"),
        ({"fields": MCQ | {"contxt": "x"}}, "Did you mean 'context'"),
        ({"fields": {"question": "x"}}, "needs the field 'choices'"),
        ({"fields": MCQ | {"question": ["a", "b"]}}, "not a list"),
        ({"fields": MCQ | {"choices": "list"}}, "is a column"),
        ({"fields": MCQ | {"choices": "{{ q }}"}}, "only one choice"),
        ({"fields": MCQ | {"choices": ["a", " "]}}, "empty text"),
        ({"fields": MCQ | {"choices": list("ab" * 14)}}, "28 choices.*Numbers"),
        ({"fields": MCQ | {"gold_idx": "{{ none }}"}}, "null"),
        ({"formulation": "cf", "choice_prefix": "Numbers"}, "no choice_prefix"),
        ({"relations": ["neutral"]}, "Only the template nli"),
        ({"template": "nli", "fields": NLI, "relations": ["neutral", "same"]}, "not 'same'"),
        ({"template": "boolq", "fields": {"question": "x", "answer": "maybe"}}, "true or false"),
        ({"template": "copa", "fields": ENDING | {"cause_effect": "why"}}, "not 'why'"),
        ({"template": "translation", "fields": TEXTS}, "source_language"),
        (
            {"template": "translation", "fields": TEXTS, "source_language": "en"}
            | {"formulation": "mcf"},
            "needs choices",
        ),
    ],
)
def test_a_mistake_in_a_template_is_named(load, keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys).prompt_function(ROW, "t")


def test_templates_run_with_their_own_metrics(project):
    common = {"dataset": "rows.jsonl", "language": "fra", "instruction": "Calcule."}
    asked = {"question": "{{ question }}", "choices": "{{ options }}"}
    project.pick = common | {"name": "pick", "template": "mcq", "formulation": "cf"}
    project.pick |= {"fields": asked | {"gold_idx": "{{ answer }}"}}
    project.say = common | {"name": "say", "template": "qa", "fields": asked, "max_new_tokens": 2}
    finished = project.run("max_samples=2")
    assert {"acc", "acc_norm", "acc_norm_token"} <= finished.scores["pick|2"].keys()
    assert {"exact_match_fra_full", "f1_fra"} <= finished.scores["say|0"].keys()
    prompt = finished.responses("pick|2", "input")[0]
    assert prompt.startswith("Calcule.\n\nQuestion: ") and prompt.count("Réponse:") == 3


def test_words_added_later_reach_a_task_and_yaml_words_stay_in_theirs(load):
    columns = {"question": "q", "choices": "list", "gold_idx": "i"}
    prompt = get_mcq_prompt_function(Language.ZULU, columns, MCFFormulation("NativeLetters"))
    zulu = TRANSLATION_LITERALS["zu"]
    zulu.question_word, zulu.answer, zulu.indices = "umbuzo", "impendulo", ["x", "y"]
    load(language="zul", words={"answer": "other"})
    assert prompt(ROW, "t").query == "Umbuzo: Wer?\n x. Ich.\n y. Du\nImpendulo:"


def test_an_adapter_may_skip_a_row_but_not_a_field():
    assert get_qa_prompt_function("eng", lambda row: None)(ROW, "t") is None
    with pytest.raises(InputError, match="field 'choices'"):
        get_qa_prompt_function("eng", {"question": "q"})(ROW, "t")
    with pytest.raises(InputError, match="must be a list"):
        get_qa_prompt_function("eng", {"question": "q", "choices": "s"})(ROW, "t")
    fields = {"context": "a", "continuations": ["b"], "gold_idx": 0, "cause_effect": "cause"}
    doc = get_copa_prompt_function("eng", lambda row: fields | {"instruction": "Pick."})(ROW, "t")
    assert plain_prompt(doc, None) == f"Pick.\n\n{doc.query}"


def test_every_language_of_the_catalogue_has_the_words_that_it_needs():
    row = dict.fromkeys(["premise", "hypothesis", "choice1", "choice2", "flores_passage"], "x")
    row |= {f"mc_answer{n}": "x" for n in "1234"} | {"correct_answer_num": "1", "label": 0}
    for config in [*belebele.TASKS_TABLE, *xcopa.TASKS_TABLE, *xnli.TASKS_TABLE]:
        for question in "cause", "effect":
            assert config.prompt_function(row | {"question": question}, config.name).choices


def test_flores_makes_pairs_without_english():
    config = select_tasks([TaskEntry(task="flores200:swh_Latn-zho_Hans")], [])[0][1]
    doc = config.prompt_function({"sentence_swh_Latn": "habari", "sentence_zho_Hans": "好."}, "t")
    assert (doc.query, doc.choices) == ("SW: Habari ZH:", [" 好。"])
    with pytest.raises(InputError, match="not 'xx'"):
        flores200.flores_task("xx", "zho_Hans")


@pytest.mark.parametrize("spelling", ["de", "DEU", "German", Language.GERMAN])
def test_a_language_has_several_spellings(spelling):
    assert language_code(spelling) == "deu"


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("deu", "Die Katze, die «schläft».", "katze schläft"),
        ("fra", "L'été", "été"),
        ("eng", "Vitamin A", "vitamin a"),
        ("eng", "A.", "a"),
        ("zho", "我今天喝茶。", "我 今天 喝茶"),
        ("tha", "ฉันรักแมว!", "ฉัน รัก แมว"),
        ("jpn", "猫は3匹、OK。", "猫 は 3 匹 ok"),
    ],
)
def test_the_normalizer_finds_words(language, text, words):
    assert multilingual.get_multilingual_normalizer(language)(text) == words


@pytest.mark.parametrize(
    ("text", "gold", "score"),
    [
        ("-18", "18", 0),
        ("1.8", "18", 0),
        ("18", "-18", 0),
        ("180", "18", 0),
        ("18.", " 18", 1),
        ("1,8", "1.8", 1),
        ("70,000", "70000", 1),
        ("The Broncos", "the Broncos", 1),
    ],
)
def test_normalizing_neither_changes_a_number_nor_minds_a_first_capital(text, gold, score):
    for metric in (
        multilingual.MultilingualQuasiExactMatchMetric("eng"),
        multilingual.MultilingualQuasiExactMatchMetric("eng", "prefix"),
        multilingual.MultilingualQuasiF1ScoreMetric("eng"),
    ):
        found = metric.compute_sample(Doc("", [gold], 0), ModelResponse(text=[text]))
        assert list(found.values()) == [score]


@pytest.mark.parametrize(
    ("text", "gold", "score"),
    [
        ("2 + 16 = 18 Dollar.", "18", 1),
        ("答案是18。", "18", 1),
        ("১৮টি", "18", 1),
        ("70.000 €", "70000", 1),
        ("70 000,00", "70000", 1),
        ("10-20", "20", 1),
        ("0.0", "0", 1),
        ("100", "1", 0),
        ("1.8", "18", 0),
        ("-18", "18", 0),
        ("none", "none", 0),
    ],
)
def test_number_match_reads_the_last_number(text, gold, score):
    found = NUMBER_MATCH.compute_sample(Doc("", [gold], 0), ModelResponse(text=[text]))
    assert found == {"number_match": score}


@pytest.mark.parametrize(
    ("language", "answer", "gold"),
    [
        ("zho", "我今天喝茶", "我今天喝水"),
        ("yue", "我今天喝茶", "我今天喝水"),
        ("tha", "กขคงจ", "กขคงฉ"),
    ],
)
def test_bleu_splits_a_target_without_spaces(load, language, answer, gold):
    keys = {"template": "translation", "fields": TEXTS, "source_language": "en"}
    [bleu] = load(**keys, language=language, metrics=["bleu"]).metrics
    item = bleu.compute_sample(Doc("", [gold], 0), ModelResponse(text=[answer]))["bleu"]
    assert bleu.get_corpus_aggregations()["bleu"]([item]) == pytest.approx(66.87, abs=0.01)


@pytest.mark.parametrize(("language", "package"), [("zho", "rjieba"), ("tha", "pythainlp")])
@pytest.mark.parametrize("benchmark", ["xquad", "mgsm"])
def test_plan_names_the_extra_that_splits_words(project, monkeypatch, benchmark, language, package):
    monkeypatch.setitem(sys.modules, package, None)
    project.manifest["tasks"] = f"{benchmark}_{language}"
    finished = project.run(command="plan")
    assert finished.code == 2 and "lighteval-batch[multilingual]" in finished.stderr


def test_each_metric_that_splits_words_asks_for_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    chinese, german = (built_in_tasks({name})[name].metrics for name in ("xquad_zho", "xquad_deu"))
    sampled = PassAtK(k=1, n=2, normalize=multilingual.get_multilingual_normalizer("zho"))
    for computation in [sampled, *(metric.computation for metric in chinese)]:
        with pytest.raises(InputError, match=r"lighteval-batch\[multilingual\]"):
            computation.check()
    for metric in german:
        metric.computation.check()
