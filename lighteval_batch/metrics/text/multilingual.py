"""Compares generated answers with the gold, in a given language."""

import os
import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

from lighteval_batch.errors import MissingExtraError
from lighteval_batch.metrics.corpus.translation import TranslationMetric
from lighteval_batch.metrics.extraction.number_match import lacks_number
from lighteval_batch.metrics.metric import Metric, SampleLevelMetric
from lighteval_batch.metrics.text.exact_match import ExactMatches, TextComparison
from lighteval_batch.metrics.text.f1 import F1_score
from lighteval_batch.metrics.text.languages import language_code, language_tag
from lighteval_batch.samples import SamplingMethod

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
_SPLITTER_PACKAGES = {"zho": ("Chinese", "rjieba"), "tha": ("Thai", "pythainlp")}
_KANA_OR_KANJI = re.compile(r"([\u3005\u3040-\u30ff\u3400-\u9fff])")


def get_multilingual_normalizer(lang: str, lower: bool = True) -> Callable[[str], str]:
    """Returns a function that gives a text's words, without articles or punctuation."""
    code = language_code(lang)
    words = "|".join(ARTICLES.get(code, "").split())
    # Only an answer's first word has its capital by position: the A of "vitamin A" is no article.
    articles = re.compile(rf"\b({words})\b|^\W*(?i:{words})(?:(?<=')|\s+)(?=\w)") if words else None

    def multilingual_normalizer(text: str) -> str:
        text = articles.sub(" ", text) if articles else text
        text = text.translate(_WITHOUT_PUNCTUATION)
        return " ".join(" ".join(_splitter(code)(text.lower() if lower else text)).split())

    # For `check_function`, so that a plan names the missing extra before any model runs.
    vars(multilingual_normalizer)["check_installed"] = partial(_require_splitter, code)
    return multilingual_normalizer


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate` that is filled as characters are met."""

    def __missing__(self, point: int) -> int | None:
        dropped = chr(point) in string.punctuation or unicodedata.category(chr(point))[0] == "P"
        return self.setdefault(point, None if dropped else point)


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def _require_splitter(code: str) -> None:
    language, package = _SPLITTER_PACKAGES.get(code, ("", ""))
    if package and not find_spec(package):
        raise MissingExtraError(f"Splitting {language} into words", "multilingual")


@cache
def _splitter(code: str) -> Callable[[str], list[str]]:
    _require_splitter(code)
    if code == "zho":
        import rjieba

        return rjieba.cut
    if code == "tha":
        os.environ.setdefault("PYTHAINLP_READ_ONLY", "1")  # else it makes a folder in the home
        from pythainlp.tokenize import word_tokenize

        return word_tokenize
    return _KANA_OR_KANJI.split if code == "jpn" else str.split


class _KeepingNumbers(TextComparison):
    """A comparison that keeps a number's sign and decimals: -18 and 1.8 are not 18."""

    def compute_one_item(self, gold: str, pred: str) -> float:
        return 0 if lacks_number(pred, gold) else super().compute_one_item(gold, pred)


class QuasiExactMatches(_KeepingNumbers, ExactMatches):
    pass


class QuasiF1(_KeepingNumbers, F1_score):
    pass


class MultilingualQuasiExactMatchMetric(SampleLevelMetric):
    def __init__(
        self,
        language: str,
        match_type: str = "full",
        aggregation_function: Callable[[list[float]], float] = max,
    ) -> None:
        normalize = get_multilingual_normalizer(language)
        match = QuasiExactMatches(
            aggregation_function, normalize, normalize, type_exact_match=match_type
        )
        name = f"exact_match_{language_code(language)}_{match_type}"
        super().__init__(name, True, SamplingMethod.GENERATIVE, match)


class MultilingualQuasiF1ScoreMetric(SampleLevelMetric):
    def __init__(
        self, language: str, aggregation_function: Callable[[list[float]], float] = max
    ) -> None:
        normalize = get_multilingual_normalizer(language)
        f1 = QuasiF1(aggregation_function, normalize, normalize)
        super().__init__(f"f1_{language_code(language)}", True, SamplingMethod.GENERATIVE, f1)


def translation_metric(kind: str, target_language: str) -> Metric:
    """Returns `bleu`, `chrf`, `chrf++` or `ter`, with the tokenizer that the target needs."""
    code = language_code(target_language)
    return TranslationMetric(kind, "zh" if code == "yue" else language_tag(code))
