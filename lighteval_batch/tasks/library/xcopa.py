"""XCOPA: which of two sentences is the cause or the effect of a third, in 11 languages."""

from lighteval_batch.metrics.text.languages import language_tag
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.continuations import get_copa_prompt_function
from lighteval_batch.tasks.templates.formulations import (
    FORMULATIONS,
    PER_LENGTH,
    get_metrics_for_formulation,
)

LANGUAGES = "est hti ind ita que swa tam tha tur vie zho"


def xcopa_fields(row: Row) -> Row:
    return {
        "context": row["premise"],
        "cause_effect": row["question"],
        "continuations": [row["choice1"], row["choice2"]],
        "gold_idx": int(row["label"]),
    }


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"xcopa_{language}_{name}",
        prompt_function=get_copa_prompt_function(language, xcopa_fields, formulation),
        hf_repo="cambridgeltl/xcopa",
        # lighteval's code for Haitian Creole is no ISO code.
        hf_subset="ht" if language == "hti" else language_tag(language),
        evaluation_splits=["test"],
        few_shots_split="validation",
        metrics=get_metrics_for_formulation(formulation, [*PER_LENGTH]),
        version=0,
        source="Ponti et al. 2020",
        licence="CC BY 4.0",
    )
    for language in LANGUAGES.split()
    for name, formulation in FORMULATIONS.items()
]
