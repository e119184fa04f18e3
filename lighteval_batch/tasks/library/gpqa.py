"""GPQA: graduate-level science. The Hub gives it only to accounts that accept its terms."""

import random
from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.lettered import letters_for, listing, reason_then_letter
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def gpqa_prompt(row: Row, task_name: str) -> Doc:
    options, gold_index = _options(row)
    lines = listing([option.strip() for option in options], ")")
    request = reason_then_letter(options)
    query = f"{request}\n\n{row['Question'].strip()}\n\n{lines}"
    return Doc(query, letters_for(options), gold_index, request)


def gpqa_mc_prompt(row: Row, task_name: str) -> Doc:
    options, gold_index = _options(row)
    query = f"{reason_then_letter(options)}\n\n{row['Question']}\n\n{listing(options, ')')}\n\n"
    return Doc(query, letters_for(options), gold_index)


def _options(row: Row) -> tuple[list[str], int]:
    wrong = [str(row[f"Incorrect Answer {number}"]) for number in (1, 2, 3)]
    place = random.randint(0, 3)  # seeded before each split
    return [*wrong[:place], str(row["Correct Answer"]), *wrong[place:]], place


_MAIN = LightevalTaskConfig(
    name="gpqa:main",
    prompt_function=gpqa_prompt,
    hf_repo="Idavidrein/gpqa",
    hf_subset="gpqa_main",
    hf_avail_splits=["train"],
    evaluation_splits=["train"],
    generation_size=32768,
    metrics=[Metrics.gpqa_instruct_metric],
    source="Rein et al. 2023",
    licence="CC BY 4.0",
)
TASKS_TABLE = [
    _MAIN,
    replace(_MAIN, name="gpqa:extended", hf_subset="gpqa_extended"),
    replace(
        _MAIN,
        name="gpqa:diamond",
        hf_subset="gpqa_diamond",
        metrics=[Metrics.gpqa_instruct_pass_at_k({"k": 1})],
        version=1,
    ),
    replace(
        _MAIN,
        name="gpqa:mc",
        prompt_function=gpqa_mc_prompt,
        few_shots_select="random_sampling",
        metrics=[Metrics.loglikelihood_acc],
    ),
]
