"""XQuAD: questions whose answer is a span of a passage, in 12 languages."""

from lighteval_batch.metrics.text.benchmark_rules import on_final_words
from lighteval_batch.metrics.text.languages import language_tag
from lighteval_batch.metrics.text.multilingual import (
    MultilingualQuasiExactMatchMetric,
    MultilingualQuasiF1ScoreMetric,
)
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.questions import get_qa_prompt_function

LANGUAGES = "ara deu ell eng hin ron rus spa tha tur vie zho"


def xquad_fields(row: Row) -> Row:
    answers = list(filter(None, row["answers"]["text"]))
    return {"context": row["context"], "question": row["question"], "choices": answers}


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"xquad_{language}",
        prompt_function=get_qa_prompt_function(language, xquad_fields),
        hf_repo="google/xquad",
        hf_subset=f"xquad.{language_tag(language)}",
        evaluation_splits=["validation"],
        few_shots_split="validation",
        generation_size=400,
        stop_sequence=["\n"],
        metrics=[
            MultilingualQuasiExactMatchMetric(language, "prefix"),
            MultilingualQuasiF1ScoreMetric(language),
            on_final_words(MultilingualQuasiExactMatchMetric(language)),
        ],
        version=0,
        source="Artetxe, Ruder and Yogatama 2020",
        licence="CC BY-SA 4.0",
    )
    for language in LANGUAGES.split()
]
