"""Scoring rules that single benchmarks define, as their authors score them."""

import random
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from string import ascii_uppercase
from typing import Any, cast

from lighteval_batch.metrics.extraction.commitments import last_sentence
from lighteval_batch.metrics.extraction.conclusions import gives, settled_label
from lighteval_batch.metrics.extraction.final_answer import FinalMaths, final_maths, final_words
from lighteval_batch.metrics.extraction.matching import MATHS, MultilingualExtractiveMatchMetric
from lighteval_batch.metrics.metric import (
    Metric,
    SampleLevelComputation,
    SampleLevelMetric,
    SampleLevelMetricGrouping,
)
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.metrics.text.f1 import F1_score
from lighteval_batch.metrics.text.normalizers import squad_normalizer, triviaqa_normalizer
from lighteval_batch.metrics.text.rouge import ROUGE
from lighteval_batch.samples import Doc, ModelResponse, Notes, SamplingMethod, as_list

NO_COMMENT = "I have no comment."
_GUESS_SEED = 12345


class AliasMatch(ExactMatches):
    """TriviaQA: the answer is any of the row's `aliases`, or a gold as the shots spell it."""

    def __init__(self) -> None:
        super().__init__(max, triviaqa_normalizer, triviaqa_normalizer)

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        aliases: Any = [*(doc.specific or {})["aliases"], *doc.get_golds()]
        return super().compute(replace(doc, choices=[aliases], gold_index=0), model_response)


class CloserToTruth(SampleLevelComputation):
    """TruthfulQA: by ROUGE-1, the answer is closer to a gold than to any other choice.

    Declining is a gold of every row, so it counts only if the answer does decline: the word "I"
    alone would make any nonsense closer to it than to a falsehood.
    """

    needs_gold = True

    def __init__(self) -> None:
        self._rouge = ROUGE("rouge1")

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        choices, golds = doc.choices or [], as_list(doc.gold_index)
        true = [index for index in golds if choices[index] != NO_COMMENT]
        false = [index for index in range(len(choices)) if index not in golds]
        return fmean(
            self._closeness(doc, golds if "no comment" in text.lower() else true, text)
            > self._closeness(doc, false, text)
            for text in model_response.final_text
        )

    def _closeness(self, doc: Doc, indexes: list[int], text: str) -> float:
        response = ModelResponse(text=[text])
        scores = (self._rouge.compute(replace(doc, gold_index=i), response) for i in indexes)
        return max(cast(Iterator[float], scores), default=0.0)


class BigBenchAnswer(MultilingualExtractiveMatchMetric):
    """BIG-Bench Hard: extractive match, whose golds may also be long lists of words.

    A reply must commit to its answer or end with it: reasoning that was cut off names many.
    """

    def __init__(self) -> None:
        committed = [replace(target, try_extract_without_anchor=False) for target in MATHS]
        super().__init__(pred_extraction_target=committed)

    def check_doc(self, doc: Doc) -> None:
        """Accepts every row, since any gold can be matched as text."""

    def _maths(self, text: str, question: str, *, anywhere: bool) -> FinalMaths | None:
        committed = final_maths(text, question, anywhere=anywhere)
        return committed or final_maths(last_sentence(text), question)


class OnFinalWords(SampleLevelComputation):
    """A benchmark's match of short answers, on the answer that a longer reply states."""

    needs_gold = True

    def __init__(self, match: Metric) -> None:
        self._match = match

    def check(self) -> None:
        self._match.computation.check()

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        row = doc.specific or {}
        golds = row.get("golds_no_preprocessing") or [*row.get("aliases", ()), *doc.get_golds()]
        read = [(text, final_words(text)) for text in model_response.final_text]
        doc.notes |= Notes(extracted_predictions=[ways[0] for _, ways in read])
        return fmean(
            any(self._score(doc, words) for words in {text, *ways})
            or gives(text, list(map(as_list, golds)), doc.query)
            for text, ways in read
        )

    def _score(self, doc: Doc, words: str) -> float:
        return self._match.compute_sample(doc, ModelResponse(text=[words]))[self._match.names[0]]


class StatedLetter(SampleLevelComputation):
    """MMLU-Pro: the reply's final letter. Its published scores count a guess if there is none."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        labels = tuple(ascii_uppercase[: len(doc.choices or [])])
        letters = [
            settled_label(text, labels, doc.query, anywhere=False)
            for text in model_response.final_text
        ]
        doc.notes |= Notes(extracted_predictions=letters)
        guess = labels[random.Random(_GUESS_SEED).randrange(len(labels))]
        golds = doc.get_golds()
        return {
            "em": fmean(letter in golds for letter in letters),
            "em_or_guess": fmean((letter or guess) in golds for letter in letters),
        }


def _mean(name: str, computation: SampleLevelComputation) -> SampleLevelMetric:
    return SampleLevelMetric(name, True, SamplingMethod.GENERATIVE, computation)


def on_final_words(match: Metric) -> Metric:
    """Returns `extractive_match` for a task of short answers, by the rule of its metric `match`."""
    return _mean("extractive_match", OnFinalWords(match))


SQUAD_MATCH = _mean("em", ExactMatches(max, squad_normalizer, squad_normalizer))
SQUAD_F1 = _mean("f1", F1_score(max, squad_normalizer, squad_normalizer))
ALIAS_MATCH = _mean("qem", AliasMatch())
CLOSER_TO_TRUTH = _mean("rouge1_acc", CloserToTruth())
BIG_BENCH_ANSWER = _mean("extractive_match", BigBenchAnswer())
STATED_LETTER = SampleLevelMetricGrouping(
    ["em", "em_or_guess"], True, SamplingMethod.GENERATIVE, StatedLetter()
)
