"""LAMBADA: the last word of a passage from a novel."""

from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def lambada_prompt(row: Row, task_name: str) -> Doc:
    passage, _, word = row["text"].rpartition(" ")
    return Doc(passage, [f" {word}"], gold_index=0)


def lambada_cloze_prompt(row: Row, task_name: str) -> Doc:
    doc = lambada_prompt(row, task_name)
    doc.query += " ____. ->"
    return doc


_STANDARD = LightevalTaskConfig(
    name="lambada:standard",
    prompt_function=lambada_prompt,
    hf_repo="cimec/lambada",
    hf_subset="plain_text",
    evaluation_splits=["test"],
    few_shots_split="train",
    metrics=[Metrics.target_perplexity],
    source="Paperno et al. 2016",
    licence="CC BY 4.0",
)
TASKS_TABLE = [
    _STANDARD,
    replace(_STANDARD, name="lambada:standard_cloze", prompt_function=lambada_cloze_prompt),
    replace(
        _STANDARD,
        name="lambada_openai",  # outside the group, which keeps lighteval's members
        hf_repo="EleutherAI/lambada_openai",
        hf_subset="default",
        hf_avail_splits=["test"],
        few_shots_split=None,
        metrics=[Metrics.target_perplexity, Metrics.acc_golds_likelihood],
        source="Paperno et al. 2016; Radford et al. 2019",
        licence="Modified MIT and CC BY 4.0",
    ),
]
