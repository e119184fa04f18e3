"""Social IQa: why people act as they do, and how they feel."""

from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def siqa_fields(row: Row) -> Row:
    return {
        "context": row["context"],
        "question": row["question"],
        "choices": [row[f"answer{letter}"] for letter in "ABC"],
        "gold_idx": int(row["label"]) - 1,
    }


TASKS_TABLE = [
    LightevalTaskConfig(
        name="siqa_cf",
        prompt_function=cloze_prompt(siqa_fields),
        # The copy that lm-eval reads, since allenai/social_i_qa needs a loading script.
        hf_repo="lighteval/siqa",
        evaluation_splits=["validation"],
        few_shots_split="train",
        metrics=CLOZE_METRICS,
        source="Sap et al. 2019",
        licence="CC BY 4.0",
    )
]
