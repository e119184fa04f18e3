"""IFEval: prompts with instructions on the answer's form."""

from lighteval_batch.metrics.ifeval.accuracy import checks_of, ifeval_metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def ifeval_prompt(row: Row, task_name: str) -> Doc:
    specific = {"instructions_id_list": row["instruction_id_list"], "kwargs": row["kwargs"]}
    doc = Doc(row["prompt"], [""], gold_index=0, instruction="", specific=specific)
    checks_of(doc)  # refuses a bad row before any model runs
    return doc


TASKS_TABLE = [
    LightevalTaskConfig(
        name="ifeval",
        prompt_function=ifeval_prompt,
        hf_repo="google/IFEval",
        hf_subset="default",
        evaluation_splits=["train"],
        few_shots_split="train",
        few_shots_select="random_sampling",
        generation_size=1280,
        metrics=[ifeval_metrics],
        version=0,
        source="Zhou et al. 2023 (Google)",
        licence="Apache-2.0",
    )
]
