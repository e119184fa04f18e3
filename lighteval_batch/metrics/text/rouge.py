"""ROUGE's F-measures (Lin 2004): rouge-score's values, with the subsequences found in C."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

import regex

from lighteval_batch.metrics.metric import SampleLevelComputation, check_function, one_of
from lighteval_batch.metrics.text.normalizers import Normalizer, spell
from lighteval_batch.samples import Doc, ModelResponse, as_list

METHODS = "rouge1", "rouge2", "rougeL", "rougeLsum"
_ASCII_WORD = re.compile("[a-z0-9]+")  # rouge-score's, which finds none in other scripts
_OTHER_SCRIPT = regex.compile(r"[^\P{L}\p{Latin}\p{Common}]")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_ANY_WORD = regex.compile(rf"(?V1)[\p{{L}}\p{{N}}\p{{M}}--{_UNSPACED}]+|[\p{{L}}\p{{N}}]\p{{M}}*")


class ROUGE(SampleLevelComputation):
    """Scores ROUGE, averaged over answers and golds.

    With `multiple_golds`, the best gold counts.

    `bootstrap` is T5's way: against the first gold, from 0 to 100.
    """

    needs_gold = True

    def __init__(
        self,
        methods: str | list[str],
        multiple_golds: bool = False,
        bootstrap: bool = False,
        normalize_gold: Normalizer | None = None,
        normalize_pred: Normalizer | None = None,
        aggregation_function: Callable[[list[float]], float] | None = None,
        tokenizer: Any = None,
    ) -> None:
        self.methods, self.multiple_golds, self.bootstrap = methods, multiple_golds, bootstrap
        self.normalize_gold, self.normalize_pred = normalize_gold, normalize_pred
        self.aggregation_function, self.tokenizer = aggregation_function, tokenizer

    @property
    def metric_names(self) -> list[str]:
        return as_list(self.methods)

    def check(self) -> None:
        for method in as_list(self.methods) or [None]:
            one_of("A ROUGE method", method, METHODS)
        for name in ("normalize_gold", "normalize_pred", "aggregation_function"):
            if function := getattr(self, name):
                check_function(name, function)
        if self.tokenizer:
            check_function("A tokenizer's tokenize", getattr(self.tokenizer, "tokenize", None))

    def compute(self, doc: Doc, model_response: ModelResponse) -> float | dict[str, float]:
        texts = doc.get_golds()[: 1 if self.bootstrap else None]
        is_latin = all(text.isascii() or not _OTHER_SCRIPT.search(text) for text in texts)
        lines = partial(self._lines, word=_ASCII_WORD if is_latin else _ANY_WORD)
        golds = [lines(text, self.normalize_gold) for text in texts]
        answers = [lines(text, self.normalize_pred) for text in model_response.final_text]
        pairs = [[_spelt(gold, answer) for gold in golds] for answer in answers]
        scores = {}
        for method in as_list(self.methods):
            table = [[_f_measure(method, *pair) for pair in row] for row in pairs]
            kept = [v for row in table for v in ([max(row)] if self.multiple_golds else row)]
            combine = self.aggregation_function or fmean
            scores[method] = 100 * fmean(kept) if self.bootstrap else combine(kept)
        return scores if len(scores) > 1 else scores.popitem()[1]

    def _lines(self, text: str, normalize: Normalizer | None, word: Any) -> list[list[str]]:
        lines = filter(None, (normalize(text) if normalize else text).split("\n"))
        if self.tokenizer:
            return [self.tokenizer.tokenize(line) for line in lines]
        return [word.findall(line.lower()) for line in lines]


def _spelt(gold: list[list[str]], answer: list[list[str]]) -> tuple[list[str], list[str]]:
    lines = spell(*gold, *answer)
    return lines[: len(gold)], lines[len(gold) :]


def _f_measure(method: str, gold_lines: list[str], answer_lines: list[str]) -> float:
    from rapidfuzz.distance.LCSseq import similarity

    gold: Any = "".join(gold_lines)
    answer: Any = "".join(answer_lines)
    if method == "rouge2":
        gold, answer = (list(pairwise(text)) for text in (gold, answer))
    if method in ("rouge1", "rouge2"):
        hits = (Counter(gold) & Counter(answer)).total()
    elif method == "rougeL" or len(gold_lines) == len(answer_lines) == 1:
        hits = similarity(gold, answer)
    else:
        covered = Counter(
            line[index]
            for line in gold_lines
            for index in {
                i for other in answer_lines for i in _subsequence(line, other, similarity)
            }
        )
        hits = (covered & Counter(answer)).total()
    return 2 * hits / (len(gold) + len(answer)) if hits else 0.0


def _subsequence(gold: str, answer: str, longest: Callable[[str, str], int]) -> Iterator[int]:
    """Yields the gold's places in a longest common subsequence: of several, rouge-score's."""
    i, j, left = len(gold), len(answer), longest(gold, answer)
    while left:
        if gold[i - 1] == answer[j - 1]:
            i, j, left = i - 1, j - 1, left - 1
            yield i
        elif longest(gold[: i - 1], answer[:j]) == left:
            i -= 1
        else:
            j -= 1
