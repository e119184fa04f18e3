"""`lighteval/` tasks and a custom task file beside lighteval's own runs."""

import json
import re

import numpy as np
import pytest

from benchmarks import peers
from tests.support.bridges import MODEL, SAMPLES, SHARDS, Run, read_details, run_peer

pytestmark = [pytest.mark.bridges, pytest.mark.xdist_group("lighteval")]

SCORED = [
    *("arc:easy|2", "arc:challenge|0", "winogrande|1", "truthfulqa:mc|0", "super_glue:boolq|0"),
    *("lambada:standard|0", "lambada:standard_cloze|0"),
]
MULTILINGUAL = ["belebele_deu_Latn_mcf|0", "xnli_swa_cf|0"]
GENERATED = ["mmlu:marketing|1", "hellaswag|0", "triviaqa|0", "openbookqa|0"]
CUSTOM = ["own:sums|1", "own:lengths|0"]
# As lighteval's guide to custom tasks has them written.
CUSTOM_FILE = """
import numpy as np
from aenum import extend_enum
from lighteval.metrics.metrics import Metrics
from lighteval.metrics.metrics_sample import SampleLevelComputation
from lighteval.metrics.utils.metric_utils import SampleLevelMetricGrouping
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc, SamplingMethod

class Lengths(SampleLevelComputation):
    def compute(self, doc, model_response, **kwargs):
        text = model_response[0].final_text[0]
        return {"characters": len(text) + doc.specific["index"], "words": len(text.split())}

extend_enum(Metrics, "lengths", SampleLevelMetricGrouping(
    metric_name=["characters", "words"],
    higher_is_better={"characters": False, "words": True},
    category=SamplingMethod.GENERATIVE,
    sample_level_fn=Lengths(),
    corpus_level_fn={"characters": np.mean, "words": np.mean},
))

def sums(line, task_name=None):
    question = f"{task_name}. Question: {line['question']}\\nAnswer:"
    return Doc(question, [line["answer"]], 0, specific={"index": line["__index"]})

class Subset(LightevalTaskConfig):
    def __init__(self, name, metrics):
        super().__init__(
            name=name, prompt_function=sums, hf_repo="openai/gsm8k", hf_subset="main",
            hf_filter=lambda line: len(line["question"] + line["answer"]) < 250,
            evaluation_splits=["test"], few_shots_split="train", metrics=metrics,
            few_shots_select="random_sampling", generation_size=24, version=3,
            stop_sequence=["Question"],
        )

TASKS_TABLE = [
    Subset("own:sums", [Metrics.expr_gold_metric, Metrics.f1_score, Metrics.rouge1]),
    Subset("own:lengths", [Metrics.lengths]),
]
"""
# One process, and a run for each generative task: lighteval cuts prompts to their neighbours'.
# Its own switch for multilingual tasks imports them all, and some need spaCy and Stanza.
PEER = """
import json, sys
from importlib import import_module
from lighteval.main_accelerate import accelerate
import custom

for name in "belebele", "xnli":
    custom.TASKS_TABLE += import_module(f"lighteval.tasks.multilingual.tasks.{name}").TASKS_TABLE
model, samples, runs = json.loads(sys.argv[1])
for specs in runs:
    accelerate(
        f"model_name={model},dtype=float32,batch_size=1,cache_dir=lighteval-cache", ",".join(specs),
        custom_tasks="custom", max_samples=samples, output_dir="lighteval-out", save_details=True,
    )
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shared):
    folder = tmp_path_factory.mktemp("real")
    peers.download(MODEL)
    peers.link_datasets(shared / "data/hub", folder)
    (folder / "custom.py").write_text(CUSTOM_FILE)
    runs = [SCORED + MULTILINGUAL, *([spec] for spec in GENERATED + CUSTOM)]
    run_peer(["-c", PEER, json.dumps([MODEL, SAMPLES, runs])], folder)
    return folder


def without_addresses(scores):
    return {re.sub(r"<function (\w+) at \w+>", r"\1", key): value for key, value in scores.items()}


@pytest.mark.parametrize("shards", SHARDS)
def test_a_real_models_scores_equal_lightevals(folder, shards):
    keys = {f"lighteval/{spec}": spec for spec in SCORED + MULTILINGUAL + GENERATED}
    keys |= {spec: spec for spec in CUSTOM}
    manifest = {
        "models": [{"model_args": f"model_name={MODEL},dtype=float32"}],
        "tasks": list(keys),
        "custom_tasks": "custom.py",
        "max_samples": SAMPLES,
    }
    run, theirs = Run(folder, manifest, shards), {}
    for file in folder.glob("lighteval-out/results/**/*.json"):
        theirs |= json.loads(file.read_text())["results"]

    keys["lighteval/lambada:_average|0"] = "lambada:_average|0"
    for key, spec in keys.items():
        scores = {k: v for k, v in run.scores[key].items() if not k.endswith("_stderr")}
        expected = {k: v for k, v in theirs[spec].items() if not k.endswith("_stderr")}
        if "acc_norm_token" in expected:
            expected["acc_norm_token"] = per_token_without_padding(their_details(folder, spec))
        assert scores == pytest.approx(without_addresses(expected), rel=1e-3), key
        if "_average" not in key:
            assert_same_samples(run.details(key), their_details(folder, spec))
    assert (run.file["versions"]["lighteval"], run.file["versions"][CUSTOM[0]]) == ("0.13.0", 3)
    assert len({worker["shard"] for worker in run.file["config_general"]["workers"]}) == shards


def test_a_custom_metric_of_the_first_answer_gets_the_mean():
    from lighteval_batch import Doc, ModelResponse
    from lighteval_batch.tasks.bridges.lighteval_task import bridged

    exec(CUSTOM_FILE, custom := {})
    lengths, best = (bridged(custom["Metrics"][n].value) for n in ("lengths", "exact_match"))
    rows = [Doc("", ["a"], 0, specific={"index": 0})], [ModelResponse(text=["a b c", "a"])]
    assert lengths.compute_batch(*rows) == [{"characters": 3, "words": 2}]
    assert best.compute_sample(rows[0][0], rows[1][0]) == {"em": 0.5}


@pytest.mark.parametrize(
    ("metric", "settings", "gold", "texts", "right"),
    [
        ("expr_gold_metric", {}, "18", ["To find the answer, we add 17 and 1.\n#### 18"], 1),
        ("pass_at_k_math", {"k": 1, "n": 1}, "2", [r"ANSWER: 2\sqrt{3}"], 0),
        ("avg_at_n_math", {"n": 2}, "2", [r"\boxed{2}", r"\boxed{3}"], 0.5),
        ("gpqa_instruct_metric", {}, "D", ["Answer: B\nNo. The correct answer is D."], 1),
        ("maj_at_n", {"n": 3}, "a", ["", "", "a"], 1),
        ("f1_score", {}, "a", ["a", "b"], 0.5),
        ("drop", {}, "1", ["1", "2"], 0.5),
        ("rouge1", {}, "привет мир", ["привет мир"], 1),
    ],
)
def test_lightevals_metrics_lose_their_faults(metric, settings, gold, texts, right):
    from lighteval.metrics.metrics import Metrics

    from lighteval_batch import Doc, ModelResponse
    from lighteval_batch.tasks.bridges.lighteval_task import bridged

    theirs = Metrics[metric](settings) if settings else Metrics[metric].value
    own = bridged(theirs)
    doc = Doc("?", ["A", "B", "C", gold], 3)
    assert own.names == list(np.ravel(theirs.metric_name))
    for name, value in own.compute_sample(doc, ModelResponse(text=texts)).items():
        assert value == right
        assert own.get_corpus_aggregations()[name]([0, 1]) == 0.5


def test_case_signs_and_the_direction_of_perplexity(monkeypatch):
    from lighteval.metrics import dynamic_metrics
    from lighteval.metrics.metrics import Metrics
    from lighteval.tasks.tasks.triviaqa import TASKS_TABLE
    from lighteval.utils.language import Language

    from lighteval_batch import Doc, ModelResponse
    from lighteval_batch.tasks.bridges.lighteval_task import bridged, converted

    [em] = converted(TASKS_TABLE[0], "lighteval/triviaqa").metrics
    assert em.compute_sample(Doc("?", ["paris"], 0), ModelResponse(text=["Paris"])) == {"em": 1}
    normalizer = dynamic_metrics.get_multilingual_normalizer.__wrapped__  # which asks for no spaCy
    monkeypatch.setattr(dynamic_metrics, "get_multilingual_normalizer", normalizer)
    match = bridged(dynamic_metrics.MultilingualQuasiExactMatchMetric(Language.GERMAN))
    scores = match.compute_sample(Doc("?", ["-18"], 0), ModelResponse(text=["18"]))
    assert scores == {"exact_match_deu_full": 0}
    assert bridged(Metrics.prediction_perplexity.value).rule("ppl")[0] is False


def their_details(folder, spec):
    [file] = folder.glob(f"lighteval-out/details/**/details_{spec}_*.parquet")
    return read_details(file)


def per_token_without_padding(rows):
    """lighteval counts the -1s that pad a sample's choices to one length as tokens."""
    right = 0
    for row in rows:
        response = row["model_response"]
        lengths = [sum(token != -1 for token in own) for own in response["output_tokens"]]
        right += np.argmax(np.divide(response["logprobs"], lengths)) in np.ravel(
            row["doc"]["gold_index"]
        )
    return right / len(rows)


def assert_same_samples(rows, their_rows):
    assert len(rows) == len(their_rows) == SAMPLES
    for row, theirs in zip(*(sorted(own, key=question) for own in (rows, their_rows)), strict=True):
        response, their_response = row["model_response"], theirs["model_response"]
        assert response["input_tokens"] == their_response["input_tokens"]
        assert response["text"] == their_response["text"]
        if their_response["logprobs"]:
            assert response["logprobs"] == pytest.approx(their_response["logprobs"], abs=1e-3)


def question(row):
    return row["doc"]["query"]
