"""WinoGrande: which of two words fills the gap."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def winogrande_prompt(row: Row, task_name: str) -> Doc:
    before, _, after = row["sentence"].partition("_")
    choices = [f"{row[option]} {after.strip()}" for option in ("option1", "option2")]
    return Doc(before, choices, gold_index=int(row["answer"]) - 1)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="winogrande",
        prompt_function=winogrande_prompt,
        hf_repo="allenai/winogrande",
        hf_subset="winogrande_xl",
        evaluation_splits=["validation"],
        few_shots_split="train",
        few_shots_select="random_sampling",
        metrics=[Metrics.loglikelihood_acc],
        source="Sakaguchi et al. 2020",
        licence="CC BY",
    )
]
