"""OpenBookQA: elementary science that needs a fact and common sense."""

from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.library.lettered import common_sense_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def openbookqa_fields(row: Row) -> Row:
    options, gold_index = row["choices"]["text"], "ABCD".index(row["answerKey"].strip())
    return {"question": row["question_stem"], "choices": options, "gold_idx": gold_index}


def openbookqa_prompt(row: Row, task_name: str) -> Doc:
    fields = openbookqa_fields(row)
    return common_sense_doc(fields["question"], fields["choices"], fields["gold_idx"])


_LETTERED = LightevalTaskConfig(
    name="openbookqa",
    prompt_function=openbookqa_prompt,
    hf_repo="allenai/openbookqa",
    hf_subset="main",
    evaluation_splits=["validation", "test"],
    few_shots_split="train",
    generation_size=1,
    stop_sequence=["\n"],
    metrics=[Metrics.exact_match, Metrics.gpqa_instruct_metric],
    source="Mihaylov et al. 2018",
    licence="Apache-2.0",
)
TASKS_TABLE = [
    _LETTERED,
    replace(
        _LETTERED,
        name="openbookqa_cf",
        prompt_function=cloze_prompt(openbookqa_fields),
        evaluation_splits=["validation"],
        metrics=CLOZE_METRICS,
    ),
]
