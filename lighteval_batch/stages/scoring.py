"""Gives samples their scores. Metrics with a time limit run in processes, on all cores."""

import logging
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.metrics.judge import JudgeLLM
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.stages.devices import usable_cores

logger = logging.getLogger(__name__)

# A metric enforces its limit on each answer. This much longer, the sample's process is killed.
GRACE_SECONDS = 10


@dataclass(slots=True)
class Sample:
    doc: Doc
    responses: dict[str, ModelResponse]  # by sampling method
    replies: dict[str, list[str]] = field(default_factory=dict)  # a judge's, by metric
    scores: dict[str, Any] = field(default_factory=dict)


# Forked processes inherit their work here, since users' metrics cannot be sent to them.
_inherited: tuple[Sequence[Sample], Sequence[Metric]] = (), ()


def score(samples: Sequence[Sample], metrics: Sequence[Metric]) -> None:
    limited = [m for m in metrics if m.computation.time_limit and not m.batched_compute]
    for metric in metrics:
        if isinstance(metric.computation, JudgeLLM):
            for sample in samples:
                _read_verdicts(sample, metric, metric.computation)
        elif metric.batched_compute:
            _score_together(samples, metric)
        elif not metric.computation.time_limit:
            for sample in samples:
                _score_one(sample, metric)
    if limited:
        _score_in_processes(samples, limited)
    for sample in samples:
        sample.scores = {name: sample.scores[name] for metric in metrics for name in metric.names}


@contextmanager
def blaming(metric: Metric, place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EvaluationError(
            f"{place}: The metric {metric.names[0]} raised {describe(error)}. "
            "The model's answers are saved."
        ) from error


def _score_one(sample: Sample, metric: Metric) -> None:
    doc = sample.doc
    with blaming(metric, f"{doc.task_name}, row {doc.id}"):
        sample.scores |= metric.compute_sample(doc, sample.responses[metric.category])


def _read_verdicts(sample: Sample, metric: Metric, judge: JudgeLLM) -> None:
    doc, replies = sample.doc, sample.replies[metric.names[0]]
    with blaming(metric, f"{doc.task_name}, row {doc.id}"):
        scores, unread = judge.read(replies, metric.names)
    sample.scores |= scores
    doc.specific = (doc.specific or {}) | {f"{metric.names[0]}_replies": replies}
    doc.specific["no_verdict"] = doc.specific.get("no_verdict", 0) + unread


def _score_together(samples: Sequence[Sample], metric: Metric) -> None:
    docs, responses = [s.doc for s in samples], [metric.pick(s.responses) for s in samples]
    with blaming(metric, docs[0].task_name):
        for sample, scores in zip(samples, metric.compute_batch(docs, responses), strict=True):
            sample.scores |= scores


def _score_in_processes(samples: Sequence[Sample], metrics: list[Metric]) -> None:
    import pebble

    global _inherited
    for metric in metrics:
        metric.computation.load()
    _inherited = samples, metrics
    context: Any = multiprocessing.get_context("fork")
    pool = pebble.ProcessPool(min(usable_cores(), len(samples)), context=context)
    lost = 0
    try:
        futures = [
            pool.schedule(_score_inherited, [index], timeout=_time_limit(sample, metrics))
            for index, sample in enumerate(samples)
        ]
        for sample, future in zip(samples, futures, strict=True):
            try:
                scores, sample.doc.specific = future.result()
                sample.scores |= scores
            except (TimeoutError, pebble.ProcessExpired) as error:
                lost += 1
                _check_zero_is_fair(sample, metrics, error, is_all=1 < lost == len(samples))
                _give_up(sample, metrics, error)
    finally:
        pool.stop()
        pool.join()
        _inherited = (), ()


def _score_inherited(index: int) -> tuple[dict[str, Any], dict[str, Any] | None]:
    samples, metrics = _inherited
    for metric in metrics:
        _score_one(samples[index], metric)
    return samples[index].scores, samples[index].doc.specific


def _time_limit(sample: Sample, metrics: list[Metric]) -> float:
    return GRACE_SECONDS + sum(
        (metric.computation.time_limit or 0) * max(len(sample.responses[metric.category].text), 1)
        for metric in metrics
    )


def _check_zero_is_fair(
    sample: Sample, metrics: list[Metric], error: Exception, *, is_all: bool
) -> None:
    """Not where 0 is the best score, or where the metric and not the answer is at fault."""
    for metric in metrics:
        if is_all or not all(map(metric.is_higher_better, metric.names)):
            with blaming(metric, f"{sample.doc.task_name}, row {sample.doc.id}"):
                raise error


def _give_up(sample: Sample, metrics: list[Metric], error: Exception) -> None:
    doc, names = sample.doc, [name for metric in metrics for name in metric.names]
    logger.warning("%s, row %s scores 0 for %s: %s", doc.task_name, doc.id, names, describe(error))
    sample.scores |= dict.fromkeys(names, 0.0)
    doc.specific = (doc.specific or {}) | {"timed_out": doc.num_samples}
