"""MBPP: a short Python program, from a sentence and three tests. The paper's setting is mbpp|3."""

import re

from lighteval_batch.metrics.code.passes_tests import PassesTests, code_pass_at_1
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def mbpp_prompt(row: Row, task_name: str) -> Doc:
    tests = "\n".join(row["test_list"])
    query = (
        f"You are an expert Python programmer, and here is your task: {row['text']} "
        f"Your code should pass these tests:\n\n{tests}\n[BEGIN]\n"
    )
    defined = re.findall(r"^def\s+(\w+)", row["code"], re.MULTILINE)
    called = next((name for name in re.findall(r"\w+", tests) if name in defined), "")
    specific = {"entry_point": called, "tests": f"{row['test_setup_code']}\n{tests}"}
    return Doc(query, [f"{row['code']}\n[DONE]"], gold_index=0, specific=specific, gold_prefix="")


TASKS_TABLE = [
    LightevalTaskConfig(
        name="mbpp",
        prompt_function=mbpp_prompt,
        hf_repo="google-research-datasets/mbpp",
        hf_subset="full",
        hf_filter=lambda row: row["task_id"] != 1,  # the paper's shots are problems 2, 3 and 4
        evaluation_splits=["test"],
        few_shots_split="prompt",
        few_shots_select="sequential",
        generation_size=1024,
        stop_sequence=["[DONE]"],
        metrics=[code_pass_at_1(PassesTests(seconds=10))],
        version=0,
        source="Austin et al. 2021 (Google)",
        licence="CC BY 4.0",
    )
]
