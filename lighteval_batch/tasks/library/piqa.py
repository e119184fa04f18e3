"""PIQA: which of two ways reaches a physical goal."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.lettered import common_sense_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def piqa_prompt(row: Row, task_name: str) -> Doc:
    return common_sense_doc(row["goal"], [row["sol1"], row["sol2"]], int(row["label"]))


TASKS_TABLE = [
    LightevalTaskConfig(
        name="piqa",
        prompt_function=piqa_prompt,
        hf_repo="ybisk/piqa",
        # The main branch holds a loading script, which `datasets` no longer runs.
        hf_revision="refs/convert/parquet",
        evaluation_splits=["validation"],  # the test split has no labels
        few_shots_split="train",
        generation_size=1,
        stop_sequence=["\n"],
        metrics=[Metrics.exact_match, Metrics.gpqa_instruct_metric],
        source="Bisk et al. 2020",
        licence="AFL-3.0",
    )
]
