"""What a metric is: a function of one sample, and a function of all the samples' values."""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.each_answer import Compute, over_each_answer
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list

type Aggregation = Callable[[list[Any]], float]


class SampleLevelComputation:
    """A metric's function of one sample. A plain function can stand in its place."""

    needs_gold: bool = False
    ranks_choices: bool = False  # so some choice must be wrong
    needs_unconditioned: bool = False  # the choices are also scored after `unconditioned_query`
    runs_code: bool = False  # the manifest must allow it
    # Seconds of processor time or sleep for each answer. With a limit, all cores score samples.
    time_limit: float | None = None
    shared_modules: tuple[str, ...] = ()  # imported once, for all those processes

    def compute(self, doc: Doc, model_response: ModelResponse) -> Any:
        raise NotImplementedError

    def num_samples(self) -> int:
        """Returns how many answers each row needs."""
        return 1

    def check(self) -> None:
        """Raise InputError if it cannot run. Called when the task is loaded."""

    def check_doc(self, doc: Doc) -> None:
        """Raise InputError if no answer to this row could be scored. Called when planning."""

    def load(self) -> None:
        """Imports or creates what `compute` needs, before its time limit starts to count."""


class CorpusLevelComputation:
    """A metric's function of all samples' values. A plain function can stand in its place."""

    most_draws: int | None = None  # for the bootstrap, if it is slow

    def compute_corpus(self, items: list[Any]) -> float:
        raise NotImplementedError

    def check(self) -> None:
        """Raise InputError if it cannot run. Called when the task is loaded."""


class _Function(SampleLevelComputation):
    def __init__(self, function: Any) -> None:
        self._function = getattr(function, "compute", None) or getattr(
            function, "prepare", function
        )

    def compute(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)


@dataclass
class Metric:
    """A score's name and direction, its function of one sample, and that of all samples."""

    metric_name: Any  # in a grouping, a list
    higher_is_better: Any  # in a grouping, this and `corpus_level_fn` may be mappings by name
    category: SamplingMethod
    sample_level_fn: Any
    corpus_level_fn: Any = np.mean
    batched_compute: bool = False  # the function takes a task's `responses` and `docs` at once

    def __post_init__(self) -> None:
        scores = getattr(self.sample_level_fn, "metric_names", ())
        if isinstance(self.metric_name, str) and len(scores) > 1:
            raise InputError(
                f"The metric {self.metric_name} has one score, and its function gives "
                f"{', '.join(map(str, scores))}. Use a metric for each, or a grouping."
            )

    @property
    def computation(self) -> SampleLevelComputation:
        function = self.sample_level_fn
        return function if isinstance(function, SampleLevelComputation) else _Function(function)

    @property
    def value(self) -> Self:
        """The metric itself, for code that takes lighteval's `Metrics` for an enum."""
        return self

    @property
    def names(self) -> list[str]:
        """Its keys in the results."""
        return as_list(self.metric_name)

    def is_higher_better(self, name: str) -> bool:
        return _of(self.higher_is_better, name)

    def get_corpus_aggregations(self) -> dict[str, Aggregation]:
        functions = {name: _of(self.corpus_level_fn, name) for name in self.names}
        return {name: getattr(f, "compute_corpus", f) for name, f in functions.items()}

    def pick(self, responses: dict[str, ModelResponse]) -> Any:
        """Picks what `compute_batch` gets from a sample's responses, by sampling method."""
        return responses[self.category]

    def compute_sample(self, doc: Doc, model_response: ModelResponse) -> dict[str, Any]:
        def compute(docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
            value = self.computation.compute(doc=docs[0], model_response=responses[0])
            return [self._by_name(value)]

        if len(model_response.text) < 2:
            return compute([doc], [model_response])[0]
        return self._over_each_answer(compute, [doc], [model_response])[0]

    def compute_batch(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        return self._over_each_answer(self._compute_batch, docs, responses)

    def _compute_batch(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        compute: Callable[..., Any] = self.computation.compute
        values = compute(responses=list(responses), docs=list(docs))
        return [self._by_name(value) for value, _ in zip(values, docs, strict=True)]

    def _over_each_answer(
        self, compute: Compute, docs: Sequence[Doc], responses: Sequence[Any]
    ) -> list[dict[str, Any]]:
        if self.computation.num_samples() > 1:  # so it is about several answers
            return compute(docs, responses)
        is_corpus = isinstance(self, CorpusLevelMetric | CorpusLevelMetricGrouping)
        return over_each_answer(compute, docs, responses, is_corpus=is_corpus)

    def __call__(self, sample_params: dict[str, Any]) -> Self:
        """Returns a copy with other settings, which its name then shows: `pass@k:k=1&n=4`."""
        metric = copy.deepcopy(self)
        settings = getattr(metric.sample_level_fn, "__dict__", {})
        for key, value in sample_params.items():
            if key not in settings:
                hint = self._hint(key, [name for name in settings if not name.startswith("_")])
                raise InputError(f"The metric {self.names[0]} has no setting {key!r}. {hint}")
            settings[key] = value
        metric.__post_init__()
        metric._rename("&".join(f"{key}={_spelt(value)}" for key, value in sample_params.items()))
        return metric

    def _hint(self, key: str, settings: list[str]) -> str:
        if key in getattr(self.corpus_level_fn, "__dict__", {}):
            owner = type(self.corpus_level_fn).__name__
            return f"It belongs to the corpus_level_fn: make a metric with {owner}({key}=...)."
        return suggestion(key, settings) if settings else "It has no settings."

    def _by_name(self, value: Any) -> dict[str, Any]:
        return {self.metric_name: value}

    def _rename(self, settings: str) -> None:
        self.metric_name = f"{self.metric_name}:{settings}"


class MetricGrouping(Metric):
    """Several scores from one function, which returns them by name."""

    def _by_name(self, value: Any) -> dict[str, Any]:
        if isinstance(value, float) and len(self.names) == 1:
            return {self.names[0]: value}
        return {name: value[name] for name in self.names}

    def _rename(self, settings: str) -> None:
        """Takes its names from the function's `metric_names`, which may depend on settings."""
        self.metric_name = getattr(self.sample_level_fn, "metric_names", self.metric_name)


class SampleLevelMetric(Metric):
    """A metric that gives each sample a score."""


class CorpusLevelMetric(Metric):
    """A metric to which each sample gives only the ingredients of the task's score."""


class SampleLevelMetricGrouping(MetricGrouping):
    pass


class CorpusLevelMetricGrouping(MetricGrouping):
    pass


def _of(setting: Any, name: str) -> Any:
    return setting[name] if isinstance(setting, dict) else setting


def _spelt(value: Any) -> str:
    """Spells a setting for a metric's name, without an address, which differs in every run."""
    if name := getattr(value, "__name__", None):
        return name
    if " object at 0x" not in str(value):
        return str(value)
    settings = getattr(value, "__dict__", {})
    public = (f"{key}={_spelt(settings[key])}" for key in settings if not key.startswith("_"))
    return f"{type(value).__name__}({', '.join(public)})"


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Returns a setting's value, or raises InputError if it is not one of those allowed."""
    if value not in tuple(allowed):
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def check_function(name: str, value: Any, arguments: int = 1) -> None:
    """Raises InputError unless a setting is a function of so many arguments, and can run."""
    try:
        inspect.signature(value).bind(*range(arguments))
    except ValueError:  # built in, like max, and without a signature
        pass
    except TypeError:
        count = "one argument" if arguments == 1 else f"{arguments} arguments"
        raise InputError(f"{name} must be a function of {count}, not {value!r}.") from None
    if check_installed := getattr(value, "check_installed", None):
        check_installed()


def check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}.")
