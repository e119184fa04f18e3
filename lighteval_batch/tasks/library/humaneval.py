"""HumanEval: a Python function's body, from its signature and docstring."""

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.code.passes_tests import PassesTests, code_pass_at_1
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")


def humaneval_prompt(row: Row, task_name: str) -> Doc:
    if row.get("__few_shots"):
        raise InputError(f"HumanEval has no rows to serve as shots. Write '{task_name}|0'.")
    stub, name = row["prompt"], row["entry_point"]
    specific = {"stub": stub, "entry_point": name, "tests": f"{row['test']}\ncheck({name})"}
    return Doc(stub, [row["canonical_solution"]], gold_index=0, specific=specific)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="humaneval",
        prompt_function=humaneval_prompt,
        hf_repo="openai/openai_humaneval",
        hf_subset="openai_humaneval",
        hf_avail_splits=["test"],
        evaluation_splits=["test"],
        generation_size=1024,
        stop_sequence=_STOPS,
        metrics=[code_pass_at_1(PassesTests(seconds=3, body_ends=_STOPS))],
        version=0,
        source="Chen et al. 2021 (OpenAI)",
        licence="MIT",
    )
]
