"""DROP: counting, sorting and arithmetic over a passage."""

from dataclasses import replace

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.metrics.text.benchmark_rules import on_final_words
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def drop_prompt(row: Row, task_name: str) -> Doc:
    first, others = row["answer"], row["validated_answers"]
    given = [(first["number"], first["spans"], first["date"])]
    given += zip(others["number"], others["spans"], others["date"], strict=True)
    answers = list(dict.fromkeys(_spans(*answer) for answer in given))
    space = " " if row.get("__few_shots") else ""
    return Doc(
        query=f"Passage: {row['passage']}\nQuestion: {row['question']}\nAnswer:",
        choices=[space + ", ".join(spans) for spans in answers],
        gold_index=list(range(len(answers))),
        specific={"golds_no_preprocessing": [list(spans) for spans in answers]},
    )


def _spans(number: str, spans: list[str], date: dict[str, str]) -> tuple[str, ...]:
    """Returns an answer's spans, from whichever of its three fields is filled."""
    if number != "":
        return (str(number),)
    return tuple(spans) or (f"{date['day']} {date['month']} {date['year']}".strip(),)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="drop",
        prompt_function=drop_prompt,
        hf_repo="lighteval/drop_harness",
        hf_subset="default",
        evaluation_splits=["validation"],
        few_shots_split="train",
        generation_size=250,
        stop_sequence=["Question:", "question:", "\n"],
        # lighteval's strict `em`, and the authors' F1.
        metrics=[
            Metrics.exact_match,
            replace(Metrics.drop, metric_name=["f1"]),
            on_final_words(Metrics.drop),
        ],
        version=1,
        source="Dua et al. 2019",
        licence="CC BY-SA 4.0",
    )
]
