"""Questions whose options are not shown, and are ranked by the log-likelihoods of their texts.

The prompts and the two scores for length are those of SmolLM3's evaluation.
"""

from lighteval_batch.tasks.templates.adapters import Adapter, PromptFunction
from lighteval_batch.tasks.templates.formulations import ACCURACY, PER_LENGTH, CFFormulation
from lighteval_batch.tasks.templates.questions import get_mcq_prompt_function

CLOZE_METRICS = ACCURACY, *PER_LENGTH


def cloze_prompt(fields: Adapter, language: str = "eng") -> PromptFunction:
    return get_mcq_prompt_function(language, fields, CFFormulation())
