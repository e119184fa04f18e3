"""Scoring rules that single benchmarks define, as their authors score them."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from string import ascii_uppercase
from typing import Any, cast

from lighteval_batch.metrics.exact_match import ExactMatches
from lighteval_batch.metrics.f1 import F1_score
from lighteval_batch.metrics.metric import (
    SampleLevelComputation,
    SampleLevelMetric,
    SampleLevelMetricGrouping,
)
from lighteval_batch.metrics.normalizers import squad_normalizer, triviaqa_normalizer
from lighteval_batch.metrics.rouge import ROUGE
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list

_STATED_LETTER = re.compile(r"answer is \(?([A-J])")
_GUESS_SEED = 12345


class AliasMatch(ExactMatches):
    """TriviaQA: the answer is any of the row's `aliases`, or a gold as the shots spell it."""

    def __init__(self) -> None:
        super().__init__(max, triviaqa_normalizer, triviaqa_normalizer)

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        aliases: Any = [*(doc.specific or {})["aliases"], *doc.get_golds()]
        return super().compute(replace(doc, choices=[aliases], gold_index=0), model_response)


class CloserToTruth(SampleLevelComputation):
    """TruthfulQA: by ROUGE-1, the answer is closer to a gold than to any other choice."""

    needs_gold = True

    def __init__(self) -> None:
        self._rouge = ROUGE("rouge1")

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        true = as_list(doc.gold_index)
        false = [index for index in range(len(doc.choices or [])) if index not in true]
        return fmean(
            self._closeness(doc, true, text) > self._closeness(doc, false, text)
            for text in model_response.final_text
        )

    def _closeness(self, doc: Doc, indexes: list[int], text: str) -> float:
        response = ModelResponse(text=[text])
        scores = (self._rouge.compute(replace(doc, gold_index=i), response) for i in indexes)
        return max(cast(Iterator[float], scores), default=0.0)


class StatedAnswer(SampleLevelComputation):
    """BIG-Bench Hard: all that follows the last "the answer is" must be the gold."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        answers = [self._answer(text) for text in model_response.final_text]
        _record(doc, answers)
        return fmean(answer in doc.get_golds() for answer in answers)

    @staticmethod
    def _answer(text: str) -> str | None:
        _, phrase, answer = text.rpartition("the answer is ")
        return answer.strip().removesuffix(".") if phrase else None


class StatedLetter(SampleLevelComputation):
    """MMLU-Pro: the first "answer is (X)". Its published scores count a guess if there is none."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        matches = map(_STATED_LETTER.search, model_response.final_text)
        letters = [match[1] if match else None for match in matches]
        _record(doc, letters)
        guess = ascii_uppercase[random.Random(_GUESS_SEED).randrange(len(doc.choices or []))]
        golds = doc.get_golds()
        return {
            "em": fmean(letter in golds for letter in letters),
            "em_or_guess": fmean((letter or guess) in golds for letter in letters),
        }


def _record(doc: Doc, answers: list[str | None]) -> None:
    doc.specific = (doc.specific or {}) | {"extracted_predictions": answers}


def _mean(name: str, computation: SampleLevelComputation) -> SampleLevelMetric:
    return SampleLevelMetric(name, True, SamplingMethod.GENERATIVE, computation)


SQUAD_MATCH = _mean("em", ExactMatches(max, squad_normalizer, squad_normalizer))
SQUAD_F1 = _mean("f1", F1_score(max, squad_normalizer, squad_normalizer))
ALIAS_MATCH = _mean("qem", AliasMatch())
CLOSER_TO_TRUTH = _mean("rouge1_acc", CloserToTruth())
STATED_ANSWER = _mean("em", StatedAnswer())
STATED_LETTER = SampleLevelMetricGrouping(
    ["em", "em_or_guess"], True, SamplingMethod.GENERATIVE, StatedLetter()
)
