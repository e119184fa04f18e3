"""ARC: grade-school science questions."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def arc_prompt(row: Row, task_name: str) -> Doc:
    options = row["choices"]
    return Doc(
        query=f"Question: {row['question']}\nAnswer:",
        choices=[f" {text}" for text in options["text"]],
        gold_index=options["label"].index(row["answerKey"]),
    )


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"arc:{level.lower()}",
        prompt_function=arc_prompt,
        hf_repo="allenai/ai2_arc",
        hf_subset=f"ARC-{level}",
        evaluation_splits=["test"],
        few_shots_split="train",
        few_shots_select="random_sampling_from_train",
        metrics=[Metrics.loglikelihood_acc],
        source="Clark et al. 2018",
        licence="CC BY-SA 4.0",
    )
    for level in ("Challenge", "Easy")
]
