"""BLEU, chrF and TER of a corpus, as sacrebleu defines them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from statistics import fmean
from string import punctuation
from typing import Any

import numpy as np

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.preparators import CorpusItem, GenerativePreparator
from lighteval_batch.metrics.metric import CorpusLevelMetric, one_of
from lighteval_batch.metrics.statistics import CountedComputation, Scorer
from lighteval_batch.samples import SamplingMethod, as_list

KINDS = "bleu", "chrf", "chrf++", "ter"
UNSPACED_LANGUAGES = "zh", "ja", "ko"
# Written without spaces between words, and unknown to sacrebleu's tokenizers.
BY_CHARACTER = "bo", "dz", "km", "lo", "my", "shn", "th"
type Tokenizer = Callable[[str], str]
type Segment = tuple[str, list[str]]  # a hypothesis and its references
_IDEOGRAPHS = re.compile("[\u4e00-\u9fa5]+")
# Thai, Lao, Tibetan, Burmese and Shan; Khmer; kana, which sacrebleu's TER leaves in runs.
_UNSPACED_LETTER = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\uff66-\uff9f])")


class CorpusLevelTranslationMetric(CountedComputation):
    """Computes BLEU, chrF or TER over a corpus.

    `lang` is the target language, which matters if spaces do not part its words.
    """

    def __init__(self, metric_type: str, lang: str = "") -> None:
        self.metric_type = one_of("A translation metric's type", metric_type, KINDS)
        self.lang = lang

    def check(self) -> None:
        if self.lang in ("ja", "ko"):
            self.get_metric()

    def get_metric(self) -> Any:
        import sacrebleu

        if self.metric_type == "ter":
            unspaced = self.lang in UNSPACED_LANGUAGES
            # Without `normalized`, `asian_support` splits nothing.
            return sacrebleu.TER(normalized=unspaced, asian_support=unspaced)
        if self.metric_type != "bleu":
            return sacrebleu.CHRF(word_order=self.metric_type.count("+"))
        try:
            return sacrebleu.BLEU(
                trg_lang=self.lang, tokenize="char" if self.lang in BY_CHARACTER else None
            )
        except RuntimeError as error:
            raise InputError(
                f"BLEU needs MeCab to split {self.lang} into words: "
                f"pip install 'sacrebleu[{self.lang}]'"
            ) from error

    def _scorer(self, items: list[CorpusItem]) -> Scorer:
        metric = self.get_metric()
        segments = [(as_list(item["preds"])[0], as_list(item["golds"])) for item in items]
        score: Callable[[list[float]], float]
        if self.metric_type == "bleu":
            rows, score = _bleu_counts(segments, self._tokenizer(metric)), _bleu
        elif self.metric_type == "ter":
            rows, score = _ter_counts(segments, self._tokenizer(metric)), _ter
        else:
            rows, score = _chrf_counts(segments, metric), _chrf
        counts = np.array(list(rows), float)
        return lambda times: score((times @ counts).tolist())

    def _tokenizer(self, metric: Any) -> Tokenizer:
        tokenize = metric.tokenizer
        if self.lang == "zh":
            tokenize = partial(_tokenize_chinese, tokenize)
        elif self.lang in ("ja", *BY_CHARACTER) and self.metric_type == "ter":
            tokenize = partial(_tokenize_letters, tokenize)
        return lambda text: tokenize(text.rstrip())


class TranslationMetric(CorpusLevelMetric):
    """BLEU, chrF or TER as a whole metric, by its type and target language."""

    def __init__(self, metric_type: str, lang: str = "", name: str | None = None) -> None:
        corpus = CorpusLevelTranslationMetric(metric_type, lang)
        higher_is_better = metric_type != "ter"
        prepare = GenerativePreparator()
        super().__init__(
            name or metric_type, higher_is_better, SamplingMethod.GENERATIVE, prepare, corpus
        )


def _tokenize_letters(tokenize: Tokenizer, text: str) -> str:
    return tokenize(_UNSPACED_LETTER.sub(r" \1 ", text))


def _tokenize_chinese(tokenize: Tokenizer, text: str) -> str:
    """Tokenizes Chinese as `tokenize` does, but faster.

    Every ideograph is a token, so the slow tokenizer needs to see only one of each run.
    """
    runs = iter(_IDEOGRAPHS.findall(text))
    return _IDEOGRAPHS.sub(lambda _: " ".join(next(runs)), tokenize(_IDEOGRAPHS.sub("文", text)))


def _bleu_counts(segments: list[Segment], tokenize: Tokenizer) -> Iterator[list[float]]:
    from sacrebleu import BLEU

    # `effective_order` changes no count. Without it, sacrebleu warns for each sentence.
    metric = BLEU(tokenize="none", effective_order=True)
    for hypothesis, references in segments:
        found = metric.sentence_score(tokenize(hypothesis), list(map(tokenize, references)))
        yield [found.sys_len, found.ref_len, *found.counts, *found.totals]


def _bleu(counts: list[float]) -> float:
    from sacrebleu import BLEU

    length, reference_length, *ngrams = map(int, counts)
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, "exp").score


def _ter_counts(segments: list[Segment], tokenize: Tokenizer) -> Iterator[list[float]]:
    from lighteval_batch.metrics.corpus.edit_rate import count_edits

    for hypothesis, references in segments:
        words = tokenize(hypothesis).split()
        # sacrebleu tokenizes a reference twice, which can split it further.
        goals = [tokenize(tokenize(reference)).split() for reference in references]
        yield [min(count_edits(words, goal) for goal in goals), fmean(map(len, goals))]


def _ter(counts: list[float]) -> float:
    edits, reference_length = counts
    return 100 * (edits / reference_length if reference_length else float(edits > 0))


def _chrf_counts(segments: list[Segment], metric: Any) -> Iterator[list[float]]:
    """Counts each segment's n-grams against the reference that gives it the best score.

    sacrebleu's chrF gives only a score, and the bootstrap needs counts that it can add up.
    """
    from sacrebleu import extract_char_ngrams, extract_word_ngrams

    def ngrams(text: str) -> list[Counter[str]]:
        letters = "".join(text.split())
        found = [extract_char_ngrams(letters, n + 1, True) for n in range(metric.char_order)]
        words = list(_chrf_words(text)) if metric.word_order else []
        return found + [extract_word_ngrams(words, n + 1) for n in range(metric.word_order)]

    for hypothesis, references in segments:
        given = ngrams(hypothesis)
        yield max((_matches(given, ngrams(text)) for text in references), key=_chrf)


def _chrf_words(text: str) -> Iterator[str]:
    """Splits one punctuation mark off each word's end, or else off its start, as chrF++ does."""
    for word in text.split():
        cut = -1 if word[-1] in punctuation else 1 if word[0] in punctuation else 0
        yield from filter(None, (word[:cut], word[cut:]))


def _matches(hypothesis: list[Counter[str]], reference: list[Counter[str]]) -> list[float]:
    """Gives three counts for each order: the hypothesis's n-grams, the reference's, and both's."""
    counts: list[float] = []
    for given, expected in zip(hypothesis, reference, strict=True):
        common = given.keys() & expected.keys()
        shared = sum(map(min, map(given.__getitem__, common), map(expected.__getitem__, common)))
        counts += [given.total() if expected else 0, expected.total(), shared]
    return counts


def _chrf(counts: list[float]) -> float:
    """Gives the F2 of precision and recall, averaged over the orders that both texts have."""
    precision = recall = orders = 0.0
    for given, expected, shared in batched(counts, 3):
        if given and expected:
            precision += shared / given
            recall += shared / expected
            orders += 1
    if not precision:
        return 0.0
    precision, recall = precision / orders, recall / orders
    return 100 * (5 * precision * recall / (4 * precision + recall))
