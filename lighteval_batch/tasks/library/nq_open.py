"""Natural Questions, open-domain: search queries with short answers, asked closed-book."""

from lighteval_batch.metrics.text.benchmark_rules import SQUAD_F1, SQUAD_MATCH, on_final_words
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def nq_open_prompt(row: Row, task_name: str) -> Doc:
    answers = row["answer"]
    return Doc(f"Question: {row['question']}?\nAnswer:", answers, list(range(len(answers))))


TASKS_TABLE = [
    LightevalTaskConfig(
        name="nq_open",  # lighteval's `natural_questions` reads other rows
        prompt_function=nq_open_prompt,
        hf_repo="google-research-datasets/nq_open",
        hf_subset="nq_open",
        evaluation_splits=["validation"],
        few_shots_split="train",
        generation_size=32,
        stop_sequence=["\n"],
        metrics=[SQUAD_MATCH, SQUAD_F1, on_final_words(SQUAD_MATCH)],
        source="Kwiatkowski et al. 2019; Lee et al. 2019",
        licence="CC BY-SA 3.0",
    )
]
