"""BLEU, chrF and TER of a corpus, as sacrebleu defines them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from statistics import fmean
from typing import Any

import numpy as np

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.preparators import GenerativePreparator, Item
from lighteval_batch.metrics.metric import CorpusLevelMetric
from lighteval_batch.metrics.settings import one_of
from lighteval_batch.metrics.statistics import CountedComputation, Scorer
from lighteval_batch.metrics.text.sequences import shared_ngrams, spell
from lighteval_batch.samples import SamplingMethod, as_list

KINDS = "bleu", "chrf", "chrf++", "ter"
UNSPACED_LANGUAGES = "zh", "ja", "ko"
# Written without spaces between words, and unknown to sacrebleu's tokenizers.
BY_CHARACTER = "bo", "dz", "km", "lo", "my", "shn", "th"
SAMPLES_AT_ONCE = 64  # their n-grams fit the processor's cache
type Segment = tuple[str, list[str]]  # a hypothesis and its references
_IDEOGRAPHS = re.compile("[\u4e00-\u9fa5]+")
# Thai, Lao, Tibetan, Burmese and Shan; Khmer; kana, which sacrebleu's TER leaves in runs.
_UNSPACED_LETTER = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\uff66-\uff9f])")


class CorpusLevelTranslationMetric(CountedComputation):
    """`lang` is the target language, which matters if spaces do not part its words."""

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

    def _scorer(self, items: list[Item]) -> Scorer:
        metric = self.get_metric()
        if self.lang == "zh" and self.metric_type in ("bleu", "ter"):
            metric.tokenizer = partial(_tokenize_chinese, metric.tokenizer)
        if self.lang in ("ja", *BY_CHARACTER) and self.metric_type == "ter":
            metric.tokenizer = partial(_tokenize_letters, metric.tokenizer)
        count = {"bleu": _bleu_counts, "ter": _ter_counts}.get(self.metric_type, _chrf_counts)
        segments = [(as_list(item["preds"])[0], as_list(item["golds"])) for item in items]
        parts = map(list, batched(segments, SAMPLES_AT_ONCE))
        counts = np.concatenate([np.array(list(count(metric, part)), float) for part in parts])
        return lambda times: metric._compute_score_from_stats((times @ counts).tolist()).score


class TranslationMetric(CorpusLevelMetric):
    """The whole metric, by its type and target language."""

    def __init__(self, metric_type: str, lang: str = "", name: str | None = None) -> None:
        corpus = CorpusLevelTranslationMetric(metric_type, lang)
        higher_is_better = metric_type != "ter"
        prepare = GenerativePreparator()
        super().__init__(
            name or metric_type, higher_is_better, SamplingMethod.GENERATIVE, prepare, corpus
        )


def _tokenize_letters(tokenize: Callable[[str], str], text: str) -> str:
    return tokenize(_UNSPACED_LETTER.sub(r" \1 ", text))


def _tokenize_chinese(tokenize: Callable[[str], str], text: str) -> str:
    """Every ideograph is a token, so the slow tokenizer needs to see only one of each run."""
    runs = iter(_IDEOGRAPHS.findall(text))
    return _IDEOGRAPHS.sub(lambda _: " ".join(next(runs)), tokenize(_IDEOGRAPHS.sub("文", text)))


def _bleu_counts(metric: Any, segments: list[Segment]) -> Iterator[list[float]]:
    if any(len(references) > 1 for _, references in segments):
        for hypothesis, references in segments:
            yield from metric._extract_corpus_statistics([hypothesis], [[r] for r in references])
        return
    pairs = [
        spell(*(metric.tokenizer(text.rstrip()).split() for text in (hypothesis, reference)))
        for hypothesis, [reference] in segments
    ]
    orders = metric.max_ngram_order
    for (given, expected), shared in zip(pairs, shared_ngrams(pairs, orders).tolist(), strict=True):
        totals = (max(len(given) - order, 0) for order in range(orders))
        yield [len(given), len(expected), *shared, *totals]


def _ter_counts(metric: Any, segments: list[Segment]) -> Iterator[list[float]]:
    from lighteval_batch.metrics.corpus.edit_rate import count_edits

    def tokenized(text: str) -> str:
        return metric.tokenizer(text.rstrip())

    for hypothesis, references in segments:
        # sacrebleu tokenizes a reference twice, which can split it further.
        words, goals = (
            tokenized(hypothesis).split(),
            [tokenized(tokenized(r)).split() for r in references],
        )
        yield [min(count_edits(words, goal) for goal in goals), fmean(map(len, goals))]


def _chrf_counts(metric: Any, segments: list[Segment]) -> Iterator[list[float]]:
    """Against the reference that gives each sample its best score."""
    pairs = [(hypothesis, text) for hypothesis, references in segments for text in references]
    characters = [["".join(text.split()) for text in pair] for pair in pairs]
    counts = _ngram_counts(characters, metric.char_order)
    if metric.word_order:
        words = [spell(*map(metric._remove_punctuation, pair)) for pair in pairs]
        counts = np.hstack([counts, _ngram_counts(words, metric.word_order)])
    rows = iter(counts.tolist())
    for _, references in segments:
        own = [next(rows) for _ in references]
        yield max(own, key=metric._compute_f_score) if len(own) > 1 else own[0]


def _ngram_counts(pairs: list[list[str]], orders: int) -> np.ndarray:
    """For each order: the hypothesis's n-grams, the reference's, and those that they share."""
    lengths = np.array([[len(text) for text in pair] for pair in pairs])
    given, expected = np.maximum(lengths.T[..., None] - np.arange(orders), 0)
    columns = given * (expected > 0), expected, shared_ngrams(pairs, orders)
    return np.stack(columns, axis=-1).reshape(len(pairs), -1)
