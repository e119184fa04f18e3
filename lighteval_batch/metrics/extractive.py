"""The number, formula or letter in a generation against the one in the gold, by math-verify."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import product
from statistics import fmean
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.exact_match import ExactMatches
from lighteval_batch.metrics.extraction import (
    ExprExtractionConfig,
    ExtractionTarget,
    Found,
    IndicesExtractionConfig,
    LatexExtractionConfig,
    find_any_letter,
    find_label,
    find_maths,
)
from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.metrics.settings import check_count, one_of
from lighteval_batch.samples import Doc, ModelResponse

NUMBER = (ExprExtractionConfig(),)
MATHS = (ExprExtractionConfig(), LatexExtractionConfig())
BOXED_FIRST = (ExprExtractionConfig(), LatexExtractionConfig(boxed_match_priority=0))
# A finished answer, after which the model has made up and answered a question of its own.
_RUN_ON = re.compile(r"#### *-?[\d,.]+ *(?=\n[^?#]*\?[^#]*#### *-?\d)")
_LATEX = re.compile(r"\\[a-z]{2}")
_PARSEABLE = re.compile(r"^\s*(?:[A-Z]|-?\$?\.?\d[\d,]*(?:[./]\d+)?%?)\s*$|#### *-?\d|\\[a-z]{2}")


class MultilingualExtractiveMatchMetric(SampleLevelComputation):
    """The share of answers that match a gold. Records what it read in `doc.specific`.

    With the default gold target, a gold in LaTeX or a single capital is still read as such.
    A language other than English needs its `answer_word`.
    """

    needs_gold = True

    def __init__(
        self,
        language: Any = "eng",
        gold_extraction_target: Sequence[ExtractionTarget] = NUMBER,
        pred_extraction_target: Sequence[ExtractionTarget] = MATHS,
        aggregation_function: Callable[[list[float]], float] = fmean,
        fallback_mode: str = "first_match",
        extraction_mode: str = "any_match",
        precision: int = 6,
        timeout_seconds: int = 5,
        answer_word: str | None = None,
    ) -> None:
        self.language, self.aggregation_function = language, aggregation_function
        self.gold_extraction_target = gold_extraction_target
        self.pred_extraction_target = pred_extraction_target
        self.fallback_mode, self.extraction_mode = fallback_mode, extraction_mode
        self.precision, self.timeout_seconds = precision, timeout_seconds
        self.answer_word = answer_word

    @property
    def time_limit(self) -> float:  # type: ignore[override]
        return 3 * self.timeout_seconds  # to parse, to compare and to vote

    def check(self) -> None:
        one_of("fallback_mode", self.fallback_mode, ("first_match", "no_fallback"))
        one_of("extraction_mode", self.extraction_mode, ("any_match", "first_match"))
        check_count("timeout_seconds", self.timeout_seconds)
        english = self.language in ("eng", "en")
        if not english and not self.answer_word:
            raise InputError(f"Extractive match needs answer_word: 'answer' in {self.language}.")
        for target in (*self.gold_extraction_target, *self.pred_extraction_target):
            if not isinstance(target, ExtractionTarget):
                raise InputError(
                    f"{target!r} is not lighteval_batch's ExprExtractionConfig(), "
                    "LatexExtractionConfig() or IndicesExtractionConfig()."
                )
            if not isinstance(prefix := getattr(target, "prefix_for_extraction", ()), tuple):
                known = "Letters", "Numbers", *["NativeLetters"] * english
                one_of("Unless it is a tuple of labels, prefix_for_extraction", prefix, known)

    def load(self) -> None:
        import math_verify  # noqa: F401

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        golds = [self._read_gold(doc, gold) for gold in doc.get_golds()]
        answers = [self._read_answer(doc, text) for text in model_response.final_text]
        verdicts = [self._verdict(golds, answer) for answer in answers]
        doc.specific = (doc.specific or {}) | {
            "extracted_predictions": [answer.written for answer in answers],
            "extracted_golds": [gold.written for gold in golds],
        }
        if late := verdicts.count(None):
            doc.specific["timed_out"] = max(late, doc.specific.get("timed_out", 0))
        return self.aggregation_function([float(bool(verdict)) for verdict in verdicts])

    def vote(self, doc: Doc, text: str) -> Hashable:
        """The same for every spelling of a number, and None for no answer."""
        from math_verify.errors import TimeoutException
        from math_verify.utils import timeout

        answer = self._read_answer(doc, text)
        if not answer.values:
            return None
        try:
            return timeout(self.timeout_seconds)(_canonical)(answer.values[0], self.precision)
        except (Exception, TimeoutException):
            return answer.written

    def _read_gold(self, doc: Doc, gold: str) -> Found:
        targets = tuple(self.gold_extraction_target)
        if targets == NUMBER and _LATEX.search(gold):
            found = self._read(doc, gold if "$" in gold else f"${gold.strip()}$", BOXED_FIRST)
        else:
            found = self._read(doc, gold, targets)
        return found if found.values else _as_text(gold.strip())

    def _read_answer(self, doc: Doc, text: str) -> Found:
        if self.answer_word:  # math-verify knows the English word, and numbers after a space
            text = re.sub(re.escape(self.answer_word), "answer ", text, flags=re.IGNORECASE)
            text = re.sub(r"(?<=[^\0-\xff])(?=-?[0-9A-Z])", " ", text)
        lettered = all(re.fullmatch("[A-Z]", gold.strip()) for gold in doc.get_golds())
        if lettered and tuple(self.gold_extraction_target) == NUMBER:
            return find_any_letter(text, self.timeout_seconds)
        run_on = _RUN_ON.search(text)
        own = text[: run_on.end()] if run_on else text
        return self._read(doc, own, tuple(self.pred_extraction_target))

    def _read(self, doc: Doc, text: str, targets: tuple[ExtractionTarget, ...]) -> Found:
        for target in targets:
            if isinstance(target, IndicesExtractionConfig):
                labels = target.labels(len(doc.choices or []))
                found = find_label(text, labels, anywhere=target.try_extract_without_anchor)
                if found.values or len(targets) == 1:
                    return found
        modes = self.fallback_mode, self.extraction_mode
        return find_maths(text, targets, *modes, self.timeout_seconds)

    def _verdict(self, golds: list[Found], answer: Found) -> bool | None:
        """None if time ran out."""
        if answer.timed_out:
            return None
        verdicts = {_equal(gold, answer, self.precision, self.timeout_seconds) for gold in golds}
        return True in verdicts or (None if None in verdicts else False)


class AnswerMatch(MultilingualExtractiveMatchMetric):
    """Extractive match where the gold is a number, formula or letter, else exact match."""

    def __init__(self) -> None:
        super().__init__(pred_extraction_target=BOXED_FIRST, precision=5)

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        if all(map(_PARSEABLE.search, doc.get_golds())):
            return super().compute(doc, model_response)
        return ExactMatches(strip_strings=True).compute(doc, model_response)

    def vote(self, doc: Doc, text: str) -> Hashable:
        parseable = all(map(_PARSEABLE.search, doc.get_golds()))
        return super().vote(doc, text) if parseable else text.strip()


@lru_cache
def _as_text(gold: str) -> Found:
    return Found((gold,))


@lru_cache(maxsize=1024)
def _equal(gold: Found, answer: Found, decimals: int, seconds: int) -> bool | None:
    from math_verify import verify
    from math_verify.errors import TimeoutException

    for pair in product(gold.values, answer.values):
        try:
            if verify(*pair, decimals, timeout_seconds=seconds, raise_on_error=True):
                return True
        except TimeoutException:
            return None
        except Exception:  # sympy cannot compare them; their texts may still be equal
            continue
    return False


def _canonical(value: Any, decimals: int) -> Hashable:
    if getattr(value, "is_Integer", False):
        return int(value)
    if getattr(value, "is_number", False):
        return round(float(value.doit()), decimals)
    return str(value)
