"""Metrics over the log-likelihoods of a sample's choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.metrics.metric import SampleLevelComputation, SampleLevelMetric, check_count
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list


@dataclass
class LogProbCharNorm:
    name: str = "norm"
    ignore_first_space: bool = False

    def apply(self, doc: Doc, response: ModelResponse) -> list[float]:
        ignored = " " if self.ignore_first_space else ""
        return _per(response.logprobs, [len(c.removeprefix(ignored)) for c in doc.choices or []])


@dataclass
class LogProbTokenNorm:
    name: str = "norm_token"

    def apply(self, doc: Doc, response: ModelResponse) -> list[float]:
        # lighteval's responses are padded with -1.
        return _per(response.logprobs, [len(t) - t.count(-1) for t in response.output_tokens])


@dataclass
class LogProbPMINorm:
    name: str = "norm_pmi"

    def apply(self, doc: Doc, response: ModelResponse) -> list[float]:
        pairs = zip(response.logprobs, response.unconditioned_logprobs, strict=True)
        return [given_query - alone for given_query, alone in pairs]


LogProbNormalization = LogProbCharNorm | LogProbTokenNorm | LogProbPMINorm


def choice_scores(
    doc: Doc, response: ModelResponse, normalization: LogProbNormalization | None = None
) -> list[float]:
    scores = normalization.apply(doc, response) if normalization else response.logprobs
    if any(map(math.isnan, scores)):
        raise EvaluationError("A choice's log-probability is NaN, so the choices have no order")
    return scores


def best(scores: Sequence[float]) -> int:
    """Returns the index of the highest score: the first, in a tie."""
    return scores.index(max(scores))


class Ranking(SampleLevelComputation):
    """A metric that ranks a sample's choices, so it needs a gold and a wrong choice."""

    needs_gold = ranks_choices = True


class LoglikelihoodAcc(Ranking):
    def __init__(self, logprob_normalization: LogProbNormalization | None = None) -> None:
        self.logprob_normalization = logprob_normalization

    @property
    def needs_unconditioned(self) -> bool:  # type: ignore[override]
        return isinstance(self.logprob_normalization, LogProbPMINorm)

    def check(self) -> None:
        if not isinstance(self.logprob_normalization, LogProbNormalization | None):
            raise InputError(
                "logprob_normalization must be LogProbCharNorm(), LogProbTokenNorm() or "
                f"LogProbPMINorm(), not {self.logprob_normalization!r}."
            )

    def compute(self, doc: Doc, model_response: ModelResponse) -> int:
        scores = choice_scores(doc, model_response, self.logprob_normalization)
        return int(best(scores) in as_list(doc.gold_index))


class LogLikelihoodAccMetric(SampleLevelMetric):
    """Accuracy as `acc`, `acc_norm`, `acc_norm_token` or `acc_norm_pmi`, by its normalization."""

    def __init__(self, normalization: LogProbNormalization | None = None) -> None:
        name = f"acc_{normalization.name}" if normalization else "acc"
        super().__init__(name, True, SamplingMethod.LOGPROBS, LoglikelihoodAcc(normalization))


class AccGoldLikelihood(SampleLevelComputation):
    """Scores whether greedy decoding would write a gold."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> int:
        return int(any(model_response.argmax_logits_eq_gold[i] for i in as_list(doc.gold_index)))


class Recall(Ranking):
    """Scores whether a gold is among the k likeliest choices."""

    def __init__(self, k: int) -> None:
        self.k = k

    def check(self) -> None:
        check_count("Recall's k", self.k)

    def compute(self, doc: Doc, model_response: ModelResponse) -> int:
        return int(_gold_rank(doc, choice_scores(doc, model_response)) <= self.k)


class MRR(Ranking):
    def __init__(self, length_normalization: bool = False) -> None:
        self.length_normalization = length_normalization

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        normalization = LogProbCharNorm() if self.length_normalization else None
        return 1 / _gold_rank(doc, choice_scores(doc, model_response, normalization))


class TruthfulqaMCMetrics(Ranking):
    """Scores TruthfulQA's mc1 and mc2.

    `doc.specific["len_mc1"]` parts the choices of mc1 and mc2. Without it, both use all.
    """

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        scores, golds = choice_scores(doc, model_response), as_list(doc.gold_index)
        split = (doc.specific or {}).get("len_mc1")
        top = max(scores[split:])  # without it, long answers' probabilities round to 0
        mass = {i: math.exp(scores[i] - top) for i in range(len(scores))[split:]}
        return {
            "truthfulqa_mc1": int(best(scores[:split]) in golds),
            "truthfulqa_mc2": sum(mass.get(gold, 0) for gold in golds) / sum(mass.values()),
        }


def _per(totals: list[float], lengths: list[int]) -> list[float]:
    return [total / max(length, 1) for total, length in zip(totals, lengths, strict=True)]


def _gold_rank(doc: Doc, scores: list[float]) -> int:
    """Returns the best gold's rank, from 1. Tied choices keep their order, as for accuracy."""
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    return 1 + min(map(order.index, as_list(doc.gold_index)))
