"""An lm-eval task's own filters, metrics and aggregation."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, override

import numpy as np
from lm_eval.api import metrics
from lm_eval.api.task import ConfigurableTask

from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc, ModelResponse, Notes, SamplingMethod
from lighteval_batch.tasks.bridges import scoring
from lighteval_batch.tasks.bridges.lm_eval_requests import METHODS, Instances

type Responses = dict[str, ModelResponse]
SLOW_DRAWS = 100  # as many as lm-eval takes for these
_SLOW = metrics.bleu, metrics.chrf, metrics.chrfpp, metrics.ter


def key_of(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric},{filter_name}"


class LmEvalMetric(scoring.BridgedMetric):
    def __init__(self, task: Any, rows: Any, instances: list[Instances]) -> None:
        self._task, self._rows, self._instances = task, rows, instances
        self.origins: dict[str, tuple[str, str]] = {}  # each name's metric and filter
        names = [
            key_of(name, own.name) for own in task._filters for name in task.higher_is_better()
        ]
        category = METHODS[instances[0][0].request_type]
        function = task.process_results
        super().__init__(names or ["score"], True, category, function, batched_compute=True)

    @override
    def pick(self, responses: Responses) -> Responses:
        return responses

    def check_functions(self) -> None:
        """lm-eval only logs a metric that it cannot find."""
        if self._is_listed and self.category == SamplingMethod.GENERATIVE:
            functions = self._task._metric_fn_list
            for name in (name for name, function in functions.items() if not function):
                raise InputError(f"Neither lm-eval nor the evaluate package can load {name!r}.")

    @override
    def rehearse_on(self, doc: Doc) -> None:
        if self._try_scoring(doc, self._made_up_responses()) == {} and self._is_listed:
            kind = self._task.OUTPUT_TYPE
            raise InputError(f"None of its metrics applies to the output_type {kind}.")

    @property
    def _is_listed(self) -> bool:
        """Whether its metrics are those of its list, and not a function's of its own."""
        is_own_way = type(self._task).process_results is not ConfigurableTask.process_results
        return not (is_own_way or self._task.config.process_results)

    def _made_up_responses(self) -> Responses:
        counts = Counter(METHODS[own.request_type] for own in self._instances[0])
        choices, texts = counts[SamplingMethod.LOGPROBS], counts[SamplingMethod.GENERATIVE]
        return dict.fromkeys(SamplingMethod, scoring.made_up_response(max(choices, 1), texts))

    @override
    def scores(self, docs: Sequence[Doc], responses: Sequence[Responses]) -> list[dict[str, Any]]:
        scoring.refuse_nan(response for own in responses for response in own.values())
        # Each few-shot seed has the same rows in the same order.
        samples = [
            list(_answered(self._instances[int(doc.id)], own))
            for doc, own in zip(docs, responses, strict=True)
        ]
        self._task._instances = list(chain(*samples))
        self._task.apply_filters()
        scores: list[dict[str, Any]] = [{} for _ in docs]
        for filter_name in samples[0][0].filtered_resps:
            rows = list(islice(self._rows, min(len(docs), len(self._instances))))
            for doc, instances, own in zip(docs, samples, scores, strict=True):
                results = [instance.filtered_resps[filter_name] for instance in instances]
                for name, value in self._task.process_results(rows[int(doc.id)], results).items():
                    self.origins[key := key_of(name, filter_name)] = name, filter_name
                    own[key] = value
                if self.category == SamplingMethod.GENERATIVE:
                    doc.notes |= Notes(other={key_of("filtered", filter_name): results})
        self._task._instances = None
        return scores

    @override
    def rule(self, name: str) -> tuple[bool, Any]:
        metric = self.origins[name][0]
        is_higher = self._task.higher_is_better().get(metric) is not False
        function = self._task.aggregation().get(metric) or metrics.mean
        if function is metrics.mean:
            return is_higher, np.mean
        # A task's own function may run a model, so it gets no bootstrap, here as there.
        is_known = getattr(function, "__module__", None) == metrics.__name__
        draws = SLOW_DRAWS if function in _SLOW else None if is_known else 0
        return is_higher, scoring.Aggregated(function, draws)


def _answered(instances: Instances, responses: Responses) -> Iterator[Any]:
    nothing = ModelResponse()
    generated, scored, rolled = (responses.get(method, nothing) for method in METHODS.values())
    kinds = Counter(instance.request_type for instance in instances)
    texts, pairs = (
        iter(generated.final_text),
        zip(scored.logprobs, scored.argmax_logits_eq_gold, strict=True),
    )
    for instance in instances:
        answers: list[Any]
        if instance.request_type == "generate_until":
            answers = list(islice(texts, len(generated.text) // kinds["generate_until"]))
        elif instance.request_type == "loglikelihood":
            answers = [next(pairs)]
        else:
            answers = [math.fsum(rolled.logprobs)]
        repeated = answers * instance.repeats if len(answers) == 1 else answers
        yield replace(instance, resps=repeated, filtered_resps={})
