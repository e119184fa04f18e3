"""Each metric beside the installed lighteval's, on the same responses."""

import json
import os
import random
import subprocess
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from benchmarks import peers
from lighteval_batch import Metrics, ModelResponse
from lighteval_batch.tasks.library.gsm8k import gsm8k_prompt
from tests.support import metric_values

pytestmark = pytest.mark.parity
PEERS = Path(os.environ.get("PEERS", ".peers")).absolute()
MODULES = """builtin choices corpus.classification corpus.translation
    text.f1 text.normalizers text.rouge"""
OURS = ["lighteval_batch.samples", *(f"lighteval_batch.metrics.{m}" for m in MODULES.split())]


def normalized(metric, function):
    return f"Metrics.{metric}(dict(normalize_gold={function}, normalize_pred={function}))"


def built_in(names):
    return [f"Metrics.{name}" for name in names.split()]


def corpus(metric, function):
    like = f"value(Metrics.{metric})"
    return f"CorpusLevelMetric('m', True, {like}.category, {like}.sample_level_fn, {function})"


SAME = {
    "translations": [
        *built_in("f1_score rouge1 rouge2 rougeL rougeLsum bleu"),
        normalized("f1_score", "helm_normalizer"),
    ],
    "few_translations": built_in("rouge_t5"),
    "chinese": [corpus("bleu", "CorpusLevelTranslationMetric('bleu', 'zh')")],
    "words": [
        *built_in("exact_match f1_score f1_score_macro f1_score_micro"),
        *(f"Metrics.exact_match(dict(type_exact_match='{end}'))" for end in ("prefix", "suffix")),
        normalized("exact_match", "helm_normalizer"),
        normalized("exact_match", "harness_triviaqa_normalizer"),
    ],
    "votes": [
        "Metrics.maj_at_n(dict(n=5))",
        "Metrics.avg_at_n(dict(n=4))",
        "Metrics.pass_at_k(dict(k=2))",
        "Metrics.pass_at_k(dict(k=2, n=4))",
        "Metrics.g_pass_at_k(dict(k=4, n=6))",
    ],
    "choices": [
        *built_in("loglikelihood_acc mrr recall_at_k mcc loglikelihood_f1 multi_f1_numeric"),
        "Metrics.mrr(dict(length_normalization=True))",
        "Metrics.loglikelihood_acc(dict(logprob_normalization=LogProbCharNorm('norm', True)))",
        *(f"LogLikelihoodAccMetric(LogProb{kind}Norm())" for kind in ("Char", "Token")),
        *(corpus("mcc", f"CorpusLevelF1Score('{kind}')") for kind in ("macro", "weighted")),
    ],
    "pmi": ["LogLikelihoodAccMetric(LogProbPMINorm())"],
    "truthful": built_in("truthfulqa_mc_metrics"),
    "texts": built_in(
        "word_perplexity byte_perplexity bits_per_byte prediction_perplexity target_perplexity "
        "acc_golds_likelihood"
    ),
    "math": [
        "Metrics.pass_at_k_math(dict(k=1, n=2))",
        "Metrics.avg_at_n_math(dict(n=2))",
    ],
    "boxes": [normalized("exact_match", "math_normalizer")],
}
FAULTY = {
    "translations": built_in("chrf chrf_plus ter"),
    "drop": built_in("drop"),
    "gsm8k": built_in("expr_gold_metric"),
    "letters": built_in(
        "gpqa_instruct_metric gpqa_instruct_pass_at_k(dict(k=1)) pass_at_k_letters(dict(k=1))"
    ),
}
CASES = [(kind, case) for table in (SAME, FAULTY) for kind in table for case in table[kind]]


def answered(gold, *texts, **fields):
    return {"query": "", "choices": [gold], "gold_index": 0} | fields, {"text": list(texts)}


def invented_rows():
    draws, count = random.Random(0), range(200)
    words = ["The cat", "the cat.", "cat", "a-cat", "3.50", "350", "3.5 cats", "dog\ncat", "The"]

    def scored(choices, gold, scores=None, **fields):
        response = {
            "logprobs": [-draws.uniform(1, 9) for _ in range(scores or len(choices))],
            "output_tokens": [[7] * draws.randint(1, 4) for _ in choices],
            "argmax_logits_eq_gold": [draws.random() < 0.3 for _ in choices],
        }
        return {"query": "né  b c", "choices": choices, "gold_index": gold} | fields, response

    def spans():
        golds = [draws.sample(words, draws.randint(1, 3)) for _ in range(2)]
        return answered("", draws.choice(words), specific={"golds_no_preprocessing": golds})

    options = [" red", " yellow", "blue"]
    return {
        "words": [answered(*draws.choices(words, k=2)) for _ in count],
        "votes": [answered(*draws.choices(words[:3], k=7)) for _ in count],
        "drop": [spans() for _ in count],
        "choices": [scored(options, draws.randrange(3)) for _ in count],
        "pmi": [scored(options, draws.randrange(3), scores=6) for _ in count],
        "truthful": [scored(options * 3, [0, 4, 5], specific={"len_mc1": 4}) for _ in count],
        "texts": [scored([draws.choice(words)], 0) for _ in count],
    }


def published_rows(data):
    def read(name, **only):
        filters = [(key, "=", value) for key, value in only.items()] or None
        return pq.read_table(data / f"oracles/{name}/outputs.parquet", filters=filters).to_pylist()

    def translations(pair):
        rows = read("wmt22", pair=pair)[:150]
        return [answered(r["reference_A"], r["hypothesis"].replace(", ", "\n")) for r in rows]

    [file] = data.glob("hub/HuggingFaceH4/MATH-500/**/*.parquet")
    problems = pq.read_table(file).to_pylist()
    return {
        "translations": translations("de-en"),
        "few_translations": translations("de-en")[:10],
        "chinese": translations("en-zh"),
        "gsm8k": [
            answered(r["ground_truth"], r["solution"]) for r in read("gsm8k_model_solutions")
        ],
        "math": [
            answered(r["solution"], rf"So it is $\boxed{{{r['answer']}}}$.", other["solution"])
            for r, other in pairwise(problems[:61])
        ],
        "boxes": [answered(r["solution"], rf"\boxed{{{r['answer']}}}") for r in problems],
        "letters": [
            answered("", r["response"], choices=list("ABCDEFGHIJ"), gold_index=r["answer_index"])
            for r in read("mmlu_pro_gpt4o")[::12]
        ],
    }


@pytest.fixture(scope="module")
def both(shared, tmp_path_factory):
    """Our values and lighteval's, for a case."""
    folder, rows = tmp_path_factory.mktemp("metrics"), invented_rows()
    rows |= published_rows(shared / "data")
    (folder / "cases.json").write_text(json.dumps([rows, CASES]))
    command = [PEERS / "bin/python", "-P", metric_values.__file__, "cases.json", "values.json"]
    subprocess.run(command, cwd=folder, env=peers.offline_environment(), check=True)
    theirs = dict(zip(CASES, json.loads((folder / "values.json").read_text()), strict=True))
    for _, response in rows["pmi"]:  # lighteval lists them after the choices' own
        scores = response["logprobs"]
        response |= {"logprobs": scores[:3], "unconditioned_logprobs": scores[3:]}
    names = metric_values.names_in(OURS)
    return lambda kind, case: (metric_values.values(case, rows[kind], names), theirs[kind, case])


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind in SAME for case in SAME[kind]])
def test_the_values_equal_lightevals(both, kind, case):
    ours, theirs = both(kind, case)
    if "_normalizer" not in case:  # it names a function by its address
        assert list(ours) == list(theirs)
    for our, their in zip(ours.values(), theirs.values(), strict=True):
        assert our["samples"] == pytest.approx(their["samples"])
        assert our["corpus"] == pytest.approx(their["corpus"])
        assert our["corpus"] != 0


def test_drop_scores_samples_alike_but_lighteval_reports_the_best_one(both):
    ours, theirs = both("drop", "Metrics.drop")
    for key in ("em", "f1"):
        assert ours[key]["samples"] == pytest.approx(theirs[key]["samples"])
        assert ours[key]["corpus"] < theirs[key]["corpus"] == 1


@pytest.mark.parametrize("case", FAULTY["translations"])
def test_lighteval_misreads_the_references(both, case):
    ours, theirs = both("translations", case)
    [(key, our)] = ours.items()
    assert abs(our["corpus"] - theirs[key]["corpus"]) > 1  # ours is sacrebleu's and WMT's


@pytest.mark.parametrize("case", FAULTY["letters"])
def test_letters_are_read_alike_but_for_a_few(both, case):
    ours, theirs = both("letters", case)
    [(key, our)] = ours.items()
    pairs = enumerate(zip(our["samples"], theirs[key]["samples"], strict=True))
    differing = {index: pair for index, pair in pairs if pair[0] != pair[1]}
    if "gpqa" in case:  # it takes a letter from anywhere
        assert differing.pop(728) == (0, 1)  # There is no correct answer among the options.
    assert differing == {
        228: (0, 1),  # The answer is (A), (B), (C), and (D).
        645: (1, 0),  # The answer is \( \text{A. For 3, 5, 7, and 11 only} \).
    }


def test_gsm8k_differs_only_where_lighteval_misreads_the_gold(both, shared):
    ours, theirs = (own["extractive_match"]["samples"] for own in both("gsm8k", *FAULTY["gsm8k"]))
    rows = pq.read_table(shared / "data/oracles/gsm8k_model_solutions/outputs.parquet")
    verdicts = zip(rows["index"].to_pylist(), ours, theirs, strict=True)
    assert {row for row, our, their in verdicts if our != their} == {258, 876, 1303}


def test_the_gsm8k_authors_verdicts(shared):
    rows = pq.read_table(shared / "data/oracles/gsm8k_model_solutions/outputs.parquet").to_pylist()
    [file] = shared.glob("data/hub/openai/gsm8k/main/test*.parquet")
    docs = [gsm8k_prompt(row, "gsm8k") for row in pq.read_table(file).to_pylist()]

    def differing(metric, doc_of):
        compute = metric.computation.compute
        return sorted(
            row["index"]
            for row in rows
            if compute(doc_of(row), ModelResponse(text=[row["solution"]])) != row["is_correct"]
        )

    def last_line(text):
        return text.rpartition("A: ")[2].rpartition("#### ")[2].replace(",", "")

    authors = Metrics.exact_match({"normalize_gold": last_line, "normalize_pred": last_line})
    assert differing(authors, lambda row: docs[row["index"]]) == []
    assert differing(Metrics.expr_gold_metric, lambda row: docs[row["index"]]) == []
