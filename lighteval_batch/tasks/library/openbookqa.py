"""OpenBookQA: elementary science that needs a fact and common sense."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.lettered import common_sense_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def openbookqa_prompt(row: Row, task_name: str) -> Doc:
    gold_index = "ABCD".index(row["answerKey"].strip())
    return common_sense_doc(row["question_stem"], row["choices"]["text"], gold_index)


TASKS_TABLE = [
    LightevalTaskConfig(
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
]
