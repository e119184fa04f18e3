"""MMLU-Pro: harder exam questions with up to ten options.

`mmlu_pro` has lighteval's prompt, but offers each question's own letters. `mmlu_pro_cot` has the
authors' prompt, worked shots and scoring. `mmlu_pro_cf` ranks the options' texts.
"""

from collections.abc import Callable
from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.metrics.text.benchmark_rules import STATED_LETTER
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.library.lettered import letters_for, listing, reason_then_letter
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

CATEGORIES = """
    biology business chemistry computer_science economics engineering health history law math
    other philosophy physics psychology
"""
_DATASET, _SOURCE = "TIGER-Lab/MMLU-Pro", "Wang et al. 2024"
_THINK = "Let's think step by step."


def mmlu_pro_prompt(row: Row, task_name: str) -> Doc:
    options = _options(row)
    request = reason_then_letter(options)
    query = f"{request}\n\n{row['question']}\n\n{listing(options, ':')}\n\nAnswer:"
    return Doc(query, letters_for(options), row["answer_index"])


def mmlu_pro_cot_prompt(row: Row, task_name: str) -> Doc:
    instruction = (
        f"The following are multiple choice questions (with answers) about {row['category']}. "
        'Think step by step and then output the answer in the format of "The answer is (X)" at '
        "the end.\n"
    )
    options = _options(row)
    query = f"Question: {row['question']}\nOptions: {listing(options)}\nAnswer: {_THINK}"
    if row.get("__few_shots"):
        reasoning = row["cot_content"].removeprefix("A: ").removeprefix(_THINK)
        return Doc(query, [reasoning], 0, instruction)
    return Doc(query, letters_for(options), row["answer_index"], instruction)


def mmlu_pro_fields(row: Row) -> Row:
    return {"question": row["question"], "choices": _options(row), "gold_idx": row["answer_index"]}


def _options(row: Row) -> list[str]:
    """Returns a row's options, without those that pad the validation split to ten."""
    return [option for option in row["options"] if option != "N/A"]


def _is_about(category: str) -> Callable[[Row], bool]:
    return lambda row: row["category"] == category


_LETTERED = LightevalTaskConfig(
    name="mmlu_pro",
    prompt_function=mmlu_pro_prompt,
    hf_repo=_DATASET,
    hf_subset="default",
    hf_revision="3373e0b32277875b8db2aa555a333b78a08477ea",  # the one that lighteval reads
    evaluation_splits=["test"],
    few_shots_split="validation",
    metrics=[Metrics.gpqa_instruct_metric],
    version=1,
    source=_SOURCE,
    licence="MIT",
)
TASKS_TABLE = [
    _LETTERED,
    replace(
        _LETTERED,
        name="mmlu_pro_cf",
        prompt_function=cloze_prompt(mmlu_pro_fields),
        metrics=CLOZE_METRICS,
        version=0,
    ),
    *(
        LightevalTaskConfig(
            name=f"mmlu_pro_cot:{category}",
            prompt_function=mmlu_pro_cot_prompt,
            hf_repo=_DATASET,
            hf_subset="default",
            hf_filter=_is_about(category.replace("_", " ")),
            evaluation_splits=["test"],
            few_shots_split="validation",
            few_shots_select="sequential",
            generation_size=4000,
            stop_sequence=["Question:"],
            metrics=[STATED_LETTER],
            source=_SOURCE,
            licence="MIT",
        )
        for category in CATEGORIES.split()
    ),
]
