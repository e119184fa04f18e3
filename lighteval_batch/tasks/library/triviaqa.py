"""TriviaQA without its evidence documents."""

from lighteval_batch.metrics.metric import SampleLevelMetric
from lighteval_batch.metrics.text.benchmark_rules import ALIAS_MATCH, on_final_words
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.metrics.text.normalizers import harness_triviaqa_normalizer
from lighteval_batch.samples import Doc, SamplingMethod
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

# The golds have been through this normalizer, so the answer must be too.
_EXACT_MATCH = SampleLevelMetric(
    "em",
    True,
    SamplingMethod.GENERATIVE,
    ExactMatches(normalize_pred=harness_triviaqa_normalizer, strip_strings=True),
)


def triviaqa_prompt(row: Row, task_name: str) -> Doc:
    """Builds a sample with lighteval's golds, for `em` and shots, and every alias, for `qem`."""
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
        metrics=[_EXACT_MATCH, ALIAS_MATCH, on_final_words(ALIAS_MATCH)],
        source="Joshi et al. 2017",
        licence="Apache-2.0",
    )
]
