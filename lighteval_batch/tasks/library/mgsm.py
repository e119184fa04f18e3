"""MGSM: 250 of GSM8K's problems in 11 languages, answered without working.

Exact match fails an answer with a unit, so `number_match` stands beside it.
"""

from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.text.languages import language_tag
from lighteval_batch.metrics.text.multilingual import MultilingualQuasiExactMatchMetric
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.questions import get_qa_prompt_function

LANGUAGES = "ben deu eng fra jpn rus spa swa tel tha zho"


def mgsm_fields(row: Row) -> Row:
    return {"question": row["question"], "choices": [row["answer_number"]]}


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"mgsm_{language}",
        prompt_function=get_qa_prompt_function(language, mgsm_fields),
        hf_repo="juletxara/mgsm",
        hf_subset=language_tag(language),
        evaluation_splits=["test"],
        few_shots_split="train",
        generation_size=25,
        stop_sequence=["\n"],
        metrics=[MultilingualQuasiExactMatchMetric(language), NUMBER_MATCH],
        version=0,
        source="Shi et al. 2022 (Google); Cobbe et al. 2021",
        licence="CC BY 4.0",
    )
    for language in LANGUAGES.split()
]
