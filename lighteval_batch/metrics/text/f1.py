"""The words that an answer shares with the gold."""

import re
from statistics import fmean

import numpy as np

from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.metrics.text.exact_match import TextComparison
from lighteval_batch.metrics.text.normalizers import as_number, drop_normalizer
from lighteval_batch.samples import Doc, ModelResponse, as_list


class F1_score(TextComparison):
    """Scores F1 over the sets of words, so a repeated word counts once."""

    def compute_one_item(self, gold: str, pred: str) -> float:
        expected, given = self._comparable(gold, pred)
        return _overlap(set(expected.split()), set(given.split()))


class DropMetrics(SampleLevelComputation):
    """DROP's `em` and `f1` (Dua et al. 2019). Spans are listed with commas."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        written = (doc.specific or {}).get("golds_no_preprocessing") or doc.get_golds()
        golds = [
            [_drop_span(span) for span in spans]
            for spans in map(as_list, written)
            if spans and spans[0].strip()
        ]
        answers = [_as_spans(text, golds) for text in model_response.final_text]
        return {
            "em": fmean(
                any(set(gold) == set(spans) for gold in golds for spans in ways) for ways in answers
            ),
            "f1": fmean(
                max((_drop_f1(gold, spans) for gold in golds for spans in ways), default=0)
                for ways in answers
            ),
        }


def _as_spans(text: str, golds: list[list[str]]) -> list[list[str]]:
    """Returns the ways to read an answer: as one span and, beside a gold of several, as a list."""
    whole = _drop_span(text)
    several = [gold for gold in golds if len(gold) > 1]
    if not several:
        return [[whole]]
    listed = [_drop_span(part) for part in re.split(r",? and |[,;] ", text)]
    # A span may hold a comma itself.
    return [[whole], listed, *(gold for gold in several if " ".join(gold) == whole)]


def _drop_span(text: str) -> str:
    """Normalizes a span, unless nothing is left: a gold `A` would equal an empty answer."""
    return drop_normalizer(text) or text.strip()


def _drop_f1(gold: list[str], answer: list[str]) -> float:
    """Returns the mean F1 of the best pairing of spans. A span without a partner scores 0."""
    scores = np.array([[_span_f1(expected, given) for given in answer] for expected in gold])
    if min(scores.shape) == 1:
        total = scores.max()
    else:
        from scipy.optimize import linear_sum_assignment

        total = scores[linear_sum_assignment(scores, maximize=True)].sum()
    return float(np.rint(total / max(scores.shape) * 100)) / 100


def _span_f1(gold: str, answer: str) -> float:
    expected, given = set(gold.split()), set(answer.split())
    numbers = set(filter(as_number, expected))
    return _overlap(expected, given) if not numbers or numbers & given else 0.0


def _overlap(expected: set[str], given: set[str]) -> float:
    size = len(expected) + len(given)
    return 2 * len(expected & given) / size if size else 0.0
