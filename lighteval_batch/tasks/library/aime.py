"""AIME 2024 and 2025: thirty olympiad problems each, with integer answers."""

from lighteval_batch.config.generation import TaskSampling
from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_REQUEST = (
    "\nSolve the following math problem efficiently and clearly.  The last line of your response "
    "should be of the following format: 'Therefore, the final answer is: $\\boxed{ANSWER}$. I hope "
    "it is correct' (without quotes) where ANSWER is just the final number or expression that "
    "solves the problem. Think step by step before answering."
)
_SAMPLED = TaskSampling(temperature=0.6, top_p=0.95)


def aime_prompt(row: Row, task_name: str) -> Doc:
    return Doc(f"{_REQUEST}\n\n{row['problem']}\n", [str(row["answer"])], gold_index=0)


TASKS_TABLE = [
    LightevalTaskConfig(
        name=name + suffix,
        prompt_function=aime_prompt,
        hf_repo=dataset,
        hf_subset="default",
        hf_avail_splits=["train"],
        evaluation_splits=["train"],
        metrics=metrics,
        sampling=_SAMPLED if suffix else TaskSampling(),
        version=version,
        source="Mathematical Association of America",
        licence="Copyright MAA",
    )
    # The two years name their pass@1 differently in lighteval's results.
    for name, dataset, pass_at_1 in (
        ("aime24", "HuggingFaceH4/aime_2024", {"k": 1}),
        ("aime25", "yentinglin/aime_2025", {"k": 1, "n": 1}),
    )
    for suffix, version, metrics in (
        ("", 2, [Metrics.pass_at_k_math(pass_at_1), Metrics.avg_at_n_math({"n": 1})]),
        ("_avg", 2, [Metrics.avg_at_n_math({"n": 64})]),
        ("_gpassk", 1, [Metrics.g_pass_at_k_math({"k": 16, "n": 48})]),
    )
]
