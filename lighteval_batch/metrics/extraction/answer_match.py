"""Whether one sampled answer is right, for pass@k and maj@n where the task names no rule."""

from collections.abc import Hashable

from lighteval_batch.metrics.extraction.extractive import MultilingualExtractiveMatchMetric
from lighteval_batch.metrics.extraction.golds import is_maths_or_letter
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.samples import Doc, ModelResponse


class AnswerMatch(MultilingualExtractiveMatchMetric):
    """Extractive match where the gold is a number, LaTeX or a letter, else exact match."""

    def __init__(self) -> None:
        super().__init__(precision=5)

    def check_doc(self, doc: Doc) -> None:
        """Any gold can be matched as text."""

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        if all(map(is_maths_or_letter, doc.get_golds())):
            return super().compute(doc, model_response)
        return ExactMatches(strip_strings=True).compute(doc, model_response)

    def vote(self, doc: Doc, text: str) -> Hashable:
        return (
            super().vote(doc, text)
            if all(map(is_maths_or_letter, doc.get_golds()))
            else text.strip()
        )
