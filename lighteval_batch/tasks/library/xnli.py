"""XNLI: inference in 15 languages. As in lighteval, the neutral rows are left out."""

from lighteval_batch.metrics.text.languages import language_tag
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.formulations import (
    ACCURACY,
    FORMULATIONS,
    PER_LENGTH,
    get_metrics_for_formulation,
)
from lighteval_batch.tasks.templates.questions import get_nli_prompt_function

LANGUAGES = "ara bul deu ell eng fra hin rus spa swa tha tur urd vie zho"
RELATIONS = {0: "entailment", 2: "contradiction"}  # by the dataset's label


def is_not_neutral(row: Row) -> bool:
    return row["label"] in RELATIONS


def xnli_fields(row: Row) -> Row:
    gold = list(RELATIONS).index(row["label"])
    return {"premise": row["premise"], "hypothesis": row["hypothesis"], "gold_idx": gold}


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"xnli_{language}_{name}",
        prompt_function=get_nli_prompt_function(
            language, xnli_fields, list(RELATIONS.values()), formulation
        ),
        hf_repo="facebook/xnli",
        hf_subset=language_tag(language),
        hf_filter=is_not_neutral,
        evaluation_splits=["validation"],
        few_shots_split="train",
        metrics=get_metrics_for_formulation(formulation, [ACCURACY, *PER_LENGTH]),
        version=0,
        source="Conneau et al. 2018 (Meta)",
        licence="CC BY-NC 4.0",
    )
    for language in LANGUAGES.split()
    for name, formulation in FORMULATIONS.items()
]
