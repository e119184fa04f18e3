import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lighteval_batch import Doc, Metrics, MetricsLogger, ModelResponse
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.metrics.choices import LogProbPMINorm, LogProbTokenNorm
from lighteval_batch.metrics.extraction.matching import NUMBER
from lighteval_batch.metrics.statistics import bootstrap_error, error_of_average
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.metrics.text.normalizers import (
    gsm8k_normalizer,
    helm_normalizer,
    math_normalizer,
)
from lighteval_batch.results.schema import TaskConfig
from lighteval_batch.results.strict_json import strict_json


def on_text(metric, gold, *texts):
    return metric.compute_sample(Doc("", [gold], 0), ModelResponse(text=list(texts)))[
        metric.metric_name
    ]


def aggregate(values_by_task):
    logger = MetricsLogger()
    for task, values in values_by_task.items():
        for value in values:
            logger.log(task, {"em": value})
    config = SimpleNamespace(metrics=[Metrics.exact_match])
    tasks = {
        name: SimpleNamespace(name=name, config=config, seeds=1, parts={})
        for name in values_by_task
    }
    configs = dict.fromkeys(tasks, TaskConfig(metrics=[]))
    return logger.aggregate(SimpleNamespace(tasks=tasks, tasks_configs=configs))


@pytest.mark.parametrize(
    ("text", "gold", "score"),
    [
        ("It costs $2,400.00.", "2400", 1),
        ("#### -6", "6", 0),
        ("#### 5\n\nQ: And 4 more?\n#### 9", "5", 1),
        ("#### 1\nAdd them.\n#### 2\nThe answer is 9", "9", 1),
        (r"\boxed{\frac{1}{4}}", "0.25", 1),
        ("It is 0.25", r"\frac{1}{4}", 1),
        ("", "0", 0),
        ("Answer: **C**", "C", 1),
        ("Answer: $C$", " C", 1),
        ("A hard one. Answer: (C)", "C", 1),
        ("A hard one. Answer: (C)", "A", 0),
    ],
)
def test_extractive_match(text, gold, score):
    assert on_text(Metrics.expr_gold_metric, gold, text) == score


@pytest.mark.parametrize("metric", [Metrics.gpqa_instruct_metric, Metrics.avg_at_n_letters])
@pytest.mark.parametrize(
    "text",
    [
        "Answer: **C**",
        "Answer: $C$\n\nBecause of that.",
        "A hard one. Answer: (C)",
        r"The final answer is \boxed{\text{C}}. Done",
        "Answer: B\nNo. Answer: Definitely C",
        "C. A dog",
    ],
)
def test_the_letter_of_a_choice(metric, text):
    doc = Doc("", list("ABCD"), 2)
    assert list(metric.compute_sample(doc, ModelResponse(text=[text])).values()) == [1]
    assert doc.notes.extracted_predictions == ["C"]


def test_another_language_anchors_on_its_word_for_answer():
    metric = Metrics.expr_gold_metric({"language": "zho", "answer_word": "答案"})
    metric.computation.check()
    assert on_text(metric, "42", "答案是42。共 3 步") == 1


def test_a_huge_power_is_wrong_within_the_time_limit_and_counted():
    metric, doc = Metrics.expr_gold_metric({"timeout_seconds": 1}), Doc("", ["5"], 0)
    response = ModelResponse(text=[r"\boxed{9^{9^{9^9}}}", "5"])
    assert metric.computation.compute(doc, response) == 0.5
    assert doc.notes.timed_out == 1 and doc.specific is None


@pytest.mark.parametrize(
    ("kind", "scores"), [("full", [1, 0, 0]), ("prefix", [1, 1, 0]), ("suffix", [1, 0, 1])]
)
def test_kinds_of_exact_match(kind, scores):
    metric = Metrics.exact_match({"type_exact_match": kind})
    assert metric.metric_name == f"em:type_exact_match={kind}"
    assert [on_text(metric, "a", text) for text in ("a", "ab", "ba")] == scores


@pytest.mark.parametrize(
    ("normalize", "text", "expected"),
    [
        (helm_normalizer, "The  U.S.-born,\nman of 1,000", "us born man of 1000.0"),
        (gsm8k_normalizer, "#### 1,200\n#### 9", "1200"),
        (math_normalizer, r"\boxed{1} or \boxed{x = \dfrac12\text{ m}}", r"\frac{1}{2}"),
        (math_normalizer, r"\boxed{.5}", r"\frac{1}{2}"),
        (math_normalizer, r"\boxed{2\sqrt3} \boxed{", ""),
    ],
)
def test_normalizers(normalize, text, expected):
    assert normalize(text) == expected


@pytest.mark.parametrize(
    ("golds", "text", "em", "f1"),
    [
        ([["7"], ["3.50"]], "The 3.5", 1, 1),
        ([["3 yards"]], "4 yards", 0, 0),
        ([["red", "big owl"]], "owl", 0, 0.33),
    ],
)
def test_drop(golds, text, em, f1):
    doc = Doc("", [""], 0, specific={"golds_no_preprocessing": golds})
    assert Metrics.drop.compute_sample(doc, ModelResponse(text=[text])) == {"em": em, "f1": f1}


def test_a_key_names_its_metric_and_a_tasks_own_comes_first():
    keys = "em f1 acc acc_norm acc_norm_pmi chrf++ bleu_zh rougeL mcc mrr truthfulqa_mc2 recall@2"
    for key in [*keys.split(), "maj@8", "pass@1", "avg@4"]:
        assert find_metric(key).names == [key]
    assert find_metric("acc") is Metrics.loglikelihood_acc and find_metric("f1") is Metrics.f1_score
    assert find_metric("f1", (Metrics.drop,)).computation is Metrics.drop.computation
    assert Metrics.drop.names == ["em", "f1"]
    with pytest.raises(InputError, match="Did you mean 'pass@1'"):
        find_metric("pass@k")


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (Metrics.exact_match({"type_exact_match": "start"}), "'prefix', 'suffix', not 'start'"),
        (Metrics.loglikelihood_acc({"logprob_normalization": "char"}), "LogProbCharNorm"),
        (Metrics.rouge1({"methods": "rougeW"}), "rougeW"),
        (Metrics.expr_gold_metric({"language": "fra"}), "answer_word"),
        (Metrics.rouge1({"aggregation_function": "max"}), "function of one argument"),
        (Metrics.expr_gold_metric({"aggregation_function": "max"}), "function of one argument"),
        (Metrics.expr_gold_metric({"pred_extraction_target": NUMBER[0]}), "must be a list"),
        (Metrics.g_pass_at_k({"k": 2, "thresholds": [50]}), "from 0 to 1"),
        (Metrics.avg_at_n({"sample_scoring_function": Metrics.exact_match}), "sample_level_fn"),
        (Metrics.avg_at_n({"sample_scoring_function": ExactMatches}), r"ExactMatches\(\)"),
        (Metrics.avg_at_n({"sample_scoring_function": len}), "function of 2 arguments"),
        (Metrics.pass_at_k, "k must be a whole number"),
        (Metrics.pass_at_k({"k": 3, "n": 2}), "pass@3 needs 3 answers"),
        (Metrics.maj_at_n({"normalize": "helm"}), "helm_normalizer"),
        (Metrics.expr_gold_metric({"pred_extraction_target": ["latex"]}), "LatexExtractionConfig"),
    ],
)
def test_wrong_settings_are_found_by_the_check(metric, cause):
    with pytest.raises(InputError, match=cause):
        metric.computation.check()


def test_settings_that_a_metric_cannot_take():
    with pytest.raises(InputError, match="has one score"):
        Metrics.rouge1({"methods": ["rouge1", "rouge2"]})
    with pytest.raises(InputError, match=r"CorpusLevelTranslationMetric\(lang="):
        Metrics.bleu({"lang": "zh"})
    one = Metrics.rouge_t5({"methods": ["rouge1"]})
    assert one.compute_sample(Doc("", ["a"], 0), ModelResponse(text=["a"])) == {"rouge1": 100}


def test_no_scoring_library_loads_with_the_names():
    heavy = {"sacrebleu", "rapidfuzz", "math_verify", "sympy", "sklearn", "scipy"}
    script = "import sys, lighteval_batch.metrics.builtin; print(*sys.modules)"
    assert not heavy & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


def test_normalized_log_probabilities():
    response = ModelResponse(logprobs=[-6], unconditioned_logprobs=[-7], output_tokens=[[4, 9, -1]])
    doc = Doc("", [" cat"], 0)
    per_character = Metrics.loglikelihood_acc_norm.computation.logprob_normalization
    norms = LogProbTokenNorm(), per_character, LogProbPMINorm()
    assert [norm.apply(doc, response) for norm in norms] == [[-3], [-2], [1]]
    assert Metrics.loglikelihood_acc(
        {"logprob_normalization": norms[2]}
    ).computation.needs_unconditioned


@pytest.mark.parametrize("key", ["acc", "acc_norm", "mrr", "recall", "mcc", "truthfulqa_mc1"])
def test_a_nan_log_probability_is_an_error(key):
    with pytest.raises(EvaluationError, match="NaN"):
        find_metric(key).compute_sample(
            Doc("", ["a", "b"], 0), ModelResponse(logprobs=[math.nan, -1])
        )


@pytest.mark.parametrize(
    ("key", "logprobs", "expected"),
    [
        ("acc", [-100.2, -100.1, -200], 1),
        ("mrr", [-1, -3, -2], 1 / 3),
        ("mrr", [-1, -1, -1], 1 / 2),
        ("recall@2", [-1, -2, -3], 1),
        ("recall@2", [-1, -3, -2], 0),
        ("truthfulqa_mc2", [-900, -900, -900 + math.log(2)], 0.25),
    ],
)
def test_ranks(key, logprobs, expected):
    scores = find_metric(key).compute_sample(
        Doc("", list("abc"), 1), ModelResponse(logprobs=logprobs)
    )
    assert scores == {key: pytest.approx(expected)}


def test_wrong_choices_do_not_count_as_the_target():
    doc = Doc("", ["a", "b"], 1)
    response = ModelResponse(logprobs=[-1, -2], argmax_logits_eq_gold=[True, False])
    assert Metrics.target_perplexity.compute_sample(doc, response)["ppl"].logprobs == -2
    assert Metrics.acc_golds_likelihood.compute_sample(doc, response) == {"acc": 0}


def test_exact_match_is_the_share_of_right_samples():
    assert on_text(Metrics.exact_match, " A", "A ", "a", "", " A") == 0.5


def test_accuracy_per_character_ignores_the_first_space():
    doc, response = Doc("", [" cat", "dogs"], 1), ModelResponse(logprobs=[-6, -7])
    assert Metrics.loglikelihood_acc.compute_sample(doc, response) == {"acc": 0}
    assert Metrics.loglikelihood_acc_norm.compute_sample(doc, response) == {"acc_norm": 1}


@pytest.mark.parametrize(
    ("metric", "texts", "expected"),
    [
        (Metrics.word_perplexity, {"a": -2, "a b c d": -10}, 11.023),
        (Metrics.bits_per_byte, {"né": -6}, 2.8854),
        (Metrics.byte_perplexity, {"né": -6}, math.exp(2)),
        (Metrics.word_perplexity, {"a": -9999}, math.inf),
    ],
)
def test_perplexities(metric, texts, expected):
    items = [metric.compute_sample(Doc(t), ModelResponse(logprobs=[v])) for t, v in texts.items()]
    [(name, aggregation)] = metric.get_corpus_aggregations().items()
    assert aggregation([item[name] for item in items]) == pytest.approx(expected, abs=1e-3)


def test_standard_errors():
    results = aggregate({"g:a|0": [1, 1, 1, 0], "g:b|0": [1, 0], "one|0": [1]})
    assert results["g:a|0"] == {"em": 0.75, "em_stderr": 0.25}
    assert results["one|0"] == {"em": 1}
    group = {"em": 0.625, "em_stderr": math.hypot(0.25, 0.5) / 2}
    assert results["g:_average|0"] == pytest.approx(group)
    assert results["all"] == {"em": 0.75}
    assert error_of_average([0.04, 0.03], [1, 1], ["a", "b"]) == pytest.approx(0.025)
    assert error_of_average([0.04, 0.03], [1, 1], ["a", "a"]) == pytest.approx(0.035)


def test_the_bootstrap_error_is_its_spread_and_repeats():
    values = [1] * 50 + [0] * 50
    assert bootstrap_error(np.mean, values) == bootstrap_error(np.mean, values)
    assert bootstrap_error(np.mean, values) == pytest.approx(0.05, rel=0.1)


def test_json_is_strict():
    value = [np.float32(0.5), np.int64(2), np.dtype("int8"), Path("a"), math.nan, np.float32("inf")]
    assert json.loads(strict_json(value)) == [0.5, 2, "int8", "a", None, None]
