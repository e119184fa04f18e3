"""The number, formula or letter in a generation against the one in the gold, by math-verify."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.extraction import (
    ExprExtractionConfig,
    ExtractionTarget,
    Found,
    IndicesExtractionConfig,
    LatexExtractionConfig,
    canonical,
    equal,
    find_label,
    find_maths,
    find_statement,
    with_plain_numbers,
    without_run_on,
)
from lighteval_batch.metrics.golds import (
    LATEX,
    holds_answer,
    is_formula,
    kind_of,
    leading_zeros,
    without_exponents,
)
from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.metrics.settings import check_count, check_function, one_of
from lighteval_batch.samples import Doc, ModelResponse

NUMBER = (ExprExtractionConfig(),)
MATHS = (ExprExtractionConfig(), LatexExtractionConfig())
BOXED_FIRST = (ExprExtractionConfig(), LatexExtractionConfig(boxed_match_priority=0))


class MultilingualExtractiveMatchMetric(SampleLevelComputation):
    """The share of answers that match a gold. Records what it read in `doc.specific`.

    A language other than English needs its `answer_word`.
    """

    needs_gold = True

    shared_modules = ("math_verify",)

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
        check_function("aggregation_function", self.aggregation_function)
        if type(self.precision) is not int:
            raise InputError(f"precision must be a whole number, not {self.precision!r}.")
        english = self.language in ("eng", "en")
        if not english and not self.answer_word:
            raise InputError(f"Extractive match needs answer_word: 'answer' in {self.language}.")
        for name in ("gold_extraction_target", "pred_extraction_target"):
            if not (isinstance(targets := getattr(self, name), list | tuple) and targets):
                raise InputError(f"{name} must be a list, such as [ExprExtractionConfig()].")
        for target in (*self.gold_extraction_target, *self.pred_extraction_target):
            if not isinstance(target, ExtractionTarget):
                raise InputError(
                    f"{target!r} is not lighteval_batch's ExprExtractionConfig(), "
                    "LatexExtractionConfig() or IndicesExtractionConfig()."
                )
            if not isinstance(prefix := getattr(target, "prefix_for_extraction", ()), tuple):
                known = "Letters", "Numbers", *["NativeLetters"] * english
                one_of("Unless it is a tuple of labels, prefix_for_extraction", prefix, known)

    def check_doc(self, doc: Doc) -> None:
        targets = tuple(self.gold_extraction_target)
        for gold in map(str, doc.get_golds()):
            if all(isinstance(target, IndicesExtractionConfig) for target in targets):
                readable = bool(self._read(doc, gold, targets).values)
            else:
                readable = self._has_labels() or holds_answer(gold)
            if not readable:
                raise InputError(
                    f"Extractive match finds no answer in its gold {gold[:80]!r}. "
                    "Make the gold the answer alone, or use another metric."
                )

    def load(self) -> None:
        import math_verify  # noqa: F401

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        golds = [self._read_gold(doc, gold) for gold in doc.get_golds()]
        answers = [self._read_answer(doc, text) for text in model_response.final_text]
        verdicts = [self._verdict(golds, answer, self._decimals(doc)) for answer in answers]
        doc.specific = (doc.specific or {}) | {
            "extracted_predictions": [answer.written for answer in answers],
            "extracted_golds": [gold.written for gold in golds],
        }
        if late := verdicts.count(None):
            doc.specific["timed_out"] = max(late, doc.specific.get("timed_out", 0))
        return self.aggregation_function([float(bool(verdict)) for verdict in verdicts])

    def vote(self, doc: Doc, text: str) -> Hashable:
        """The same for every spelling of a number, and None for no answer."""
        from math_verify import utils

        answer = self._read_answer(doc, text)
        if not answer.values:
            return None
        limited = utils.timeout(self.timeout_seconds)(canonical)
        try:
            return limited(answer.values[0], self._decimals(doc))
        # The math-verify that installs beside lighteval has no time-out class of its own.
        except (Exception, getattr(utils, "TimeoutException", TimeoutError)):
            return answer.written

    def _has_labels(self) -> bool:
        return any(isinstance(t, IndicesExtractionConfig) for t in self.gold_extraction_target)

    def _decimals(self, doc: Doc) -> int:
        return self.precision + max(map(leading_zeros, doc.get_golds()), default=0)

    def _read_gold(self, doc: Doc, gold: str) -> Found:
        targets, kind = tuple(self.gold_extraction_target), kind_of(gold)
        if self._has_labels():
            found = self._read(doc, gold, targets)
        elif kind == "letter":
            found = _as_text(gold.strip().strip("()"))
        elif kind == "number":
            found = self._read(doc, without_exponents(gold), targets)
        elif kind == "words":
            found = _as_text(find_statement(gold).casefold())
        elif kind == "formula" or (targets == NUMBER and LATEX.search(gold)):
            found = self._read(doc, gold if "$" in gold else f"${gold.strip()}$", BOXED_FIRST)
        else:
            found = self._read(doc, gold, targets)
        return found if found.values else _as_text(gold.strip())

    def _read_answer(self, doc: Doc, text: str) -> Found:
        golds, targets = doc.get_golds(), tuple(self.pred_extraction_target)
        if text.strip() in map(str.strip, golds):
            return self._read_gold(doc, text.strip())
        if self.answer_word:  # math-verify knows the English word, and numbers after a space
            text = re.sub(re.escape(self.answer_word), "answer ", text, flags=re.IGNORECASE)
            text = re.sub(r"(?<=[^\0-\xff])(?=-?[0-9A-Z])", " ", text)
        text = without_run_on(text)
        kinds = set() if self._has_labels() else set(map(kind_of, golds))
        if kinds == {"letter"}:  # the choices may be unlisted, so any capital can be one
            return find_label(text, tuple(ascii_uppercase), anywhere=True)
        if kinds & {"letter", "formula", "words"}:
            stated = find_statement(text)
            for gold in golds:
                if stated == find_statement(gold):
                    return self._read_gold(doc, gold)
            if "words" in kinds and (kinds == {"words"} or not re.search(r"\d", stated)):
                boxed = re.findall(r"\\boxed\{.*\}", stated)
                return _as_text(find_statement(boxed[-1] if boxed else stated).casefold())
            if is_formula(stated) and not re.search(r"[$\n]|\\[(\[]|\\boxed", stated):
                return self._read(doc, f"${stated}$", BOXED_FIRST)
        text = text if self._has_labels() else with_plain_numbers(text)
        return self._read(doc, without_exponents(text) if "number" in kinds else text, targets)

    def _read(self, doc: Doc, text: str, targets: tuple[ExtractionTarget, ...]) -> Found:
        for target in targets:
            if isinstance(target, IndicesExtractionConfig):
                labels = target.labels(len(doc.choices or []))
                found = find_label(text, labels, anywhere=target.try_extract_without_anchor)
                if found.values or len(targets) == 1:
                    return found
        modes = self.fallback_mode, self.extraction_mode
        return find_maths(text, targets, *modes, self.timeout_seconds)

    def _verdict(self, golds: list[Found], answer: Found, decimals: int) -> bool | None:
        """None if time ran out."""
        if answer.timed_out:
            return None
        verdicts = {equal(gold, answer, decimals, self.timeout_seconds) for gold in golds}
        return True in verdicts or (None if None in verdicts else False)


@lru_cache
def _as_text(gold: str) -> Found:
    return Found((gold,))
