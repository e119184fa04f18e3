"""MATH-500: competition mathematics."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_REQUEST = (
    "Solve the following problem. The final line of your response MUST be of the following "
    'format:\n"ANSWER: $ANSWER" (without quotes) where $ANSWER is the final answer. '
    "Think step by step before answering."
)


def math_500_prompt(row: Row, task_name: str) -> Doc:
    return Doc(f"{_REQUEST}\n\n{row['problem']}", [f"ANSWER: {row['solution']}"], gold_index=0)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="math_500",
        prompt_function=math_500_prompt,
        hf_repo="HuggingFaceH4/MATH-500",
        hf_subset="default",
        hf_avail_splits=["test"],
        evaluation_splits=["test"],
        generation_size=32768,
        metrics=[Metrics.pass_at_k_math({"k": 1, "n": 1})],
        version=2,
        source="Hendrycks et al. 2021; Lightman et al. 2023",
        licence="MIT",
    )
]
