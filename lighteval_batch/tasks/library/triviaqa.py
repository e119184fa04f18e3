"""TriviaQA without its evidence documents."""

from lighteval_batch.metrics.benchmark_rules import ALIAS_MATCH, on_final_words
from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.metrics.normalizers import harness_triviaqa_normalizer
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


def triviaqa_prompt(row: Row, task_name: str) -> Doc:
    """The golds are lighteval's, which `em` and the shots use. `qem` adds every alias."""
    aliases = sorted(row["answer"]["aliases"])
    stems = aliases[:1]
    for alias in aliases:
        stems += [] if alias.startswith(stems[-1]) else [alias]
    return Doc(
        query=f"Question: {row['question']}\nAnswer:",
        choices=[harness_triviaqa_normalizer(stem) for stem in stems],
        gold_index=list(range(len(stems))),
        specific={"aliases": aliases},
    )


TASKS_TABLE = [
    LightevalTaskConfig(
        name="triviaqa",
        prompt_function=triviaqa_prompt,
        hf_repo="mandarjoshi/trivia_qa",
        hf_subset="rc.nocontext",
        evaluation_splits=["validation"],
        few_shots_split="train",
        generation_size=20,
        stop_sequence=["\n", ".", ","],
        metrics=[Metrics.exact_match, ALIAS_MATCH, on_final_words(ALIAS_MATCH)],
        source="Joshi et al. 2017",
        licence="Apache-2.0",
    )
]
