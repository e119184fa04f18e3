"""Known faults in reading answers and settings, and in saving values."""

import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from lighteval_batch import Doc, InputError, Metrics, ModelResponse
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.results.details import DetailsTable
from lighteval_batch.results.strict_json import strict_json
from lighteval_batch.storage.spool import Spool
from tests.fuzz import parsers

MINUS = "\N{MINUS SIGN}"


def extracted(gold, text):
    doc = Doc("", [gold], 0)
    Metrics.expr_gold_metric.compute_sample(doc, ModelResponse(text=[text]))
    return doc.notes.extracted_predictions[0]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"For 3 boxes the answer is \$2,400.", "2400"),
        (f"The answer is {MINUS}6", "-6"),
        ("After 2 days it is -$6.", "-6"),
        ("#### -$6", "-6"),
        ("The answer is __5__", "5"),
        ("In 2 steps: `5`", "5"),
        ("Answer: *5*", "5"),
        ("It is 2 *3*4", "2 *3*4"),
        ("A hard one. Answer: [C]. B fails", "C"),
        ("Answer: `C`, not B", "C"),
        (r"Answer: \(\mathbf{C}\), not B", "C"),
        ("Answer:\n\n**C**\n\nB fails", "C"),
        ("Answer:\n\nA dog is no cat. The answer is C", "C"),
        ("Answer: since E_1 is low, C", "C"),
    ],
)
def test_decoration_hides_no_answer(text, answer):
    assert extracted("D" if answer.isalpha() else "77", text) == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("#### 5 Question: What is 4+5? #### 9", "5"),
        ("#### 5\r\n\r\nTom has 4. How many?\r\n#### 9", "5"),
        ("#### **5**\nQ: Add.\n#### 9", "5"),
        ("#### 5\n\n[Question]What is 4+5?\n[Answer]9", "5"),
        ("The answer is 5.\n\nQ: What is 4+5?\nA: The answer is 9.", "5"),
        ("$\\boxed{5}$.\n\nProblem: Add.\nSolution: $\\boxed{9}$", "5"),
        ("Answer: C\n\nQuestion: Which?\nA. a\nB. b\nAnswer: B", "C"),
        ("The answer is 5.\nIs that so? No, the answer is 9.", "9"),
        ("Answer: Let me restate it.\nQuestion: Which?\nAnswer: B", "B"),
    ],
)
def test_only_an_invented_question_ends_the_answer(text, answer):
    assert extracted("D" if answer.isalpha() else "77", text) == answer


@pytest.mark.parametrize("value", ["\ud83d", {"\ud83d": ["\ud83d"]}])
def test_half_a_surrogate_pair_from_a_metric_is_saved_escaped(value):
    details, file = DetailsTable(Spool()), io.BytesIO()
    details.add(Doc("", specific={"read": value}), ModelResponse(), {"score": value})
    details.write(file, ["doc", "response", "metric"])
    [row] = pq.ParquetFile(file).read().to_pylist()
    assert r"\ud83d" in row["doc"]["specific"] and r"\ud83d" in row["metric"]["score"]


def test_a_long_double_is_a_number():
    assert json.loads(strict_json(np.array([0.5, np.nan], np.longdouble))) == [0.5, None]


def test_yaml_guesses_no_types(project):
    text = "models: [{model_args: {model_name: m, chat_template_kwargs: {language: no}}}]\n"
    text += "tasks: a\nexecutor:\n  kind: slurm\n  time: 2:30:00"
    manifest = load_manifest(project.write("typed.yaml", text))
    assert manifest.models[0].model_args.chat_template_kwargs == {"language": "no"}
    assert manifest.executor.time == 150


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parsers.model_args, r'model_name=m,chat_template_kwargs={a:"\ud83d"}', "surrogate"),
        (parsers.model_args, "\ud83d.yaml", "Malformed model_args"),
        (parsers.task_specs, "a\udc80|1", "Malformed task"),
        (parsers.overrides, "tasks=[\udc80]", "not UTF-8"),
        (parsers.overrides, 'tasks="\\0.txt"\n\ntasks.0.seed=1', "Malformed task"),
        (parsers.overrides, 'judge.model_args="\\0.yml"\n\njudge.model_args.a=1', "Malformed"),
        pytest.param(parsers.overrides, "a." * 2000 + "a=1", "nested deeper", id="deep"),
    ],
)
def test_what_is_no_text_or_too_deep_is_bad_input(parse, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)
