"""With several answers a row, a metric that reads the first gets the mean over all."""

import copy
import json
from collections import Counter
from dataclasses import asdict
from statistics import fmean

import numpy as np
import pytest

from lighteval_batch import (
    CorpusLevelMetric,
    Doc,
    Metrics,
    ModelResponse,
    SampleLevelMetric,
    SampleLevelMetricGrouping,
    SamplingMethod,
    ifeval_metrics,
)
from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.metrics.statistics import fitted_to, score_and_error
from tests.merge.test_scoring import run_own
from tests.support.mock_server import chat, serving

TEXT = SamplingMethod.GENERATIVE


def response(*texts):
    return ModelResponse(
        text=[f"<think></think>{text}" for text in texts],
        text_post_processed=list(texts),
        output_tokens=[[0] * len(text) for text in texts],
        logprobs=[-1.0 / len(text) for text in texts],
    )


def value(function, *texts):
    metric = SampleLevelMetric(
        "own", True, TEXT, lambda doc, model_response: function(model_response)
    )
    return metric.compute_sample(Doc(""), response(*texts))["own"]


def corpus_score(metric, rows, name=None):
    name = name or metric.names[0]
    values = [metric.compute_sample(doc, response(*texts))[name] for doc, texts in rows]
    return score_and_error(fitted_to(values, metric.get_corpus_aggregations()[name]), values, 1, 20)


@pytest.mark.parametrize(
    "function",
    [
        lambda r: r.final_text[0] == "yes",
        lambda r: np.bool_(r.text[0].endswith("yes")),
        lambda r: int(r.final_text[0] == "yes") if len(r.final_text) else 0,
        lambda r: next(iter(r.final_text), "") == "yes",
        lambda r: r.final_text[:1] == ["yes"],
        lambda r: len(r.output_tokens[0]) - 2,
    ],
)
def test_a_metric_of_the_first_answer_gets_the_mean(function):
    assert value(function, "yes", "no", "no", "no") == 0.25
    assert value(function, "no", "yes", "yes", "yes") == 0.75


@pytest.mark.parametrize(
    "function",
    [
        lambda r: any(text == "yes" for text in r.final_text),
        lambda r: all(text == "yes" for text in r.final_text),
        lambda r: r.final_text[0] == "yes" or r.final_text[1] == "yes",
        lambda r: r.final_text[0] == r.final_text[-1],
        lambda r: r.final_text.count(r.final_text[0]),
        lambda r: r.final_text[0] == Counter(r.final_text).most_common()[0][0],
        lambda r: r.final_text[0] == r.final_text[np.argmax(r.logprobs)],
        lambda r: r.final_text[0] == copy.deepcopy(r).final_text[1],
        lambda r: len(r.final_text[0]) / len("".join(r.final_text)),
        lambda r: len(r.final_text[0]) / len(json.dumps(r.final_text)),
        lambda r: r.final_text[0] == "no" and "yes" in r.final_text,
        lambda r: isinstance(r.final_text, list) and len(set(r.final_text)),
        lambda r: len(r.final_text),
        lambda r: r.text[0] == asdict(r)["text"][1],
    ],
)
@pytest.mark.parametrize("texts", [("yes", "no", "no"), ("no", "yes", "no")])
def test_a_metric_of_all_answers_keeps_its_meaning(function, texts):
    assert value(function, *texts) == function(response(*texts))


def test_a_metric_that_asks_for_several_answers_keeps_its_meaning():
    class FirstOfTwo(SampleLevelComputation):
        def num_samples(self):
            return 2

        def compute(self, doc, model_response):
            return len(model_response.final_text[0])

    metric = SampleLevelMetric("own", True, TEXT, FirstOfTwo())
    assert metric.compute_sample(Doc(""), response("yes", "no")) == {"own": 3}


def test_a_groupings_scores_and_notes_are_of_every_answer():
    def compute(doc, model_response):
        doc.specific["read"] = text = model_response.final_text[0]
        return {"size": len(text), "letters": [letter == "o" for letter in text]}

    rules = {"size": np.mean, "letters": lambda rows: np.concatenate(rows).mean()}
    metric = SampleLevelMetricGrouping(list(rules), True, TEXT, compute, rules)
    doc = Doc("", specific={"own": 1})
    assert metric.compute_sample(doc, response("yes", "no"))["size"] == 2.5
    assert doc.specific == {"own": 1, "read": "yes"}  # as the metric itself left it
    assert doc.notes.other == {"read": ["yes", "no"]}
    assert corpus_score(metric, [(doc, ["yes", "no"])], "letters") == (0.25, None)


def test_a_batched_metric_gets_the_mean():
    def compute(responses, docs):
        return [len(own.final_text[0]) for own in responses]

    metric = SampleLevelMetric("own", True, TEXT, compute, batched_compute=True)
    scores = metric.compute_batch([Doc(""), Doc("")], [response("a", "abc"), response("b", "ab")])
    assert scores == [{"own": 2}, {"own": 1.5}]


def test_a_corpus_metrics_ingredients_are_not_averaged():
    metric = CorpusLevelMetric(
        "kinds",
        True,
        TEXT,
        lambda doc, model_response: int(model_response.final_text[0]),
        lambda classes: len(set(classes)),
    )
    assert corpus_score(metric, [(Doc(""), "13"), (Doc(""), "11")])[0] == 1.5


@pytest.mark.parametrize("key", ["bleu", "chrf", "ter", "f1_score_macro"])
def test_a_built_in_corpus_metric_is_the_mean_over_the_answers(key):
    metric = getattr(Metrics, key)
    golds = ["the heron stands in the lake", "an egret flies over it"]
    docs, wrong = [Doc("", [gold], 0) for gold in golds], ["the heron sits", "no"]
    alone = [corpus_score(metric, zip(docs, zip(own), strict=True))[0] for own in (golds, wrong)]
    both, _ = corpus_score(metric, zip(docs, zip(golds, wrong, strict=True), strict=True))
    assert both == pytest.approx(fmean(alone)) and alone[0] != alone[1]


def test_ifeval_is_the_mean_over_the_answers():
    names = ["punctuation:no_comma", "startend:quotation"]
    doc = Doc("", specific={"instructions_id_list": names, "kwargs": [{}, {}]})
    rows = [(doc, ['"Yes"', "No", "No, no", "No"])]
    assert corpus_score(ifeval_metrics, rows, "prompt_level_strict_acc")[0] == 0.25
    assert corpus_score(ifeval_metrics, rows, "inst_level_strict_acc")[0] == 0.5


def test_a_run_scores_every_answer(project):
    metrics = """
is_yes = lambda doc, model_response: model_response.final_text[0] == "yes"
metrics = [
    SampleLevelMetric("mean", True, GENERATIVE, is_yes),
    CorpusLevelMetric("total", True, GENERATIVE, is_yes, sum),
]"""
    for server in serving(project, max_retries=0):
        server.reply = lambda body: chat("yes" if body["seed"] % 3 else "no")
        finished = run_own(project, metrics, "tasks=[{task: own, num_samples: 4, temperature: 1}]")
    texts = [text for own in finished.responses("own|0", "text") for text in own]
    share, scores = texts.count("yes") / 40, finished.scores["own|0"]
    assert 0 < share < 1 and (scores["mean"], scores["total"]) == pytest.approx((share, 10 * share))
