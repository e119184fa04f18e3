"""Gives samples their scores. Metrics with a time limit run in processes, on all cores."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

from pebble import ProcessExpired

from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.merge.pool import Pool
from lighteval_batch.metrics.judge import JudgeLLM, worth_judging
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.samples import Doc, ModelResponse, Notes

logger = logging.getLogger(__name__)

# A metric enforces its limit on each answer. This much longer, the sample's process is killed.
GRACE_SECONDS = 10


@dataclass(slots=True)
class Sample:
    """A doc with the model's responses to it, and then its scores."""

    doc: Doc
    responses: dict[str, ModelResponse]  # by sampling method
    replies: dict[str, list[str]] = field(default_factory=dict)  # a judge's, by metric
    scores: dict[str, Any] = field(default_factory=dict)


type ScoringPool = Pool[tuple[int, ...]]


@dataclass
class _Limited:
    """A task's metrics that have a time limit, as the function that a worker calls."""

    metrics: list[Metric]

    @classmethod
    def among(cls, metrics: Sequence[Metric]) -> Self:
        return cls([m for m in metrics if m.computation.time_limit and not m.batched_compute])

    @property
    def key(self) -> tuple[int, ...]:
        return tuple(map(id, self.metrics))

    @property
    def imports(self) -> list[str]:
        shared = (name for metric in self.metrics for name in metric.computation.shared_modules)
        return [__name__, *shared]

    def load(self) -> None:
        for metric in self.metrics:
            metric.computation.load()

    def __call__(self, sample: Sample) -> tuple[dict[str, Any], dict[str, Any] | None, Notes]:
        for metric in self.metrics:
            _score_one(sample, metric)
        return sample.scores, sample.doc.specific, sample.doc.notes


@contextmanager
def scoring_pool(metrics_by_task: Iterable[Sequence[Metric]]) -> Iterator[ScoringPool | None]:
    """Starts one set of processes for all these tasks, if any metric has a time limit."""
    each = map(_Limited.among, metrics_by_task)
    functions = {limited.key: limited for limited in each if limited.metrics}
    with closing(Pool(functions)) if functions else nullcontext() as pool:
        yield pool


def score(
    samples: Sequence[Sample], metrics: Sequence[Metric], pool: ScoringPool | None = None
) -> None:
    """Fills in the samples' scores. Without a pool, it starts one if the metrics need it."""
    for metric in metrics:
        if isinstance(metric.computation, JudgeLLM):
            for sample in samples:
                _read_verdicts(sample, metric, metric.computation)
        elif metric.batched_compute:
            _score_together(samples, metric)
        elif not metric.computation.time_limit:
            for sample in samples:
                _score_one(sample, metric)
    with nullcontext(pool) if pool else scoring_pool([metrics]) as pool:
        if pool and (limited := _Limited.among(metrics)).metrics:
            _score_in_processes(samples, limited, pool)
    names = [name for metric in metrics for name in metric.names]
    for sample in samples:
        sample.scores = {name: sample.scores[name] for name in names}


@contextmanager
def blaming(metric: Metric, place: str) -> Iterator[None]:
    """Turns an error in the block into one that names the metric and the sample."""
    try:
        yield
    except Exception as error:
        raise EvaluationError(
            f"{place}: The metric {metric.names[0]} raised {describe(error)}. "
            "The model's answers are saved."
        ) from error


def _score_one(sample: Sample, metric: Metric) -> None:
    doc = sample.doc
    try:
        sample.scores |= metric.compute_sample(doc, sample.responses[metric.category])
    except Exception:
        # Only now, since entering it takes as long as many a metric.
        with blaming(metric, f"{doc.task_name}, row {doc.id}"):
            raise


def _read_verdicts(sample: Sample, metric: Metric, judge: JudgeLLM) -> None:
    doc, replies = sample.doc, sample.replies[metric.names[0]]
    response = sample.responses[metric.category]
    judged = len(worth_judging(metric, response).text) / len(response.text)
    scores, unread = dict.fromkeys(metric.names, 0.0), 0
    if judged:
        with blaming(metric, f"{doc.task_name}, row {doc.id}"):
            scores, unread = judge.read(replies, metric.names)
    sample.scores |= {name: value * judged for name, value in scores.items()}
    doc.notes |= Notes(other={f"{metric.names[0]}_replies": replies}, no_verdict=unread)


def _score_together(samples: Sequence[Sample], metric: Metric) -> None:
    docs, responses = [s.doc for s in samples], [metric.pick(s.responses) for s in samples]
    with blaming(metric, docs[0].task_name):
        for sample, scores in zip(samples, metric.compute_batch(docs, responses), strict=True):
            sample.scores |= scores


def _score_in_processes(samples: Sequence[Sample], limited: _Limited, pool: ScoringPool) -> None:
    if reason := pool.refused.get(limited.key):
        _score_without_limit(samples, limited, reason)
        return
    metrics, lost = limited.metrics, 0
    for sample, outcome in _outcomes(samples, limited, pool):
        if isinstance(outcome, TimeoutError | ProcessExpired):
            lost += 1
            _check_zero_is_fair(sample, metrics, outcome, is_all=1 < lost == len(samples))
            _give_up(sample, metrics, outcome)
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            sample.scores, sample.doc.specific, sample.doc.notes = outcome


def _outcomes(
    samples: Sequence[Sample], limited: _Limited, pool: ScoringPool
) -> Iterator[tuple[Sample, Any]]:
    """Yields each sample with its scores or its error.

    A sample whose process died has a second try, since a machine short of memory kills any.
    """

    def tried(some: Sequence[Sample]) -> Iterator[tuple[Sample, Any]]:
        limits = [_time_limit(sample, limited.metrics) for sample in some]
        return zip(some, pool.map(limited.key, some, limits), strict=True)

    crashed = []
    for sample, outcome in tried(samples):
        if isinstance(outcome, ProcessExpired):
            crashed.append(sample)
        else:
            yield sample, outcome
    if crashed:
        yield from tried(crashed)


def _score_without_limit(samples: Sequence[Sample], limited: _Limited, reason: str) -> None:
    limited.load()
    logger.warning(
        "%s is scored on one core, where a sample that hangs cannot be stopped: its metrics "
        "cannot be sent to another process (%s). Create such objects in the metric's load().",
        samples[0].doc.task_name,
        reason,
    )
    for sample in samples:
        limited(sample)


def _time_limit(sample: Sample, metrics: list[Metric]) -> float:
    return GRACE_SECONDS + sum(
        (metric.computation.time_limit or 0) * max(len(sample.responses[metric.category].text), 1)
        for metric in metrics
    )


def _check_zero_is_fair(
    sample: Sample, metrics: list[Metric], error: Exception, *, is_all: bool
) -> None:
    """Raises the error where 0 is the best score, or the metric itself is at fault."""
    for metric in metrics:
        if is_all or not all(map(metric.is_higher_better, metric.names)):
            with blaming(metric, f"{sample.doc.task_name}, row {sample.doc.id}"):
                raise error


def _give_up(sample: Sample, metrics: list[Metric], error: Exception) -> None:
    doc, names = sample.doc, [name for metric in metrics for name in metric.names]
    logger.warning("%s, row %s scores 0 for %s: %s", doc.task_name, doc.id, names, describe(error))
    sample.scores |= dict.fromkeys(names, 0.0)
    doc.notes |= Notes(timed_out=doc.num_samples)
