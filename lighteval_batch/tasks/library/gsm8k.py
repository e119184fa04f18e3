"""GSM8K: grade-school word problems."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def gsm8k_prompt(row: Row, task_name: str) -> Doc:
    return Doc(f"Question: {row['question']}\nAnswer:", [f" {row['answer']}"], gold_index=0)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="gsm8k",
        prompt_function=gsm8k_prompt,
        hf_repo="openai/gsm8k",
        hf_subset="main",
        evaluation_splits=["test"],
        few_shots_split="train",
        few_shots_select="random_sampling_from_train",
        generation_size=256,
        stop_sequence=["Question:"],
        metrics=[Metrics.expr_gold_metric],
        source="Cobbe et al. 2021",
        licence="MIT",
    )
]
