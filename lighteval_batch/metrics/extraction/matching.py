"""Extractive match: compares the final answer of a generation with that of the gold."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.extraction import maths
from lighteval_batch.metrics.extraction.conclusions import gives, settled_label
from lighteval_batch.metrics.extraction.cut_off import readable_texts
from lighteval_batch.metrics.extraction.final_answer import (
    FinalMaths,
    commits_to_maths,
    final_label,
    final_list,
    final_maths,
    final_words,
    undressed,
)
from lighteval_batch.metrics.extraction.maths import (
    ExprExtractionConfig,
    Found,
    LatexExtractionConfig,
    without_exponents,
)
from lighteval_batch.metrics.metric import (
    SampleLevelComputation,
    check_count,
    check_function,
    one_of,
)
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.samples import Doc, ModelResponse, Notes

_OPPOSITES = ("yes", "no"), ("true", "false"), ("valid", "invalid")
_LETTER = re.compile(r"([A-Z])\)?|\(([A-Z])\)")
_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:[./]\d+)?|\.\d+)"
_NUMBER = re.compile(rf"-?\$?{_DIGITS}(?:%|\^\\circ|\.)?")
_QUANTITY = re.compile(rf"(-?{_DIGITS}) [a-z]+")
_SOLUTION = re.compile(r"\n|####|\\boxed|\\fbox|(?i:\banswer\b)")
_NOT_WORDS = re.compile(r"\\(?:text\w*|math\w+|mbox|begin|end)\{[^}]*\}|\\[a-zA-Z]+|\w+(?=\()")
_WORD = re.compile(r"(?<![\d^_])[^\W\d_]{3}|\b[^\W\d_]{2} [\w\\]|^[^\W\d_]{2}$|^[A-Z]:\\")


@dataclass(frozen=True)
class Label:
    """A gold that is one of a few labels: a choice's letter, or a word such as yes."""

    text: str
    among: tuple[str, ...]


type Gold = Label | FinalMaths | str  # a plain text is a few words


@lru_cache(maxsize=1024)
def read_gold(gold: str) -> Gold | None:
    """Reads a gold's answer and tells its kind, with no parser, so that a plan can read every row.

    A worked solution holds its answer as a reply does. Any other gold is one as a whole.
    """
    gold = gold.strip()
    if not _SOLUTION.search(gold):
        answer = _whole(gold)
        if not (isinstance(answer, str) and _is_sentence_with_a_number(gold)):
            return answer
    found = final_maths(gold)
    return _whole(found.text) if found and found.is_expression else found


def is_readable(gold: str) -> bool:
    """Tells whether a gold has an answer that a reply could match.

    No model repeats a sentence exactly, and which of its numbers is meant is unknown.
    """
    if isinstance(answer := read_gold(gold), str):
        return len(answer.split()) <= (3 if re.search(r"\d", answer) else 12)
    return answer is not None


def is_maths_or_letter(gold: str) -> bool:
    """Tells whether a gold surely is maths or a letter. `1,2,3` and `a-b` may be plain text."""
    gold = gold.strip()
    if _LETTER.fullmatch(gold) or _NUMBER.fullmatch(without_exponents(gold)):
        return True
    is_marked = re.search(r"\\[a-z]{2}|#### *-?\$?\d", gold)
    return bool(is_marked) and isinstance(read_gold(gold), FinalMaths | Label)


def _whole(answer: str) -> Gold:
    text = undressed(answer)
    if letter := _LETTER.fullmatch(text):
        return Label(letter[1] or letter[2], tuple(ascii_uppercase))
    for labels in _OPPOSITES:
        if text.lower() in labels:
            return Label(text.lower(), labels)
    if quantity := _QUANTITY.fullmatch(text):
        text = quantity[1]
    # A word would parse too, as a product that equals each of its anagrams.
    is_formula = re.search(r"\w", text) and not _WORD.search(_NOT_WORDS.sub(r"\\", text))
    if is_formula or re.fullmatch(r"\$[^$\\]+\$", answer):
        return FinalMaths(re.sub(r"\\?\$", "", text), is_expression=True)
    return text


def _is_sentence_with_a_number(text: str) -> bool:
    return len(text.split()) > 3 and len(re.findall(_DIGITS, text)) == 1


@dataclass(frozen=True)
class IndicesExtractionConfig:
    """Asks for the label of one of the sample's choices to be extracted."""

    prefix_for_extraction: str | tuple[str, ...] = "NativeLetters"  # Letters, Numbers, or labels
    try_extract_without_anchor: bool = False

    def labels(self, count: int) -> tuple[str, ...]:
        prefix = self.prefix_for_extraction
        if prefix == "Numbers":
            return tuple(str(number + 1) for number in range(count))
        return tuple(ascii_uppercase if isinstance(prefix, str) else prefix)[:count]


ExtractionTarget = ExprExtractionConfig | LatexExtractionConfig | IndicesExtractionConfig

NUMBER = (ExprExtractionConfig(),)
MATHS = (ExprExtractionConfig(), LatexExtractionConfig())
_gold_label = lru_cache(final_label)  # a task has few golds of this kind
_found_label = lru_cache(lambda label: Found((label,)))  # so that two are compared only once


def _items(text: str) -> list[str]:
    """Returns a text's words and signs, whatever spaces or commas part them."""
    return re.findall(r"\w+|[^\w\s,]", text.casefold())


def _in_context(found: FinalMaths, gold: FinalMaths, doc: Doc) -> FinalMaths:
    """Adds the gold and the question to an expression, which tell a unit from a variable.

    A plain number is left as it is, so that it is parsed once for all rows.
    """
    if found.is_expression and any(map(str.isalpha, found.text)):
        return replace(found, gold=gold.text, question=doc.query)
    return found


class MultilingualExtractiveMatchMetric(SampleLevelComputation):
    """Scores the share of answers that match a gold, and records what it read in `doc.notes`.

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
    def time_limit(self) -> float | None:  # type: ignore[override]
        """The seconds to parse, to compare and to vote. Labels need none."""
        targets = *self.gold_extraction_target, *self.pred_extraction_target
        only_labels = all(isinstance(target, IndicesExtractionConfig) for target in targets)
        return None if only_labels else 3 * self.timeout_seconds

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
                known = ["Letters", "Numbers", *(["NativeLetters"] if english else [])]
                one_of("Unless it is a tuple of labels, prefix_for_extraction", prefix, known)

    def check_doc(self, doc: Doc) -> None:
        for gold in map(str, doc.get_golds()):
            answer = self._gold(doc, gold)
            if not (isinstance(answer, Label) or (answer is not None and is_readable(gold))):
                raise InputError(
                    f"Extractive match finds no answer in its gold {gold[:80]!r}. "
                    "Make the gold the answer alone, or use another metric."
                )

    def load(self) -> None:
        import math_verify  # noqa: F401

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        golds = self._golds(doc)
        expected = [self._found(gold) for gold in golds]
        if any(gold.timed_out for gold in expected):
            raise InputError(f"Its gold cannot be parsed in {self.timeout_seconds} s.")
        judged = [
            self._judge(doc, golds, text) for text in self.readable_texts(doc, model_response)
        ]
        doc.notes |= Notes(
            extracted_predictions=[answer.written for _, answer in judged],
            extracted_golds=[gold.written for gold in expected],
            timed_out=sum(verdict is None for verdict, _ in judged),
        )
        return self.aggregation_function([float(bool(verdict)) for verdict, _ in judged])

    def readable_texts(self, doc: Doc, response: ModelResponse) -> list[str]:
        """Returns the texts to read, without working that was cut off."""
        return readable_texts(response, lambda text: self._commits(doc, self._in_english(text)))

    def _commits(self, doc: Doc, text: str) -> bool:
        """Tells whether a text answers by more than the last number or label that it mentions."""
        return any(
            commits_to_maths(text)
            if isinstance(gold, FinalMaths)
            else isinstance(gold, str) or settled_label(text, gold.among, doc.query, anywhere=False)
            for gold in self._golds(doc)
        )

    def vote(self, doc: Doc, text: str) -> Hashable:
        """Returns the answer as a vote: the same for every spelling of a number, or None."""
        _, answer = self._judge(doc, self._golds(doc), text)
        if not answer.values:
            return None
        return maths.canonical(answer, self.precision, self.timeout_seconds)

    def _golds(self, doc: Doc) -> list[Gold]:
        golds = [self._gold(doc, gold) or gold.strip() for gold in doc.get_golds()]
        return [
            _in_context(gold, gold, doc) if isinstance(gold, FinalMaths) else gold for gold in golds
        ]

    def _gold(self, doc: Doc, gold: str) -> Gold | None:
        for target in self.gold_extraction_target:
            if isinstance(target, IndicesExtractionConfig):
                labels = target.labels(len(doc.choices or []))
                if label := _gold_label(gold, labels, anywhere=target.try_extract_without_anchor):
                    return Label(label, labels)
                if len(self.gold_extraction_target) == 1:
                    return None
        return read_gold(gold)

    def _judge(self, doc: Doc, golds: list[Gold], text: str) -> tuple[bool | None, Found]:
        """Returns whether the text is right, or None if time ran out, and the answer it gives."""
        judged = []
        for written, gold in zip(doc.get_golds(), golds, strict=True):
            expected = self._found(gold)
            is_copy = text.strip() == written.strip()
            answer = expected if is_copy else self._answer(doc, gold, self._in_english(text))
            limits = self.precision, self.timeout_seconds
            verdict = None if answer.timed_out else maths.equal(expected, answer, *limits)
            judged.append((verdict, answer))
        return min(judged, key=lambda pair: [True, None, False].index(pair[0]))

    def _answer(self, doc: Doc, gold: Gold, text: str) -> Found:
        """Reads the text's answer of the gold's kind."""
        targets = self.pred_extraction_target
        anywhere = any(target.try_extract_without_anchor for target in targets)
        for target in targets:
            if isinstance(target, IndicesExtractionConfig):
                labels = target.labels(len(doc.choices or []))
                anywhere_too = target.try_extract_without_anchor
                label = settled_label(text, labels, doc.query, anywhere=anywhere_too)
                if label or len(targets) == 1:
                    return self._found(label and Label(label, labels))
        if isinstance(gold, Label):
            label = settled_label(text, gold.among, doc.query, anywhere=anywhere)
            return self._found(label and Label(label, gold.among))
        if isinstance(gold, str):
            ways = final_words(text)
            is_listed = _items(gold) in map(_items, (*ways, final_list(text)))
            return self._found(gold if is_listed or gives(text, [[gold]], doc.query) else ways[0])
        found = self._maths(text, doc.query, anywhere=anywhere)
        return self._found(found and _in_context(found, gold, doc), targets)

    def _maths(self, text: str, question: str, *, anywhere: bool) -> FinalMaths | None:
        return final_maths(text, question, anywhere=anywhere)

    def _found(self, answer: Gold | None, targets: Sequence[Any] = MATHS) -> Found:
        if isinstance(answer, FinalMaths):
            modes = self.fallback_mode, self.extraction_mode
            return maths.parse(answer, tuple(targets), *modes, self.timeout_seconds)
        if isinstance(answer, Label):
            return _found_label(answer.text)
        return Found((answer.casefold(),) if answer else ())

    def _in_english(self, text: str) -> str:
        """Puts "answer:" for the language's word, and spaces before the text's numbers."""
        if not self.answer_word:
            return text
        word = rf"{re.escape(self.answer_word)}[^\d\n]{{0,12}}?(?=[-\d$\\*(]|(?-i:[A-Z]\b))"
        text = re.sub(word, " answer: ", text, flags=re.IGNORECASE)
        return re.sub(r"(?<=[^\0-\xff])(?=-?[0-9A-Z])", " ", text)


class AnswerMatch(MultilingualExtractiveMatchMetric):
    """Extractive match where the gold is a number, LaTeX or a letter, else exact match."""

    def __init__(self) -> None:
        super().__init__(precision=5)

    def check_doc(self, doc: Doc) -> None:
        """Accepts every row, since any gold can be matched as text."""

    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        if all(map(is_maths_or_letter, doc.get_golds())):
            return super().compute(doc, model_response)
        return ExactMatches(strip_strings=True).compute(doc, model_response)

    def _commits(self, doc: Doc, text: str) -> bool:
        return not all(map(is_maths_or_letter, doc.get_golds())) or super()._commits(doc, text)

    def vote(self, doc: Doc, text: str) -> Hashable:
        return (
            super().vote(doc, text)
            if all(map(is_maths_or_letter, doc.get_golds()))
            else text.strip()
        )
