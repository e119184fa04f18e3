"""CommonsenseQA: questions on everyday concepts, with five options."""

from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def commonsenseqa_fields(row: Row) -> Row:
    options = row["choices"]
    gold_index = options["label"].index(row["answerKey"].strip())
    return {"question": row["question"], "choices": options["text"], "gold_idx": gold_index}


TASKS_TABLE = [
    LightevalTaskConfig(
        name="commonsenseqa_cf",
        prompt_function=cloze_prompt(commonsenseqa_fields),
        hf_repo="tau/commonsense_qa",
        hf_subset="default",
        evaluation_splits=["validation"],  # the test split has no labels
        few_shots_split="train",
        metrics=CLOZE_METRICS,
        source="Talmor et al. 2019",
        licence="MIT",
    )
]
