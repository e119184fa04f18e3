"""Compares generated text with the gold text."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from lighteval_batch.metrics.metric import SampleLevelComputation, check_function, one_of
from lighteval_batch.metrics.text.normalizers import Normalizer
from lighteval_batch.samples import Doc, ModelResponse

MATCHES: dict[str, Callable[[str, str], bool]] = {
    "full": str.__eq__,
    "prefix": str.startswith,
    "suffix": str.endswith,
}


@dataclass(eq=False, repr=False)  # a subclass may have settings that are no fields
class TextComparison(SampleLevelComputation):
    """A metric that compares each answer's text with each gold's.

    `aggregation_function` combines one answer's scores for the golds. Answers are averaged.
    """

    needs_gold = True

    aggregation_function: Callable[[list[float]], float] = max
    normalize_gold: Normalizer | None = None
    normalize_pred: Normalizer | None = None
    strip_strings: bool = False

    def check(self) -> None:
        check_function("aggregation_function", self.aggregation_function)
        for name in "normalize_gold", "normalize_pred":
            if (normalize := getattr(self, name)) is not None:
                check_function(name, normalize)

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        golds = doc.get_golds()
        return fmean(
            self.aggregation_function([self.compute_one_item(gold, text) for gold in golds])
            for text in model_response.final_text
        )

    def compute_one_item(self, gold: str, pred: str) -> float:
        raise NotImplementedError

    def vote(self, doc: Doc, text: str) -> str:
        """Returns what the answer counts as in a majority vote."""
        return self._comparable(doc.get_golds()[0], text)[1]

    def _comparable(self, gold: str, pred: str) -> tuple[str, str]:
        """Normalizes a gold and an answer.

        A gold that normalizes to nothing, such as `%`, is compared as it is written.
        """
        expected = self._normal(gold, self.normalize_gold)
        if not expected.strip():
            return gold.strip(), pred.strip()
        return expected, self._normal(pred, self.normalize_pred)

    def _normal(self, text: str, normalize: Normalizer | None) -> str:
        text = text.strip() if self.strip_strings else text
        return normalize(text) if normalize else text


@dataclass(eq=False, repr=False)
class ExactMatches(TextComparison):
    type_exact_match: str = "full"

    def check(self) -> None:
        super().check()
        one_of("type_exact_match", self.type_exact_match, MATCHES)

    def compute_one_item(self, gold: str, pred: str) -> float:
        if not pred.strip():
            return 0
        expected, given = self._comparable(gold, pred)
        return int(bool(expected) and MATCHES[self.type_exact_match](given, expected))
