"""Generated answers against the gold, in a given language."""

import os
import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache

from lighteval_batch.metrics.exact_match import ExactMatches, TextComparison
from lighteval_batch.metrics.f1 import F1_score
from lighteval_batch.metrics.metric import Metric, SampleLevelMetric
from lighteval_batch.metrics.multilingual_languages import language_code, language_tag
from lighteval_batch.metrics.translation import TranslationMetric
from lighteval_batch.samples import Doc, SamplingMethod

ARTICLES = {
    "cat": "el la els les un una uns unes",
    "deu": "der die das den dem des ein eine einer eines einem einen",
    "ell": "ὁ οἱ τοῦ τῶν τόν τούς ὦ ἡ αἱ τῆς τήν τάς τό τά",
    "eng": "a an the",
    "fin": "se yksi yks",
    "fra": "le la les l' un une des",
    "glg": "o a os as un unha uns unhas",
    "heb": "ה",
    "hun": "a az egy",
    "ita": "il lo la i gli le un uno una",
    "nld": "de het een",
    "nor": "en ei et den det de",
    "por": "o a os as um uma uns umas",
    "spa": "el la los las un una unos unas",
    "swe": "en ett den det de",
    "tur": "bir",
}
_KANA_OR_KANJI = re.compile(r"([\u3005\u3040-\u30ff\u3400-\u9fff])")
_NUMBER = re.compile(
    r"""((?<![\d)])-[$€£¥]?)?
    ( [1-9]\d?(?:,\d\d)+,\d{3}(?!\d)  # lakhs and crores
    | [1-9]\d{0,2}([,. \xa0\u202f])\d{3}(?:\3\d{3})*(?!\d)  # thousands, all by one mark
    | \d+
    | (?<![\w.)])(?=\.\d)  # .5
    )(?:[.,](\d+))?""",
    re.VERBOSE,
)


def get_multilingual_normalizer(lang: str, lower: bool = True) -> Callable[[str], str]:
    """Gives the text's words, without articles or punctuation, joined by spaces."""
    code = language_code(lang)
    articles = code in ARTICLES and re.compile(rf"\b({'|'.join(ARTICLES[code].split())})\b")

    def multilingual_normalizer(text: str) -> str:
        # Before lowering, as in lighteval: a capitalized article stays.
        text = articles.sub(" ", text) if articles else text
        text = text.translate(_WITHOUT_PUNCTUATION)
        return " ".join(" ".join(_splitter(code)(text.lower() if lower else text)).split())

    return multilingual_normalizer


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate` that is filled as characters are met."""

    def __missing__(self, point: int) -> int | None:
        dropped = chr(point) in string.punctuation or unicodedata.category(chr(point))[0] == "P"
        return self.setdefault(point, None if dropped else point)


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


@cache
def _splitter(code: str) -> Callable[[str], list[str]]:
    if code == "zho":
        import rjieba

        return rjieba.cut
    if code == "tha":
        os.environ.setdefault("PYTHAINLP_READ_ONLY", "1")  # else it makes a folder in the home
        from pythainlp.tokenize import word_tokenize

        return word_tokenize
    return _KANA_OR_KANJI.split if code == "jpn" else str.split


class MultilingualQuasiExactMatchMetric(SampleLevelMetric):
    def __init__(
        self,
        language: str,
        match_type: str = "full",
        aggregation_function: Callable[[list[float]], float] = max,
    ) -> None:
        normalize = get_multilingual_normalizer(language)
        match = ExactMatches(
            aggregation_function, normalize, normalize, type_exact_match=match_type
        )
        name = f"exact_match_{language_code(language)}_{match_type}"
        super().__init__(name, True, SamplingMethod.GENERATIVE, match)


class MultilingualQuasiF1ScoreMetric(SampleLevelMetric):
    def __init__(
        self, language: str, aggregation_function: Callable[[list[float]], float] = max
    ) -> None:
        normalize = get_multilingual_normalizer(language)
        f1 = F1_score(aggregation_function, normalize, normalize)
        super().__init__(f"f1_{language_code(language)}", True, SamplingMethod.GENERATIVE, f1)


def last_number(text: str, decimal_marks: str = "") -> str:
    """In any script's digits. `1.234` and `1,234` are whole, unless theirs is a decimal mark."""
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    numbers = _NUMBER.findall(text.replace("\N{MINUS SIGN}", "-"))
    if not numbers:
        return ""
    sign, whole, mark, fraction = numbers[-1]
    if not fraction and whole.count(mark) == 1 and mark in set(decimal_marks):
        whole, fraction = whole.split(mark)
    digits = "".join(filter(str.isdecimal, whole)).lstrip("0") or "0"
    number = f"{digits}.{fraction}".rstrip("0").rstrip(".")
    return f"-{number}" if sign and number != "0" else number


class _SameNumber(TextComparison):
    def compute_one_item(self, gold: str, pred: str) -> float:
        return int(self._read(pred, gold) == last_number(gold, ".") != "")

    def vote(self, doc: Doc, text: str) -> str:
        return self._read(text, doc.get_golds()[0])

    @staticmethod
    def _read(text: str, gold: str) -> str:
        """Where the gold has three decimals, an answer's three digits are decimals too."""
        return last_number(text, ".," if last_number(gold, ".") != last_number(gold) else "")


NUMBER_MATCH = SampleLevelMetric("number_match", True, SamplingMethod.GENERATIVE, _SameNumber())


def translation_metric(kind: str, target_language: str) -> Metric:
    """`bleu`, `chrf`, `chrf++` or `ter`, with the tokenizer that the target's script needs."""
    code = language_code(target_language)
    return TranslationMetric(kind, "zh" if code == "yue" else language_tag(code))
