"""SuperGLUE's copy of BoolQ, by the log-likelihoods of yes and no."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def super_glue_boolq_prompt(row: Row, task_name: str) -> Doc:
    query = f"{row['passage']}\nQuestion: {row['question']}?\nAnswer:"
    return Doc(query, [" no", " yes"], gold_index=int(row["label"]))


TASKS_TABLE = [
    LightevalTaskConfig(
        name="super_glue:boolq",
        prompt_function=super_glue_boolq_prompt,
        hf_repo="aps/super_glue",
        hf_subset="boolq",
        evaluation_splits=["validation"],
        few_shots_split="train",
        metrics=[Metrics.loglikelihood_acc],
        source="Clark et al. 2019; Wang et al. 2019",
        licence="CC BY-SA 3.0",
    )
]
