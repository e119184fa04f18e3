"""BoolQ on its authors' copy: a yes or no question on a passage, with the answer generated."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.metrics.text.benchmark_rules import SQUAD_MATCH
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def boolq_prompt(row: Row, task_name: str) -> Doc:
    query = f"Passage: {row['passage']}\nQuestion: {row['question']}?\nAnswer:"
    return Doc(query, [" No", " Yes"], gold_index=int(row["answer"]))


TASKS_TABLE = [
    LightevalTaskConfig(
        name="boolq_google",  # lighteval's `boolq` reads HELM's copy
        prompt_function=boolq_prompt,
        hf_repo="google/boolq",
        evaluation_splits=["validation"],
        few_shots_split="train",
        generation_size=5,
        stop_sequence=["\n", ".", ","],
        metrics=[SQUAD_MATCH, Metrics.expr_gold_metric],
        source="Clark et al. 2019",
        licence="CC BY-SA 3.0",
    )
]
