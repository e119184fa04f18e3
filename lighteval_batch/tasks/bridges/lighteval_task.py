"""A task that is written for lighteval. Its prompt function and metrics run as they are."""

import copy
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, override

import lighteval
from lighteval.metrics import apply_metric
from lighteval.metrics.metrics_corpus import CorpusLevelPerplexityMetric as TheirPerplexity
from lighteval.metrics.metrics_corpus import CorpusLevelTranslationMetric as TheirTranslationMetric
from lighteval.metrics.metrics_sample import JudgeLLM
from lighteval.metrics.normalizations import LogProbPMINorm
from lighteval.metrics.utils.llm_as_judge import JudgeLM
from lighteval.metrics.utils.metric_utils import CorpusLevelMetric, CorpusLevelMetricGrouping
from lighteval.models.model_output import ModelResponse as TheirResponse
from lighteval.tasks.requests import Doc as TheirDoc
from lighteval.tasks.templates import qa

from lighteval_batch.config.task_entries import LIGHTEVAL
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.preparators import CorpusItem
from lighteval_batch.metrics.corpus.translation import CorpusLevelTranslationMetric
from lighteval_batch.metrics.each_answer import over_each_answer
from lighteval_batch.metrics.metric import Metric, MetricGrouping, SampleLevelComputation
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list
from lighteval_batch.tasks.bridges import HAS_MEDIA, HAS_TURNS, RUNS_CODE, scoring
from lighteval_batch.tasks.bridges.lighteval_twins import twin_of
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

_CONFIG_FIELDS = (
    *("hf_repo", "hf_subset", "hf_revision", "hf_filter", "hf_avail_splits", "evaluation_splits"),
    *("few_shots_split", "few_shots_select", "generation_size", "stop_sequence", "version"),
)
_DOC_FIELDS = (
    "instruction",
    "specific",
    "unconditioned_query",
    "original_query",
    "fewshot_sorting_class",
)
_RESPONSE_FIELDS = [
    field.name for field in dataclasses.fields(TheirResponse) if hasattr(ModelResponse, field.name)
]
_ADDRESS = re.compile(r"<(?:function )?(?:[\w<>]+\.)*([\w<>]+?)(?: object)? at 0x\w+>")

# It would log every answer in which it finds nothing. The results count those.
logging.getLogger("lighteval.metrics.dynamic_metrics").setLevel(logging.ERROR)
# This template lists golds in a set's order, so a shot's answer would differ in each process.
qa.set = dict.fromkeys


def converted(theirs: Any, name: str) -> LightevalTaskConfig:
    """Turns lighteval's config of a task into ours."""
    # Of two metrics with one name, lighteval reports the last.
    metrics = {str(metric.metric_name): metric for metric in theirs.metrics}
    kept = list(map(bridged, metrics.values()))
    if name == f"{LIGHTEVAL}triviaqa":  # its golds are in lower case, so `Paris` would score 0
        kept[0].sample_level_fn.normalize_pred = str.lower
    fields = {field: getattr(theirs, field) for field in _CONFIG_FIELDS}
    if name.startswith(LIGHTEVAL) and fields["few_shots_select"] == "random":
        fields["few_shots_select"] = "sequential"  # the shots that it is published with
    return LightevalTaskConfig(
        name,
        _prompt_function(theirs),
        metrics=kept,
        packages={"lighteval": lighteval.__version__},
        refusal=_refusal(theirs, name),
        **fields,
    )


def bridged(theirs: Any) -> Metric:
    """Returns the built-in metric that equals lighteval's, or else lighteval's in a wrapper."""
    names = theirs.metric_name
    steady = _steady(names) if isinstance(names, str) else list(map(_steady, names))
    return twin_of(theirs, steady) or LightevalMetric(theirs)


def _refusal(theirs: Any, name: str) -> str:
    kinds = {type(metric.sample_level_fn).__name__ for metric in theirs.metrics}
    if not (theirs.metrics and theirs.prompt_function):
        return "It has only a solver and scorer for inspect-ai, whose tools and turns are not run."
    if theirs.generation_grammar:
        return "It constrains generation with a grammar, which is not supported."
    if any(
        metric.batched_compute and isinstance(metric.metric_name, list) for metric in theirs.metrics
    ):
        return "It has a batched grouping of metrics, which lighteval itself cannot score."
    if "CodegenMetric" in kinds:
        return RUNS_CODE
    if name == f"{LIGHTEVAL}piqa":
        return "It scores a split that has no labels. The built-in piqa leaves that out."
    return ""


def _prompt_function(theirs: Any) -> Callable[[Row, str], Doc | None]:
    @functools.wraps(getattr(theirs.prompt_function, "func", theirs.prompt_function))
    def prompt(row: Row, _: str) -> Doc | None:
        if not (doc := theirs.prompt_function(row, theirs.name)):
            return None
        if not isinstance(doc, TheirDoc):
            raise InputError(f"Its prompt function gives a {type(doc).__name__}, and not a Doc.")
        if doc.images:
            raise InputError(HAS_MEDIA)
        if "multi_turn_queries" in (doc.specific or ()):
            raise InputError(HAS_TURNS)
        # Tasks that have no gold put anything here.
        has_gold = all(isinstance(index, Integral) for index in as_list(doc.gold_index))
        copied = {field: getattr(doc, field) for field in _DOC_FIELDS}
        return Doc(
            doc.query, list(doc.choices or ()), doc.gold_index if has_gold else None, **copied
        )

    return prompt


class _Needs(SampleLevelComputation):
    """Tells the planner what a function of lighteval's needs: PMI, or several answers."""

    def __init__(self, func: Any) -> None:
        self.func = func
        self.needs_unconditioned = any(
            isinstance(setting, LogProbPMINorm)
            for setting in getattr(self.func, "__dict__", {}).values()
        )

    @override
    def num_samples(self) -> int:
        return self.func.num_samples() if hasattr(self.func, "num_samples") else 1


class _Response(TheirResponse):
    def __getitem__(self, index: int) -> Any:
        """Returns one answer, without its thoughts.

        lighteval's forgets that they were removed, and avg@n would score them.
        """
        one = super().__getitem__(index)
        one.text_post_processed = [self.final_text[index]]
        return one


class LightevalMetric(scoring.BridgedMetric, MetricGrouping):
    """A metric of lighteval's that has no built-in twin, run by lighteval's code."""

    def __init__(self, theirs: Any) -> None:
        self.theirs = self._running = theirs
        names = [_steady(name) for name in as_list(theirs.metric_name)]
        category = SamplingMethod(theirs.category.value)
        super().__init__(
            names, True, category, _Needs(theirs.sample_level_fn), batched_compute=True
        )

    @override
    def rehearse_on(self, doc: Doc) -> None:
        owners = self.theirs, self.theirs.sample_level_fn
        held = [value for owner in owners for value in getattr(owner, "__dict__", {}).values()]
        if not any(isinstance(value, JudgeLLM | JudgeLM) for value in held):  # paid calls
            texts = self.computation.num_samples()
            self._try_scoring(doc, scoring.made_up_response(len(doc.choices or ()), texts))

    @override
    def scores(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        scoring.refuse_nan(responses)
        if self.computation.num_samples() > 1:
            return self._apply(docs, responses)
        is_corpus = isinstance(self.theirs, CorpusLevelMetric | CorpusLevelMetricGrouping)
        return over_each_answer(self._apply, docs, responses, is_corpus=is_corpus)

    def _apply(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        # A copy, since some remember what they saw first, which may be another model's.
        self._running = copy.deepcopy(self.theirs)
        rows = apply_metric(list(map(self._response, responses)), list(docs), [self._running])
        return [{_steady(name): _stored(value) for name, value in row.items()} for row in rows]

    @override
    def rule(self, name: str) -> tuple[bool, Any]:
        functions, direction = self._running.get_corpus_aggregations(), self.theirs.higher_is_better
        key = next(key for key in functions if _steady(key) == name)
        function = functions[key]
        owner: Any = getattr(function, "__self__", None)
        if type(owner) is TheirTranslationMetric:
            function = CorpusLevelTranslationMetric(owner.metric_type, owner.lang)
        is_higher = direction.get(key, True) if isinstance(direction, dict) else direction
        # lighteval marks prediction_perplexity as higher-is-better, which would turn a gate round.
        return bool(is_higher) and type(owner) is not TheirPerplexity, function

    def _response(self, response: ModelResponse) -> Any:
        theirs = _Response(**{name: getattr(response, name) for name in _RESPONSE_FIELDS})
        if self.computation.needs_unconditioned:
            theirs.logprobs = response.logprobs + response.unconditioned_logprobs
        return theirs


def _steady(name: str) -> str:
    """Drops the addresses, which each run changes, of the functions in a metric's name."""
    return _ADDRESS.sub(r"\1", name) if "<" in name else name


def _stored(value: Any) -> Any:
    return CorpusItem(vars(value)) if dataclasses.is_dataclass(value) else value
