"""pass@k, maj@n and avg@n."""

import math_verify
import pytest

from lighteval_batch import Doc, Metrics, ModelResponse, SampleLevelMetric, SamplingMethod
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.metrics.metric import SampleLevelComputation, SampleLevelMetricGrouping
from lighteval_batch.metrics.sampling import PassAtK
from lighteval_batch.metrics.statistics import score_and_error
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.samples import Notes
from tests.support.mock_server import chat, serving


def value(metric, gold, texts):
    doc = gold if isinstance(gold, Doc) else Doc("", [gold], 0)
    [score] = metric.compute_sample(doc, ModelResponse(text=list(texts))).values()
    return score


@pytest.mark.parametrize(("k", "expected"), [(1, 0.4), (2, 0.7), (4, 1)])
def test_pass_at_k_uses_every_answer(k, expected):
    assert value(find_metric(f"pass@{k}"), "4", ["3", "so 4", "5", "4.0", ""]) == pytest.approx(
        expected
    )
    assert value(Metrics.pass_at_k({"k": k}), "a", "baabb") == pytest.approx(expected)


def test_too_few_answers_are_an_error():
    with pytest.raises(InputError, match="needs 3 answers"):
        value(find_metric("pass@3"), "a", "bb")


@pytest.mark.parametrize(
    ("gold", "texts", "expected"),
    [
        ("4", ["so 4", "4.0", "7", "7", "it is 4"], 1),
        ("4", ["4", "4", "so 7", "7.0", r"$\frac{14}{2}$"], 0),
        (r"\frac{1}{2}", ["3", "3", "0.5", "1/2", r"\boxed{\frac12}"], 1),
        ("0", ["no idea", "no idea", "0"], 1),
        ("4", ["no idea"], 0),
        ("Area 51", ["51", "Area 51", " Area 51"], 1),
        ("Area 51", ["51", "51", "Area 51"], 0),
    ],
)
def test_votes_count_answers_and_not_spellings(gold, texts, expected):
    assert value(find_metric(f"maj@{len(texts)}"), gold, texts) == expected


@pytest.mark.parametrize(
    "metric", [find_metric("maj@4"), Metrics.maj_at_n, Metrics.maj_at_n_letters]
)
def test_a_tie_goes_to_the_first_seen(metric):
    assert value(metric, Doc("", ["A", "B"], 1), "BAAB") == 1
    assert value(metric, Doc("", ["A", "B"], 1), "ABBA") == 0


def test_the_tasks_own_rule_reads_the_votes():
    def last_word(model_response, doc):
        word = model_response.final_text[0].split()[-1]
        doc.specific["extracted_predictions"] = [word]
        return {"right": word in doc.get_golds(), "other": 7}

    rule = SampleLevelMetricGrouping(["right", "other"], True, SamplingMethod.GENERATIVE, last_word)
    texts, own = ["no", "so yes", "then yes"], (Metrics.rouge1, Metrics.exact_match, rule)
    assert value(find_metric("maj@3", own), "yes", texts) == 1
    assert value(find_metric("avg@2", own), "yes", texts) == 0.5
    assert value(find_metric("maj@3", own[:2]), "yes", texts) == 0


def test_items_are_the_unit_of_the_error():
    metric = find_metric("avg@4")
    scores = [value(metric, "a", texts) for texts in ("aaaab", "bbbba")]
    assert score_and_error(metric.corpus_level_fn, scores) == pytest.approx((0.5, 0.5))


def test_no_answer_is_parsed_or_compared_twice(monkeypatch):
    calls = []
    for name in ("parse", "verify"):
        real = getattr(math_verify, name)
        spy = lambda *a, real=real, **k: calls.append(a[0]) or real(*a, **k)  # noqa: E731
        monkeypatch.setattr(math_verify, name, spy)
    doc, texts = Doc("", ["8123"], 0), ["so 8123", "8124", "8124"]
    own = (Metrics.expr_gold_metric,)
    value(own[0], doc, texts)
    first = len(calls)
    scores = [value(find_metric(key, own), doc, texts) for key in ("pass@2", "maj@3", "avg@1")]
    assert scores == pytest.approx([2 / 3, 0, 1 / 3]) and len(calls) == first > 0


def test_a_scoring_function_runs_once_an_answer_and_its_needs_and_notes_pass_through():
    ran = []

    class Program(SampleLevelComputation):
        runs_code, time_limit = True, 3

        def compute(self, doc, model_response):
            [text] = model_response.final_text
            ran.append(text)
            doc.specific |= {"outcome": text.upper()}
            doc.notes |= Notes(timed_out=text == "t")
            return text == doc.specific["passes"]

    base = PassAtK(sample_scoring_function=Program())
    metric = SampleLevelMetric("pass@k", True, SamplingMethod.GENERATIVE, base)
    metrics = [metric({"k": 1}), find_metric("pass@4", (metric,)), metric({"k": 1, "n": 1})]
    doc = Doc("", specific={"passes": "a"})
    assert [value(each, doc, "tatb") for each in metrics] == [0.25, 1, 0.25]
    assert ran == ["t", "a", "b"]
    assert doc.specific == {"passes": "a"}
    assert doc.notes == Notes(other={"outcome": list("TATB")}, timed_out=2)
    needs = metrics[1].computation
    assert (needs.runs_code, needs.time_limit, needs.needs_gold) == (True, 3, False)
    assert value(metrics[0], Doc("", specific={"passes": "t"}), "tatb") == 0.5


@pytest.mark.parametrize("key", ["pass@1", "avg@1", "maj@1"])
def test_a_metric_of_one_answer_is_the_mean_over_all(key):
    assert value(find_metric(key, ()), Doc("", ["4"], 0), ["5", "4", "5", "5"]) == 0.25


def test_keys_in_a_manifest(project):
    keys = ["maj@4", "pass@1", "pass@4", "avg@4", "f1", "rougeL", "bleu", "chrf", "ter"]
    ranks = ["acc_norm_token", "mcc", "mrr", "f1_macro", "truthfulqa_mc1", "truthfulqa_mc2", "ppl"]
    project.manifest["tasks"] = [
        {"task": "say|0", "temperature": 1.0, "metrics": keys},
        {"task": "pick|0", "metrics": ranks},
    ]
    finished = project.run()
    for task, names in {"say|0": keys, "pick|0": ranks}.items():
        assert set(finished.scores[task]) == {*names, *(f"{name}_stderr" for name in names)}
    row = finished.details("say|0")[0]
    assert row["metric"]["bleu"]["preds"] == row["model_response"]["text"]
    assert len(row["model_response"]["text"]) == 4
    project.manifest["tasks"][0]["num_samples"] = 2
    refused = project.run()
    assert refused.code == 2 and "maj@4 needs 4 samples" in refused.stderr


def test_a_key_spells_an_object_by_its_settings():
    def key(**settings):
        rule = ExactMatches(**settings)
        return Metrics.pass_at_k({"k": 1, "sample_scoring_function": rule}).metric_name

    assert key() == key() != key(type_exact_match="prefix") and "0x" not in key()


def test_a_yaml_tasks_sampled_metric_judges_by_the_rule_beside_it(project):
    project.write("rows.jsonl", '{"question": "France?", "answer": "Paris"}')
    project.say["metrics"] = ["pass@1", "extractive_match"]
    for server in serving(project, max_retries=0):
        server.reply = lambda body: chat("The answer is Paris")
        assert project.run().scores["say|0"] == {"pass@1": 1, "extractive_match": 1}
