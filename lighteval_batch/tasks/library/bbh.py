"""BIG-Bench Hard on the authors' rows, answered directly (`bbh`) or after reasoning (`bbh_cot`).

The authors' three shots of each task are not in the dataset, so shots come from the other rows.
"""

from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.metrics.text.benchmark_rules import BIG_BENCH_ANSWER
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_DEDUCTION = "A logical deduction task which requires deducing the order of a sequence of objects."
_TRACKING = (
    "A task requiring determining the final positions of a set of objects given their initial "
    "positions and a description of a sequence of swaps."
)
_COUNTS = ("three", "five", "seven")
DESCRIPTIONS = {
    "boolean_expressions": "Evaluate the result of a random Boolean expression.",
    "causal_judgement": "Answer questions about causal attribution.",
    "date_understanding": "Infer the date from context.",
    "disambiguation_qa": "Clarify the meaning of sentences with ambiguous pronouns.",
    "dyck_languages": "Correctly close a Dyck-n word.",
    "formal_fallacies": "Distinguish deductively valid arguments from formal fallacies.",
    "geometric_shapes": "Name geometric shapes from their SVG paths.",
    "hyperbaton": "Order adjectives correctly in English sentences.",
    **{f"logical_deduction_{count}_objects": _DEDUCTION for count in _COUNTS},
    "movie_recommendation": "Recommend movies similar to the given list of movies.",
    "multistep_arithmetic_two": "Solve multi-step arithmetic problems.",
    "navigate": (
        "Given a series of navigation instructions, determine whether one would end up back at "
        "the starting point."
    ),
    "object_counting": (
        "Questions that involve enumerating objects and asking the model to count them."
    ),
    "penguins_in_a_table": "Answer questions about a table of penguins and their attributes.",
    "reasoning_about_colored_objects": (
        "Answer extremely simple questions about the colors of objects on a surface."
    ),
    "ruin_names": "Select the humorous edit that 'ruins' the input movie or musical artist name.",
    "salient_translation_error_detection": (
        "Detect the type of error in an English translation of a German source sentence."
    ),
    "snarks": "Determine which of two sentences is sarcastic.",
    "sports_understanding": (
        "Determine whether an artificially constructed sentence relating to sports is plausible "
        "or not."
    ),
    "temporal_sequences": (
        "Task description: Answer questions about which times certain events could have occurred."
    ),
    **{f"tracking_shuffled_objects_{count}_objects": _TRACKING for count in _COUNTS},
    "web_of_lies": "Evaluate a random boolean function expressed as a word problem.",
    "word_sorting": "Sort a list of words.",
}
# The authors' worked shots show this ending. Without them it has to be asked for.
_ENDING = 'End with "So the answer is X."'


def bbh_prompt(row: Row, task_name: str) -> Doc:
    return Doc(f"Q: {row['input']}\nA:", [row["target"]], 0, f"{_description(task_name)}\n")


def bbh_cot_prompt(row: Row, task_name: str) -> Doc:
    gold = f"So the answer is {row['target']}." if row.get("__few_shots") else row["target"]
    query = f"Q: {row['input']}\nA: Let's think step by step."
    return Doc(query, [gold], 0, f"{_description(task_name)} {_ENDING}\n")


def _description(task_name: str) -> str:
    return DESCRIPTIONS[task_name.partition(":")[2]]


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"{group}:{subset}",
        prompt_function=prompt,
        hf_repo="lukaemon/bbh",
        hf_subset=subset,
        hf_avail_splits=["test"],
        evaluation_splits=["test"],
        generation_size=size,
        stop_sequence=[stop],
        metrics=metrics,
        source="Suzgun et al. 2022",
        licence="MIT",
    )
    for group, prompt, size, stop, metrics in (
        ("bbh", bbh_prompt, 128, "\n\n", [Metrics.exact_match, BIG_BENCH_ANSWER]),
        ("bbh_cot", bbh_cot_prompt, 1024, "\n\nQ:", [replace(BIG_BENCH_ANSWER, metric_name="em")]),
    )
    for subset in DESCRIPTIONS
]
