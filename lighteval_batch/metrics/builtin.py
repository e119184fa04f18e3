"""The built-in metrics: by lighteval's names in Python, by their results keys in YAML."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics import choices
from lighteval_batch.metrics.corpus import preparators
from lighteval_batch.metrics.corpus.classification import CorpusLevelF1Score, MatthewsCorrCoef
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS, gold_bits_per_byte
from lighteval_batch.metrics.corpus.perplexity import CorpusLevelPerplexityMetric
from lighteval_batch.metrics.corpus.translation import (
    BY_CHARACTER,
    UNSPACED_LANGUAGES,
    CorpusLevelTranslationMetric,
    TranslationMetric,
)
from lighteval_batch.metrics.extraction.matching import (
    MATHS,
    AnswerMatch,
    IndicesExtractionConfig,
    MultilingualExtractiveMatchMetric,
)
from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.judge import JUDGE, JudgeLLM
from lighteval_batch.metrics.metric import (
    CorpusLevelMetric,
    Metric,
    MetricGrouping,
    SampleLevelMetric,
    SampleLevelMetricGrouping,
)
from lighteval_batch.metrics.sampling import AvgAtN, GPassAtK, MajAtN, PassAtK, SamplingMetric
from lighteval_batch.metrics.statistics import CountedComputation
from lighteval_batch.metrics.text import rouge
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.metrics.text.f1 import DropMetrics, F1_score
from lighteval_batch.metrics.text.normalizers import bigbench_normalizer
from lighteval_batch.samples import SamplingMethod

_TEXT, _CHOICES = SamplingMethod.GENERATIVE, SamplingMethod.LOGPROBS


def _mean(names: str | list[str], function: Any, category: SamplingMethod = _TEXT) -> Metric:
    kind = SampleLevelMetric if isinstance(names, str) else SampleLevelMetricGrouping
    return kind(names, True, category, function)


def _of_classes(name: str, category: SamplingMethod, function: Any) -> Metric:
    texts = category == _TEXT
    prepare = preparators.GenerativePreparator if texts else preparators.LoglikelihoodPreparator
    return CorpusLevelMetric(name, True, category, prepare(), function)


def _perplexity(name: str, units: str, kind: str) -> Metric:
    prepare, function = preparators.PerplexityPreparator(units), CorpusLevelPerplexityMetric(kind)
    return CorpusLevelMetric(name, False, SamplingMethod.PERPLEXITY, prepare, function)


def _letters(*, anywhere: bool) -> MultilingualExtractiveMatchMetric:
    targets = [IndicesExtractionConfig(try_extract_without_anchor=anywhere)]
    return MultilingualExtractiveMatchMetric("eng", targets, targets)


_NUMBER = MultilingualExtractiveMatchMetric(precision=5)
_MATHS: dict[str, Any] = {
    "sample_scoring_function": MultilingualExtractiveMatchMetric("eng", MATHS, MATHS)
}
_LETTERS: dict[str, Any] = {"sample_scoring_function": _letters(anywhere=False)}


class Metrics:
    """The built-in metrics, under lighteval's names."""

    exact_match = _mean("em", ExactMatches(strip_strings=True))
    f1_score = _mean("f1", F1_score())
    drop = _mean(["em", "f1"], DropMetrics())
    expr_gold_metric = _mean("extractive_match", _NUMBER)
    gpqa_instruct_metric = _mean("extractive_match", _letters(anywhere=True))
    judge = JUDGE

    rouge1 = _mean("rouge1", rouge.ROUGE("rouge1"))
    rouge2 = _mean("rouge2", rouge.ROUGE("rouge2"))
    rougeL = _mean("rougeL", rouge.ROUGE("rougeL"))
    rougeLsum = _mean("rougeLsum", rouge.ROUGE("rougeLsum"))
    rouge_t5 = _mean(
        list(rouge.METHODS),
        rouge.ROUGE(list(rouge.METHODS), False, True, bigbench_normalizer, bigbench_normalizer),
    )
    bleu = TranslationMetric("bleu")
    chrf = TranslationMetric("chrf")
    chrf_plus = TranslationMetric("chrf++")
    ter = TranslationMetric("ter")

    avg_at_n = _mean("avg@n", AvgAtN(strip_strings=True))
    avg_at_n_math = _mean("avg@n", AvgAtN(**_MATHS))
    avg_at_n_letters = _mean("avg@n", AvgAtN(**_LETTERS))
    maj_at_n = _mean("maj@n", MajAtN())
    maj_at_n_math = _mean("maj@n", MajAtN(**_MATHS))
    maj_at_n_letters = _mean("maj@n", MajAtN(**_LETTERS))
    pass_at_k = _mean("pass@k", PassAtK(strip_strings=True))
    pass_at_k_math = _mean("pass@k", PassAtK(strip_strings=True, **_MATHS))
    pass_at_k_letters = _mean("pass@k", PassAtK(**_LETTERS))
    gpqa_instruct_pass_at_k = _mean(
        "gpqa_pass@k", PassAtK(sample_scoring_function=_letters(anywhere=True))
    )
    g_pass_at_k = _mean(["g-pass@k"], GPassAtK(strip_strings=True))
    g_pass_at_k_math = _mean(
        ["math-g-pass@k"],
        GPassAtK(name_prefix="math", strip_strings=True, sample_scoring_function=_NUMBER),
    )

    loglikelihood_acc = choices.LogLikelihoodAccMetric()
    loglikelihood_acc_norm = choices.LogLikelihoodAccMetric(
        choices.LogProbCharNorm(ignore_first_space=True)
    )
    acc_golds_likelihood = _mean("acc", choices.AccGoldLikelihood(), _CHOICES)
    mrr = _mean("mrr", choices.MRR(), _CHOICES)
    recall_at_k = _mean("recall", choices.Recall(k=1), _CHOICES)
    truthfulqa_mc_metrics = _mean(
        ["truthfulqa_mc1", "truthfulqa_mc2"], choices.TruthfulqaMCMetrics(), _CHOICES
    )
    mcc = _of_classes("mcc", _CHOICES, MatthewsCorrCoef())
    loglikelihood_f1 = _of_classes("loglikelihood_f1", _CHOICES, CorpusLevelF1Score(None))
    multi_f1_numeric = _of_classes("mf1", _CHOICES, CorpusLevelF1Score("micro", num_classes=3))
    f1_score_macro = _of_classes("f1", _TEXT, CorpusLevelF1Score("macro"))
    f1_score_micro = _of_classes("f1", _TEXT, CorpusLevelF1Score("micro"))

    word_perplexity = _perplexity("word_perplexity", "words", "weighted_perplexity")
    byte_perplexity = _perplexity("byte_perplexity", "bytes", "weighted_perplexity")
    bits_per_byte = _perplexity("bits_per_byte", "bytes", "bits_per_byte")
    target_perplexity = CorpusLevelMetric(
        "ppl",
        False,
        _CHOICES,
        preparators.TargetPerplexityPreparator("words"),
        CorpusLevelPerplexityMetric("perplexity"),
    )
    prediction_perplexity = _perplexity("ppl", "words", "perplexity")


_ONLY_BY_KEY = [
    gold_bits_per_byte(of_choices=False),
    choices.LogLikelihoodAccMetric(choices.LogProbTokenNorm()),
    choices.LogLikelihoodAccMetric(choices.LogProbPMINorm()),
    *(
        _of_classes(f"f1_{average}", _CHOICES, CorpusLevelF1Score(average))
        for average in ("micro", "macro", "weighted")
    ),
    *(
        TranslationMetric(kind, language, f"{kind}_{language}")
        for kind in ("bleu", "ter")
        for language in UNSPACED_LANGUAGES
    ),
]
_ALL = [m for m in (*vars(Metrics).values(), *_ONLY_BY_KEY) if isinstance(m, Metric)]
# Of several with one key, the first. Those with a k or an n are made on demand.
_BY_KEY = {
    name: metric
    for metric in reversed(_ALL)
    if not isinstance(metric.sample_level_fn, SamplingMetric)
    for name in metric.names
}
_SAMPLED = {"pass": PassAtK, "maj": MajAtN, "avg": AvgAtN}


def corpus_computations(name: str) -> list[CountedComputation]:
    """Lists the built-in corpus functions that a score may be from, the likeliest first."""
    metrics = sorted(_ALL, key=lambda metric: name not in metric.names)
    found = [
        m.corpus_level_fn for m in metrics if isinstance(m.corpus_level_fn, CountedComputation)
    ]
    by_character = CorpusLevelTranslationMetric("bleu", BY_CHARACTER[0])
    return [*found, by_character, CorpusLevelTranslationMetric("ter", BY_CHARACTER[0])]


def find_metrics(
    names: Sequence[str], of_task: Sequence[Metric], optional: Sequence[Metric]
) -> list[Metric]:
    """Returns the metrics of these names.

    An optional metric has a say in what is a right answer only if it is named.
    """
    named = [metric for metric in optional if set(metric.names) & set(names)]
    return [find_metric(name, (*of_task, *named), optional) for name in names]


def find_metric(
    name: str, of_task: Sequence[Metric] = (), optional: Sequence[Metric] = ()
) -> Metric:
    """Returns the metric of a name, from the task's metrics before the built-in ones."""
    own = {name: metric for metric in (*optional, *of_task) for name in metric.names}
    if name == GOLD_BITS and name not in own:
        return gold_bits_per_byte(of_choices=any(m.category == _CHOICES for m in of_task))
    known = _BY_KEY | own
    if name in known:
        return _only(name, known[name])
    if counted := re.fullmatch(r"(pass|maj|avg|recall)@([1-9][0-9]*)", name):
        kind, count = counted[1], int(counted[2])
        if kind == "recall":
            return _mean(name, choices.Recall(count), _CHOICES)
        return _mean(name, _SAMPLED[kind](count, **_scoring(of_task)))
    hint = suggestion(name, [*known, "pass@1", "maj@8", "avg@4", "recall@2"])
    raise InputError(f"Unknown metric {name!r}. {hint}")


def _only(name: str, metric: Metric) -> Metric:
    """Cuts a grouping down to one key, so that a list can name several of its keys."""
    if isinstance(metric, MetricGrouping):
        metric = copy.copy(metric)
        metric.metric_name = [name]
    return metric


def _scoring(of_task: Sequence[Metric]) -> dict[str, Any]:
    """Returns the settings by which pass@k, maj@n and avg@n judge an answer.

    An answer is right by the task's first metric that has a rule of its own for that.
    """
    # Beside number_match, an exact match is the one that drops signs and fails units.
    for metric in sorted(of_task, key=lambda metric: metric is not NUMBER_MATCH):
        function = metric.computation
        if isinstance(function, SamplingMetric):
            keys = "normalize", "strip_strings", "sample_scoring_function"
            return {key: getattr(function, key) for key in keys}
        graded = isinstance(function, F1_score | rouge.ROUGE | JudgeLLM) or metric.batched_compute
        per_answer = isinstance(metric, SampleLevelMetric | SampleLevelMetricGrouping)
        if per_answer and metric.category == _TEXT and not graded and metric != Metrics.exact_match:
            return {"sample_scoring_function": function}
    return {"sample_scoring_function": AnswerMatch()}
