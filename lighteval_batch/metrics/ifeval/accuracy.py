"""The four scores: by prompt and by instruction, strict and loose."""

import inspect
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np

from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.ifeval import instructions
from lighteval_batch.metrics.ifeval.instructions import INSTRUCTIONS, RELATIONS
from lighteval_batch.metrics.metric import SampleLevelComputation, SampleLevelMetricGrouping
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list


class IFEvalMetrics(SampleLevelComputation):
    time_limit = 10

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, Any]:
        """Returns the four scores of a sample.

        With several answers, each verdict is the share of them that obey.
        """
        checks, answers = checks_of(doc), model_response.final_text
        mean: Callable[..., Any] = fmean if len(answers) > 1 else itemgetter(0)
        scores: dict[str, Any] = {}
        for mode, forms in (("strict", as_list), ("loose", _loosened)):
            obeyed = [
                [any(check(text) for text in texts if text.strip()) for check in checks]
                for texts in map(forms, answers)
            ]
            scores[f"prompt_level_{mode}_acc"] = mean([int(all(verdicts)) for verdicts in obeyed])
            scores[f"inst_level_{mode}_acc"] = list(map(mean, zip(*obeyed, strict=True)))
        return scores

    def load(self) -> None:
        instructions.load()


def checks_of(doc: Doc) -> list[Callable[[str], bool]]:
    specific = doc.specific or {}
    pairs = zip(specific["instructions_id_list"], specific["kwargs"], strict=True)
    return [_check(name, settings) for name, settings in pairs]


def _check(name: str, columns: dict[str, Any]) -> Callable[[str], bool]:
    if name not in INSTRUCTIONS:
        raise InputError(f"Unknown instruction {name!r}. {suggestion(name, INSTRUCTIONS)}")
    settings = {key: value for key, value in columns.items() if value is not None}
    _, *needed = inspect.signature(INSTRUCTIONS[name]).parameters
    if settings.keys() != set(needed):
        raise InputError(f"The instruction {name} takes {needed}, and has {list(settings)}.")
    for key, value in settings.items():
        if key.endswith("relation") and value not in RELATIONS:
            raise InputError(f"Unknown {key} {value!r}. {suggestion(value, RELATIONS)}")
    return partial(INSTRUCTIONS[name], **settings)


def _loosened(answer: str) -> list[str]:
    """Returns the answer with and without its first line, its last line and its stars."""
    lines = answer.split("\n")
    cuts = [answer, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    return list(dict.fromkeys(cuts + [cut.replace("*", "") for cut in cuts]))


def share_of_instructions(rows: list[Any]) -> float:
    """Returns the share of all rows' instructions that are obeyed.

    A row that ran out of time has a 0 in place of its list.
    """
    verdicts = [verdict for row in rows for verdict in as_list(row)]
    return sum(verdicts) / len(verdicts)


_AGGREGATIONS = {
    f"{level}_level_{mode}_acc": aggregation
    for mode in ("strict", "loose")
    for level, aggregation in (("prompt", np.mean), ("inst", share_of_instructions))
}
ifeval_metrics = SampleLevelMetricGrouping(
    list(_AGGREGATIONS), True, SamplingMethod.GENERATIVE, IFEvalMetrics(), _AGGREGATIONS
)
