"""Translation, ROUGE and classes: against their reference libraries and published scores."""

import json
import math
import random
import sys

import pyarrow.parquet as pq
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.lib_ter import translation_edit_rate
from sklearn.metrics import f1_score, matthews_corrcoef

from lighteval_batch import Doc, ModelResponse
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.metrics.corpus.classification import CorpusLevelF1Score, MatthewsCorrCoef
from lighteval_batch.metrics.corpus.edit_rate import count_edits
from lighteval_batch.metrics.statistics import bootstrap_error, score_and_error
from lighteval_batch.metrics.text.rouge import METHODS, ROUGE
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.checks import check_metrics

PIECES = ["a ", "b ", "Ab", "c, ", "1.", "\n", " ", "茶", "水", "。", "'s", "\ud83d"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
LATIN_TEXTS = TEXTS.map(lambda text: text.replace("茶", "é").replace("水", "ß"))
FOX, OWL = "red fox runs home", "big owl sits down"


def corpus_score(key, texts, golds):
    metric = find_metric(key)
    docs = [Doc("", [as_list(gold)], 0) for gold in golds]
    pairs = zip(docs, texts, strict=True)
    items = [metric.compute_sample(doc, ModelResponse(text=[text]))[key] for doc, text in pairs]
    return metric.get_corpus_aggregations()[key](items)


@pytest.mark.parametrize(
    ("key", "texts", "golds", "expected"),
    [
        ("bleu", [FOX, "qq qq qq qq"], [FOX, OWL], 50),
        ("chrf", [FOX, "qq qq qq qq"], [FOX, OWL], 52.84),
        ("ter", [FOX, "qq qq qq qq"], [FOX, OWL], 50),
        ("bleu", [FOX, ""], [FOX, OWL], 36.79),
        ("ter", ["a b c d e f", "x y"], ["a b c d e f", "p q"], 25),
        ("bleu", [FOX, OWL], [[OWL, FOX], OWL], 100),
        ("bleu_zh", ["我今天喝茶"], ["我今天喝水"], 66.87),
        ("ter_zh", ["我今天喝茶"], ["我今天喝水"], 20),
    ],
)
def test_translation(key, texts, golds, expected):
    assert corpus_score(key, texts, golds) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("key", "reference"),
    [
        ("bleu", sacrebleu.BLEU()),
        ("bleu_zh", sacrebleu.BLEU(trg_lang="zh")),
        ("chrf", sacrebleu.CHRF()),
        ("chrf++", sacrebleu.CHRF(word_order=2)),
        ("ter", sacrebleu.TER()),
        ("ter_zh", sacrebleu.TER(normalized=True, asian_support=True)),
    ],
)
@given(
    rows=st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=3), count=st.integers(1, 2)
)
def test_translation_equals_sacrebleu(key, reference, rows, count):
    texts, *golds = list(zip(*rows, strict=True))[: count + 1]
    expected = reference.corpus_score(texts, golds).score
    assert corpus_score(key, texts, list(zip(*golds, strict=True))) == pytest.approx(expected)


def test_edits_equal_sacrebleus_where_its_search_is_cut_short():
    draws, words = random.Random(0), [str(number) for number in range(70)]
    pairs = [
        (words[30:] + words[:30], words),  # outside the beam
        (["x"] * 55 + words[:3], words[:3] + ["y"] * 55),  # too far to shift
        (words[12:24] + words[:12], words[:24]),  # too long for one shift
        (draws.choices("ab", k=40), draws.choices("ab", k=40)),  # too many shifts to try
        *((draws.choices("abcd", k=12), draws.choices("abcd", k=10)) for _ in range(100)),
    ]
    assert [count_edits(*p) for p in pairs] == [translation_edit_rate(*p)[0] for p in pairs]


def test_a_missing_tokenizer_is_found_by_the_check(monkeypatch):
    monkeypatch.setitem(sys.modules, "MeCab", None)
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        check_metrics([find_metric("bleu_ja")], may_run_code=False, has_judge=False)


@pytest.mark.parametrize(
    ("gold", "half"),
    [
        ("Цапля стоит", "ЦАПЛЯ летит"),
        ("我喝茶了。", "我喝水吗"),
        ("बगुला खड़ा।", "बगुला उड़ा"),
        ("กินข้าว ok", "กินขาด no"),
    ],
)
def test_rouge_finds_the_words_of_other_scripts(gold, half):
    scores = [
        ROUGE("rouge1").compute(Doc("", [gold], 0), ModelResponse(text=[text]))
        for text in (gold, half, "heron")
    ]
    assert scores == [1, 0.5, 0]


@given(TEXTS, LATIN_TEXTS, LATIN_TEXTS)
def test_rouge_equals_rouge_score(text, gold, other):
    expected = RougeScorer(METHODS).score_multi([gold, other], text)
    doc, response = Doc("", [gold, other], [0, 1]), ModelResponse(text=[text])
    scores = ROUGE(list(METHODS), multiple_golds=True).compute(doc, response)
    assert scores == pytest.approx({name: score.fmeasure for name, score in expected.items()})


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abd")), min_size=1))
def test_classes_equal_scikit_learn(pairs):
    items = [{"golds": [gold], "preds": [chosen]} for gold, chosen in pairs]
    columns = list(zip(*pairs, strict=True))
    assert MatthewsCorrCoef().compute_corpus(items) == pytest.approx(matthews_corrcoef(*columns))
    for average in ("micro", "macro", "weighted"):
        expected = f1_score(*columns, average=average)
        assert CorpusLevelF1Score(average).compute_corpus(items) == pytest.approx(expected)


@pytest.mark.parametrize("key", ["ter", "f1_macro", "word_perplexity"])
def test_the_fast_bootstrap_equals_resampling_the_samples(key):
    items = [
        {"golds": [gold], "preds": [text], "logprobs": -len(text), "weights": len(gold)}
        for gold, text in [("a b", "a"), ("c", "c"), ("a", "c d e")]
    ]
    aggregation = find_metric(key).get_corpus_aggregations()[key]
    expected = aggregation(items), bootstrap_error(aggregation, items)
    assert score_and_error(aggregation, items) == pytest.approx(expected) and expected[1] > 0
    assert score_and_error(aggregation, items[:1])[1] is None


@pytest.mark.parametrize("pair", ["en-de", "de-en", "en-zh"])
def test_the_official_wmt22_scores(shared, pair):
    folder = shared / "data/oracles/wmt22"
    for system, scores in json.loads((folder / "expected.json").read_text())[pair][
        "systems"
    ].items():
        only = [("pair", "=", pair), ("system", "=", system)]
        rows = pq.read_table(folder / "outputs.parquet", filters=only).to_pylist()
        for name, official in scores.items():
            key, references = name.replace("all", "AB").split("-")
            golds = [[row[f"reference_{letter}"] for letter in references] for row in rows]
            key = "bleu_zh" if (key, pair) == ("bleu", "en-zh") else key
            tolerance = 0.008 if (name, pair) == ("chrf-all", "en-zh") else 1e-6  # as for sacrebleu
            score = corpus_score(key, [row["hypothesis"] for row in rows], golds)
            assert score == pytest.approx(official, abs=tolerance), (system, name)


def test_perplexity_of_empty_texts_is_undefined_and_of_nan_an_error():
    aggregation = find_metric("bits_per_byte").corpus_level_fn.compute_corpus
    assert math.isnan(aggregation([{"logprobs": 0.0, "weights": 0}]))
    with pytest.raises(EvaluationError, match="NaN"):
        aggregation([{"logprobs": math.nan, "weights": 1}])
