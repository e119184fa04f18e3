"""The words that an answer shares with the gold."""

from statistics import fmean

import numpy as np

from lighteval_batch.metrics.exact_match import TextComparison
from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.metrics.normalizers import as_number, drop_normalizer
from lighteval_batch.samples import Doc, ModelResponse, as_list


class F1_score(TextComparison):
    """Over the sets of words: a repeated word counts once."""

    def compute_one_item(self, gold: str, pred: str) -> float:
        expected, given = self._comparable(gold, pred)
        return _overlap(set(expected.split()), set(given.split()))


class DropMetrics(SampleLevelComputation):
    """DROP's `em` and `f1` (Dua et al. 2019). An answer is one span; a gold may have several."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> dict[str, float]:
        written = (doc.specific or {}).get("golds_no_preprocessing") or doc.get_golds()
        golds = [
            [_drop_span(span) for span in spans]
            for spans in map(as_list, written)
            if spans and spans[0].strip()
        ]
        answers = [_drop_span(text) for text in model_response.final_text]
        return {
            "em": fmean(any(set(spans) == {answer} for spans in golds) for answer in answers),
            "f1": fmean(
                max((_drop_f1(spans, answer) for spans in golds), default=0) for answer in answers
            ),
        }


def _drop_span(text: str) -> str:
    """As written if nothing is left, or a gold `A` would equal an empty answer."""
    return drop_normalizer(text) or text.strip()


def _drop_f1(spans: list[str], answer: str) -> float:
    given, best = set(answer.split()), 0.0
    for span in spans:
        expected = set(span.split())
        numbers = set(filter(as_number, expected))
        if not numbers or numbers & given:
            best = max(best, _overlap(expected, given))
    return float(np.rint(best / len(spans) * 100)) / 100


def _overlap(expected: set[str], given: set[str]) -> float:
    size = len(expected) + len(given)
    return 2 * len(expected & given) / size if size else 0.0
