"""PIQA: which of two ways reaches a physical goal."""

from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.library.lettered import common_sense_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def piqa_fields(row: Row) -> Row:
    options = [row["sol1"], row["sol2"]]
    return {"question": row["goal"], "choices": options, "gold_idx": int(row["label"])}


def piqa_prompt(row: Row, task_name: str) -> Doc:
    fields = piqa_fields(row)
    return common_sense_doc(fields["question"], fields["choices"], fields["gold_idx"])


_LETTERED = LightevalTaskConfig(
    name="piqa",
    prompt_function=piqa_prompt,
    hf_repo="ybisk/piqa",
    # The main branch holds a loading script, which `datasets` no longer runs.
    hf_revision="refs/convert/parquet",
    evaluation_splits=["validation"],  # the test split has no labels
    few_shots_split="train",
    generation_size=1,
    stop_sequence=["\n"],
    metrics=[Metrics.exact_match, Metrics.gpqa_instruct_metric],
    source="Bisk et al. 2020",
    licence="AFL-3.0",
)
TASKS_TABLE = [
    _LETTERED,
    replace(
        _LETTERED, name="piqa_cf", prompt_function=cloze_prompt(piqa_fields), metrics=CLOZE_METRICS
    ),
]
