"""The metrics that a task offers by name, and their values on awkward golds and answers."""

import json

import pytest

from lighteval_batch import Doc, Metrics, ModelResponse
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.text import multilingual
from lighteval_batch.metrics.text.benchmark_rules import ALIAS_MATCH, SQUAD_F1, SQUAD_MATCH
from lighteval_batch.tasks import registry
from lighteval_batch.tasks.checks import check_docs
from lighteval_batch.tasks.library.triviaqa import triviaqa_prompt

PREFIX = multilingual.MultilingualQuasiExactMatchMetric("eng", "prefix")


def metrics_of(task, names=None, custom=()):
    [(_, config)] = registry.select_tasks([TaskEntry(task=task, metrics=names)], custom)
    return config.metrics


def values(metric, gold, *texts):
    return list(metric.compute_sample(Doc("", [gold], 0), ModelResponse(text=[*texts])).values())


@pytest.mark.parametrize(
    ("target", "answer", "gold"),
    [
        ("zho_Hans", "我今天喝茶", "我今天喝水"),
        ("jpn_Jpan", "ありがとお", "ありがとう"),
        ("jpn_Jpan", "カタカナだ", "カタカニだ"),
        ("tha_Thai", "กขคง ab", "กขคง cd"),
        ("khm_Khmr", "កខគឃង", "កខគឃច"),
        ("mya_Mymr", "ကခဂဃင", "ကခဂဃစ"),
        ("deu_Latn", "a b c d ef", "a b c d eg"),
    ],
)
def test_ter_splits_the_target_language(target, answer, gold):
    [ter] = metrics_of(f"flores200:eng_Latn-{target}", ["ter"])
    assert ter.get_corpus_aggregations()["ter"](values(ter, gold, answer)) == pytest.approx(20)


def test_an_entry_names_a_templates_other_metrics(tmp_path):
    task = {"name": "t", "dataset": "r.jsonl", "template": "qa", "language": "en"}
    fields = {"question": "{{ q }}", "choices": "{{ a }}"}
    (file := tmp_path / "t.yaml").write_text(json.dumps(task | {"fields": fields}))
    for metric in metrics_of("t", ["number_match", "pass@1"], [str(file)]):
        assert values(metric, "18", "-18") == [0]
    assert values(metrics_of("t", ["pass@1"], [str(file)])[0], "Paris", "paris.") == [1]


@pytest.mark.parametrize("key", ["pass@1", "maj@1", "avg@1"])
def test_mgsm_samples_are_scored_as_numbers(key):
    [metric] = metrics_of("mgsm_eng", [key])
    assert values(metric, "18", "-18") + values(metric, "20", "20 dollars") == [0, 1]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("0.125", "0,125", "125"),
        ("3.141", "3.141", "3141"),
        ("1234.567", "1,234.567", "1234567"),
        ("1234.567", "1.234,567", "1.234.567"),
        ("0.5", "It is .5", "Well...5"),
        ("100000", "১,০০,০০০", "0"),  # noqa: RUF001
        ("12345678", "1,23,45,678", "678"),
        ("18", "18.00", "18,000"),
        ("-5", "-$5", "$5"),
        ("0", "-0", "10"),
    ],
)
def test_number_match(gold, right, wrong):
    assert [values(NUMBER_MATCH, gold, text) for text in (right, wrong)] == [[1], [0]]


@pytest.mark.parametrize("metric", [PREFIX, SQUAD_MATCH, SQUAD_F1, Metrics.drop])
def test_a_gold_that_normalizes_to_nothing_is_compared_as_written(metric):
    assert set(values(metric, "%", " %")) == {1}
    for gold in "%", "the", "":
        for text in "totally wrong", "", " \n", "?":
            assert set(values(metric, gold, text)) == {0}


def test_qem_accepts_the_gold_that_a_shot_shows():
    doc = triviaqa_prompt({"question": "", "answer": {"aliases": ["Cut-throat Jake"]}}, "")
    for text in doc.get_golds()[0], "cut throat jake":
        assert ALIAS_MATCH.compute_sample(doc, ModelResponse(text=[text])) == {"qem": 1}


@pytest.mark.parametrize("metric", [Metrics.exact_match, Metrics.f1_score])
@pytest.mark.parametrize("key", ["normalize_pred", "normalize_gold", "aggregation_function"])
def test_a_name_in_place_of_a_function_is_refused(metric, key):
    with pytest.raises(InputError, match=f"{key} must be a function"):
        metric({key: "max"}).computation.check()


@pytest.mark.parametrize("names", [None, ["avg@2"]])
def test_a_code_row_without_tests_is_refused(names):
    with pytest.raises(InputError, match="needs 'tests'"):
        check_docs([Doc("", specific={"entry_point": "f"})], metrics_of("mbpp", names))


@pytest.mark.parametrize(
    ("tests", "cause"), [("assert f(", "not Python"), ("import numpy as np", "import numpy")]
)
def test_tests_that_no_program_could_pass_are_refused(tests, cause):
    doc = Doc("", specific={"entry_point": "f", "tests": tests})
    with pytest.raises(InputError, match=cause):
        check_docs([doc], metrics_of("mbpp", None))
