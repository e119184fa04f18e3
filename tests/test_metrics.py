import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lighteval_batch import Doc, Metrics, MetricsLogger, ModelResponse
from lighteval_batch.metrics import extractive
from lighteval_batch.metrics.statistics import bootstrap_error, error_of_average
from lighteval_batch.tracking.strict_json import strict_json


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
    return logger.aggregate(
        {name: SimpleNamespace(name=name, config=config, seeds=1) for name in values_by_task}
    )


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


def test_a_huge_power_is_wrong_within_the_time_limit(monkeypatch):
    monkeypatch.setattr(extractive, "TIME_LIMIT_SECONDS", 1)
    assert on_text(Metrics.expr_gold_metric, "5", r"\boxed{9^{9^{9^9}}}") == 0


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
    assert error_of_average([0.04, 0.03]) == pytest.approx(0.025)


def test_the_bootstrap_error_is_its_spread_and_repeats():
    values = [1] * 50 + [0] * 50
    assert bootstrap_error(np.mean, values) == bootstrap_error(np.mean, values)
    assert bootstrap_error(np.mean, values) == pytest.approx(0.05, rel=0.1)


def test_json_is_strict():
    value = [np.float32(0.5), np.int64(2), np.dtype("int8"), Path("a"), math.nan, np.float32("inf")]
    assert json.loads(strict_json(value)) == [0.5, 2, "int8", "a", None, None]
