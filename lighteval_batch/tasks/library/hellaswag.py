"""HellaSwag: the likeliest end of an everyday scene."""

import re
from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.lettered import lettered_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_WIKIHOW_MARKUP = re.compile(r"\[[^\]\n]*\]")


def hellaswag_prompt(row: Row, task_name: str) -> Doc:
    return lettered_doc("common sense", _scene(row), row["endings"], int(row["label"]))


def hellaswag_cf_prompt(row: Row, task_name: str) -> Doc:
    endings = [f" {_as_prose(ending)}" for ending in row["endings"]]
    return Doc(_as_prose(_scene(row)), endings, int(row["label"]))


def _scene(row: Row) -> str:
    return f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"


def _as_prose(text: str) -> str:
    return _WIKIHOW_MARKUP.sub("", text.strip().replace(" [title]", ". ")).replace("  ", " ")


_LETTERED = LightevalTaskConfig(
    name="hellaswag",
    prompt_function=hellaswag_prompt,
    hf_repo="Rowan/hellaswag",
    hf_subset="default",
    evaluation_splits=["validation"],
    few_shots_split="train",
    generation_size=1,
    stop_sequence=["\n"],
    metrics=[Metrics.exact_match, Metrics.gpqa_instruct_metric],
    source="Zellers et al. 2019",
    licence="MIT",
)
TASKS_TABLE = [
    _LETTERED,
    replace(
        _LETTERED,
        name="hellaswag_cf",
        prompt_function=hellaswag_cf_prompt,
        metrics=[Metrics.loglikelihood_acc, Metrics.loglikelihood_acc_norm],
    ),
]
