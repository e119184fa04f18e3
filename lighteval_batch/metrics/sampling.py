"""Metrics over several answers to one prompt."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.each_answer import AnswerScores, Scored
from lighteval_batch.metrics.metric import (
    Metric,
    SampleLevelComputation,
    check_count,
    check_function,
    one_of,
)
from lighteval_batch.metrics.text.exact_match import MATCHES
from lighteval_batch.metrics.text.normalizers import NORMALIZERS, Normalizer
from lighteval_batch.samples import NO_NOTES, Doc, ModelResponse, as_list

_SCORES = AnswerScores()


def pass_at_k(n: int, right: int, k: int) -> float:
    """Returns the chance that k of the n answers hold a right one (Chen et al. 2021)."""
    if k > n:
        raise InputError(f"pass@{k} needs {k} answers to each row, and there are {n}.")
    return 1 - math.comb(n - right, k) / math.comb(n, k)


def _of_scorer(name: str) -> Any:
    """Makes a property that a sampling metric takes from its scoring function."""
    default = getattr(SampleLevelComputation, name)
    return property(lambda self: getattr(self.sample_scoring_function, name, default))


class SamplingMetric(SampleLevelComputation):
    """A metric over a sample's first `n` answers, or all.

    With an `n` of 1 it is their mean score.

    `sample_scoring_function` scores one answer: a computation, a function of the doc and the
    response, or "full" (the default), "prefix" or "suffix" for exact match.
    """

    runs_code, time_limit = _of_scorer("runs_code"), _of_scorer("time_limit")
    shared_modules = _of_scorer("shared_modules")

    def __init__(
        self,
        n: int | None = None,
        *,
        normalize: Normalizer | str | None = None,
        strip_strings: bool = False,
        sample_scoring_function: Any = None,
    ) -> None:
        self.n, self.normalize, self.strip_strings = n, normalize, strip_strings
        self.sample_scoring_function = sample_scoring_function

    @property
    def needs_gold(self) -> bool:  # type: ignore[override]
        scorer = self.sample_scoring_function
        return getattr(scorer, "needs_gold", isinstance(scorer, str | None))

    def num_samples(self) -> int:
        return self.n or 1

    def check(self) -> None:
        scorer = self.sample_scoring_function
        if self.n is not None:
            check_count("A metric's n", self.n)
        if isinstance(self.normalize, str):
            one_of("normalize", self.normalize, NORMALIZERS)
        elif self.normalize:
            check_function("normalize", self.normalize)
        if isinstance(scorer, SampleLevelComputation):
            scorer.check()
        elif isinstance(scorer, Metric):
            raise InputError("sample_scoring_function is a whole metric. Give its sample_level_fn.")
        elif isinstance(scorer, type):
            raise InputError(f"sample_scoring_function is a class. Give {scorer.__name__}().")
        elif isinstance(scorer, str):
            one_of("sample_scoring_function", scorer, MATCHES)
        elif scorer is not None:
            check_function("sample_scoring_function", scorer, 2)

    def check_doc(self, doc: Doc) -> None:
        scorer = self.sample_scoring_function
        if isinstance(scorer, SampleLevelComputation):
            scorer.check_doc(replace(doc, choices=self._choices(doc)) if self.normalize else doc)

    def load(self) -> None:
        if isinstance(self.sample_scoring_function, SampleLevelComputation):
            self.sample_scoring_function.load()

    def preprocess(self, text: str) -> str:
        normalize = self.normalize
        text = text.strip() if self.strip_strings else text
        normalize = NORMALIZERS[normalize] if isinstance(normalize, str) else normalize
        return normalize(text) if normalize and text else text

    def answers(self, doc: Doc, response: ModelResponse) -> list[str]:
        scorer, needed = self.sample_scoring_function, self.num_samples()
        reads = callable(getattr(scorer, "readable_texts", None))
        texts = scorer.readable_texts(doc, response) if reads else response.final_text
        if len(texts) < needed:
            raise InputError(f"The metric needs {needed} answers, and there are {len(texts)}")
        return [self.preprocess(text) for text in texts[: None if self.n == 1 else self.n]]

    def scores(self, doc: Doc, answers: list[str]) -> list[float]:
        return [score for score, _ in self._scored(doc, answers)]

    def _scored(self, doc: Doc, answers: list[str]) -> list[Scored]:
        scorer = self.sample_scoring_function
        if isinstance(scorer, str | None):
            matches, golds = MATCHES[scorer or "full"], list(map(self.preprocess, doc.get_golds()))
            return [(any(matches(text, gold) for gold in golds), NO_NOTES) for text in answers]
        return _SCORES.get(scorer, doc, self._choices(doc), answers)

    def _choices(self, doc: Doc) -> list[Any]:
        return [self.preprocess(c) if isinstance(c, str) else c for c in doc.choices or []]


class AvgAtN(SamplingMetric):
    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        return fmean(self.scores(doc, self.answers(doc, model_response)))


class MajAtN(SamplingMetric):
    """Scores by the commonest answer's score; in a tie, the first seen.

    An empty answer has no vote.

    Answers are the same if the scoring function's `vote(doc, text)` is; without that method, if it
    extracts the same from them; else if their texts are.
    """

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        answers = self.answers(doc, model_response)
        if self.n == 1:
            return fmean(self.scores(doc, answers))
        scores, notes = zip(*self._scored(doc, answers), strict=True)
        vote = getattr(self.sample_scoring_function, "vote", None)
        read = [note.extracted_predictions for note in notes]
        votes = [
            vote(doc, text) if vote else text if found is None else next(iter(found), None)
            for text, found in zip(answers, read, strict=True)
        ]
        tally = Counter(v for v in votes if v not in (None, ""))
        return float(scores[votes.index(tally.most_common(1)[0][0])]) if tally else 0.0


class PassAtK(SamplingMetric):
    def __init__(self, k: Any = None, n: int | None = None, **scoring: Any) -> None:
        super().__init__(n, **scoring)
        self.k = k

    def num_samples(self) -> int:
        return self.n or max(as_list(self.k), default=1)

    def check(self) -> None:
        super().check()
        for k in self._ks():
            check_count("pass@k's k", k)
            if self.n and k > self.n:
                raise InputError(f"pass@{k} needs {k} answers to each row, and n is {self.n}.")

    def compute(self, doc: Doc, model_response: ModelResponse) -> Any:
        scores = self.scores(doc, self.answers(doc, model_response))
        return pass_at_k(len(scores), scores.count(1), self.k)

    def _ks(self) -> list[Any]:
        return [self.k]


class GPassAtK(PassAtK):
    """Scores the chance that at least a share of k answers is right (Liu et al. 2024)."""

    def __init__(
        self,
        k: int | list[int] | None = None,
        n: int | None = None,
        thresholds: Sequence[float] = (0.0, 0.25, 0.5, 0.75, 1.0),
        name_prefix: str | None = None,
        **scoring: Any,
    ) -> None:
        super().__init__(k, n, **scoring)
        self.thresholds, self.name_prefix = thresholds, name_prefix

    def check(self) -> None:
        super().check()
        if not all(isinstance(share, int | float) and 0 <= share <= 1 for share in self._shares()):
            raise InputError(f"thresholds are shares from 0 to 1, not {self.thresholds!r}.")

    @property
    def metric_names(self) -> list[str]:
        stem = f"{self.name_prefix}_g-pass@" if self.name_prefix else "g-pass@"
        return [
            name
            for k in self._ks()
            for name in (*(f"{stem}{k}_{share}" for share in self._shares()), f"m{stem}{k}")
        ]

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        scores, values = self.scores(doc, self.answers(doc, model_response)), []
        right, wrong = scores.count(1), len(scores) - scores.count(1)
        for k in self._ks():
            ways = [math.comb(right, hits) * math.comb(wrong, k - hits) for hits in range(k + 1)]
            at_least = [sum(ways[hits:]) / sum(ways) for hits in range(k + 1)]
            values += [at_least[max(math.ceil(k * share), 1)] for share in self._shares()]
            values.append(2 * sum(at_least[math.ceil(k / 2) + 1 :]) / k)
        return dict(zip(self.metric_names, values, strict=True))

    def _ks(self) -> list[Any]:
        return as_list(self.k) or [None]

    def _shares(self) -> list[Any]:
        return list(self.thresholds) if isinstance(self.thresholds, Iterable) else [self.thresholds]
