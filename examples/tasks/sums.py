from lighteval_batch import Doc, LightevalTaskConfig, Metrics


def sums_prompt(row: dict, task_name: str) -> Doc:
    return Doc(
        query=f"Question: {row['problem']}\nAnswer:",
        choices=[f" The answer is {row['result']}."],
        gold_index=0,
    )


TASKS_TABLE = [
    LightevalTaskConfig(
        name="sums",
        prompt_function=sums_prompt,
        hf_repo="sums.jsonl",
        hf_avail_splits=["test"],
        evaluation_splits=["test"],
        generation_size=48,
        stop_sequence=["\n"],
        metrics=[Metrics.expr_gold_metric],
    )
]
