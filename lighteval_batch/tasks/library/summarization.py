"""XSum: a BBC article in one sentence."""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def xsum_prompt(row: Row, task_name: str) -> Doc:
    article = row["article"] if "article" in row else row["document"]  # HELM's name, the authors'
    query = f"Document: {article}\n\nA one-sentence summary of the above document is:"
    return Doc(query, [row["summary"]], gold_index=0)


TASKS_TABLE = [
    LightevalTaskConfig(
        name="summarization:xsum",
        prompt_function=xsum_prompt,
        hf_repo="lighteval/summarization",
        hf_subset="xsum",
        evaluation_splits=["test"],
        few_shots_split="train",
        generation_size=64,
        stop_sequence=["\n"],
        metrics=[Metrics.rouge1, Metrics.rouge2, Metrics.rougeL],
        source="Narayan, Cohen and Lapata 2018",
        licence="Copyright BBC, for research",
    )
]
