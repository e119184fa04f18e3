"""A task whose requests lm-eval builds, and whose answers its filters and metrics score."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from typing import Any, override

import lm_eval
import numpy as np
import xxhash
from lm_eval.api import metrics
from lm_eval.api.task import ConfigurableTask
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.models.utils import normalize_gen_kwargs

from lighteval_batch.config.generation import GenerationParameters, Sampling, TaskSampling
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.task_entries import LM_EVAL, TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS, gold_bits_by
from lighteval_batch.requests import Turns
from lighteval_batch.samples import Doc, ModelResponse, Notes, SamplingMethod, as_list
from lighteval_batch.tasks import checks
from lighteval_batch.tasks.bridges import refusing, scoring
from lighteval_batch.tasks.bridges.lm_eval_gold import Golds
from lighteval_batch.tasks.bridges.lm_eval_recipe import Recipe
from lighteval_batch.tasks.data.sources import Sources
from lighteval_batch.tasks.prompts import Prompt, Style
from lighteval_batch.tasks.seeding import seeded
from lighteval_batch.tasks.task import Groups, Task
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

type Instances = list[Any]  # lm-eval's requests of one sample
METHODS = {
    "generate_until": SamplingMethod.GENERATIVE,
    "loglikelihood": SamplingMethod.LOGPROBS,
    "loglikelihood_rolling": SamplingMethod.PERPLEXITY,
}
SEEDS = DEFAULT_RANDOM_SEED, DEFAULT_OTHER_SEED
_CHAT = "\0chat"  # starts a conversation that lm-eval passes on as if it were rendered


def build_instances(
    task: Any, rows: Any, count: int, shots: int, seed: int, style: Style
) -> Iterator[Instances]:
    """Has lm-eval build the requests of each of the first `count` rows."""
    task.set_fewshot_seed(DEFAULT_OTHER_SEED + seed)
    chat = {"apply_chat_template": style.chat, "chat_template": _unrendered if style.chat else None}
    guard = _OtherRows(task) if shots and hasattr(task, "sampler") else None
    with seeded(*SEEDS):
        for index, row in enumerate(islice(rows, count)):
            if guard:
                guard.row = dict(row)
            with refusing(f"Row {index} (counted from 0)"):
                context = task.fewshot_context(
                    row,
                    num_fewshot=shots,
                    system_instruction=style.system_prompt,
                    fewshot_as_multiturn=True,
                    gen_prefix=task.doc_to_prefix(row),
                    **chat,
                )
                labels = task.config.task, index, task.config.repeats
                yield as_list(task.construct_requests(row, context, metadata=labels, **chat))


class _OtherRows:
    """Replaces a shot that is the sample itself, as lm-eval can draw, by the first other row."""

    def __init__(self, task: Any) -> None:
        self._sampler, self.row = task.sampler, dict[str, Any]()
        task.sampler.sample = self._sample

    def _sample(self, *arguments: Any, **keywords: Any) -> list[Any]:
        shots = type(self._sampler).sample(self._sampler, *arguments, **keywords)
        spare = (row for row in self._sampler.df if row != self.row and row not in shots)
        others = [next(spare, None) if shot == self.row else shot for shot in shots]
        if None in others:
            raise InputError(f"It asks for {len(shots)} shots, and fewer other rows can be shots.")
        return others


def _unrendered(turns: Turns, add_generation_prompt: bool = True) -> str:
    return _CHAT + json.dumps([turns, not add_generation_prompt])


def prompts_of(instances: Instances, method: str, style: Style) -> list[Prompt]:
    """Turns a sample's lm-eval requests into prompts.

    Choices that follow one context are one prompt.
    """
    arguments = [request.args for request in instances if METHODS[request.request_type] == method]
    if method == SamplingMethod.PERPLEXITY:
        return [Prompt(text) for (text,) in arguments]
    if method == SamplingMethod.GENERATIVE:
        return [_prompt(context, (), style) for context, _ in arguments]
    by_context = groupby(arguments, lambda pair: pair[0])
    return [_prompt(context, [end for _, end in pairs], style) for context, pairs in by_context]


def _prompt(context: str, choices: Sequence[str], style: Style) -> Prompt:
    if not all(isinstance(text, str) for text in (context, *choices)):
        raise InputError("One of its prompts or choices is not text.")
    if not (style.chat and context):
        return Prompt(context, choices)
    if not context.startswith(_CHAT):
        raise InputError("Its class writes its own prompts, so it cannot take a chat template.")
    turns, continued = json.loads(context.removeprefix(_CHAT))
    return Prompt(turns, choices, continued)


def _with_gold(question: Prompt, gold: str) -> Prompt:
    starts_reply = not (isinstance(question.content, str) or question.continued)
    return Prompt(question.content, [gold.lstrip() if starts_reply else gold], question.continued)


def sampling_of(instances: Sequence[Any]) -> TaskSampling:
    generative = [request for request in instances if request.request_type == "generate_until"]
    if not generative:
        return TaskSampling()
    first = generative[0]
    if any(request.args[1] != first.args[1] for request in generative):
        raise InputError("Its generation settings differ from row to row.")
    return sampling_from(first.args[1])


def sampling_from(generation_kwargs: dict[str, Any]) -> TaskSampling:
    with refusing("Its generation_kwargs cannot be read"):
        settings = dict(normalize_gen_kwargs(generation_kwargs))
    settings["max_new_tokens"] = settings.pop("max_gen_toks")
    stops = [stop for stop in settings.pop("until") if stop]
    if settings.pop("num_beams", 1) > 1:
        raise InputError("It needs beam search, which is not supported.")
    if not settings.pop("do_sample"):
        settings["temperature"] = 0.0
    if unknown := sorted(settings.keys() - Sampling.model_fields.keys()):
        raise InputError(f"Its generation setting {unknown[0]} is not supported.")
    return TaskSampling.parse(settings | {"stop": stops}, "Its YAML")


type Responses = dict[str, ModelResponse]
SLOW_DRAWS = 100  # as many as lm-eval takes for these
_SLOW = metrics.bleu, metrics.chrf, metrics.chrfpp, metrics.ter


def key_of(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric},{filter_name}"


class LmEvalMetric(scoring.BridgedMetric):
    """An lm-eval task's filters, metrics and aggregation, as one metric."""

    def __init__(self, task: Any, rows: Any, instances: list[Instances]) -> None:
        self._task, self._rows, self._instances = task, rows, instances
        self.origins: dict[str, tuple[str, str]] = {}  # each name's metric and filter
        names = [
            key_of(name, ensemble.name)
            for ensemble in task._filters
            for name in task.higher_is_better()
        ]
        category = METHODS[instances[0][0].request_type]
        function = task.process_results
        super().__init__(names or ["score"], True, category, function, batched_compute=True)

    @override
    def pick(self, responses: Responses) -> Responses:
        return responses

    def check_functions(self) -> None:
        """Raises InputError for a metric that lm-eval cannot find, which it only logs."""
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
        """Whether its metrics are those of its `metric_list`, and not a function's."""
        is_overridden = type(self._task).process_results is not ConfigurableTask.process_results
        return not (is_overridden or self._task.config.process_results)

    def _made_up_responses(self) -> Responses:
        counts = Counter(METHODS[request.request_type] for request in self._instances[0])
        choices, texts = counts[SamplingMethod.LOGPROBS], counts[SamplingMethod.GENERATIVE]
        return dict.fromkeys(SamplingMethod, scoring.made_up_response(max(choices, 1), texts))

    @override
    def scores(self, docs: Sequence[Doc], responses: Sequence[Responses]) -> list[dict[str, Any]]:
        scoring.refuse_nan(response for by_method in responses for response in by_method.values())
        # Each few-shot seed has the same rows in the same order.
        samples = [
            list(_answered(self._instances[int(doc.id)], by_method))
            for doc, by_method in zip(docs, responses, strict=True)
        ]
        self._task._instances = list(chain(*samples))
        self._task.apply_filters()
        scores: list[dict[str, Any]] = [{} for _ in docs]
        for filter_name in samples[0][0].filtered_resps:
            rows = list(islice(self._rows, max(int(doc.id) for doc in docs) + 1))
            for doc, instances, by_name in zip(docs, samples, scores, strict=True):
                results = [instance.filtered_resps[filter_name] for instance in instances]
                for name, value in self._task.process_results(rows[int(doc.id)], results).items():
                    self.origins[key := key_of(name, filter_name)] = name, filter_name
                    by_name[key] = value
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


@dataclass
class _Source:
    task: Any
    rows: Any
    count: int
    shots: int
    seeds: int
    _built: dict[Style, list[Instances]] = field(default_factory=dict)

    def instances(self, style: Style) -> list[Instances]:
        if style not in self._built:
            self._built[style] = [
                requests
                for seed in range(self.seeds)
                for requests in build_instances(
                    self.task, self.rows, self.count, self.shots, seed, style
                )
            ]
        return self._built[style]


@dataclass(kw_only=True)
class LmEvalTask(Task):
    """A loaded task whose samples, shots and prompts lm-eval makes."""

    source: _Source
    recipe: Recipe
    metric: LmEvalMetric
    golds: Golds | None
    tokenizes_jointly = True

    @property
    @override
    def methods(self) -> list[SamplingMethod]:
        return (self.whole or self).docs[0].sampling_methods

    @override
    def groups(self) -> Groups:
        """Returns its averages. The gold's bits are weighed as a group's first metric is."""
        return {
            self._renamed(group): {
                name: averaged.weight_by_size
                for averaged in metrics
                for name, (metric, filter_name) in self.metric.origins.items()
                if metric == averaged.metric
                and filter_name in (averaged.filter_list or [filter_name])
            }
            | ({GOLD_BITS: metrics[0].weight_by_size} if self.golds else {})
            for group, metrics in self.recipe.groups.items()
        }

    def _renamed(self, average: str) -> str:
        """Returns an average's key under the entry's `as`, which names the outermost group."""
        if not self.entry.new_name:
            return average
        outermost = (self.entry.group or "").partition("|")[0]
        rest = average.removeprefix(f"{outermost}:").removeprefix(LM_EVAL)
        return f"{self.entry.new_name.partition(':')[0]}:{rest}"

    @override
    def style(self, model: ModelConfig, *, uses_chat: bool = False) -> Style:
        """Returns the model's style, in which a chat template applies only if it is asked for."""
        return super().style(model, uses_chat=model.asks_for_chat)

    @override
    def prompts(self, samples: slice, method: str, style: Style) -> list[list[Prompt]]:
        asked = self.source.instances(style)[samples]
        if method != SamplingMethod.SCORED_GOLD:
            return [prompts_of(requests, method, style) for requests in asked]
        assert self.golds
        questions = (prompts_of(own, SamplingMethod.GENERATIVE, style)[0] for own in asked)
        return [
            [_with_gold(question, self.golds.text(doc))]
            for question, doc in zip(questions, self.docs[samples], strict=True)
        ]

    @override
    def generation_settings(self, model: GenerationParameters, *, chat: bool) -> dict[str, Any]:
        """Asks for the `repeats` answers that its filters expect, or for one if they are greedy."""
        settings = super().generation_settings(model, chat=chat)
        repeats = self.source.task.config.repeats
        return settings | {"num_samples": repeats if settings["temperature"] else 1}

    @override
    def digest(self, model: ModelConfig) -> str:
        digest = xxhash.xxh3_128()
        try:
            style = self.style(model)
            for start in range(len(self.docs)):
                sample = slice(start, start + 1)
                asked = [self.prompts(sample, method, style)[0] for method in self.methods]
                digest.update(repr(asked).encode())
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        return digest.hexdigest()


def load_task(
    recipe: Recipe, entry: TaskEntry, sources: Sources, limit: int | None, seeds: int
) -> Task:
    with refusing("lm-eval cannot load it"), seeded(*SEEDS):
        task, commit = recipe.instantiate(sources, entry.revision)
        rows = task.task_docs if hasattr(task, "task_docs") else task.eval_docs
    count = min(len(rows), limit or len(rows))
    source = _Source(task, rows, count, entry.shots, seeds)
    samples = source.instances(Style())[:count]
    methods = sorted({METHODS[request.request_type] for request in chain(*samples)})
    docs = [_doc(task, requests, entry.key, methods) for requests in samples]
    checks.check_lengths(docs)
    metric = LmEvalMetric(task, rows, samples)
    config = _config(task, entry.name, commit, metric)
    golds = Golds(task, docs, samples) if entry.metrics or recipe.adds_gold_bits else None
    if golds:
        _add_gold_bits(config, docs, golds, is_alone=bool(entry.metrics))
    if not entry.metrics:
        metric.check_functions()
    docs += [replace(doc, fewshot_seed=seed) for seed in range(1, source.seeds) for doc in docs]
    config.sampling = sampling_of(list(chain(*samples)))
    pinned = entry.model_copy(update={"revision": commit})
    return LmEvalTask(
        pinned,
        config,
        docs,
        len(rows),
        source.seeds,
        source=source,
        recipe=recipe,
        metric=metric,
        golds=golds,
    )


def _add_gold_bits(
    config: LightevalTaskConfig, docs: list[Doc], golds: Golds, *, is_alone: bool
) -> None:
    """Has a task scored by its golds' bits, beside lm-eval's metrics or in their place."""
    config.metrics = (*(() if is_alone else config.metrics), gold_bits_by(golds, golds.method))
    config.added_metrics = () if is_alone else (GOLD_BITS,)
    methods = sorted({*(() if is_alone else docs[0].sampling_methods), golds.method})
    for doc in docs:
        doc.sampling_methods = methods


def _config(task: Any, name: str, commit: str | None, metric: LmEvalMetric) -> LightevalTaskConfig:
    """Describes an lm-eval task as a config of ours, for the results' `config_tasks`."""
    config, shots = task.config, task.config.fewshot_config
    return LightevalTaskConfig(
        name,
        task.fewshot_context,
        config.dataset_path or task.DATASET_PATH or "",
        task.DATASET_NAME,
        [metric],
        hf_revision=commit,
        hf_avail_splits=list(filter(None, [config.training_split, config.validation_split])),
        evaluation_splits=as_list(config.test_split or config.validation_split),
        few_shots_split=shots.split,
        few_shots_select="sequential" if shots.sampler == "first_n" else "random_sampling",
        version=task.VERSION,
        packages={"lm_eval": lm_eval.__version__},
    )


def _doc(task: Any, instances: Instances, name: str, methods: list[SamplingMethod]) -> Doc:
    """Describes a sample for the details. Neither requests nor scores are made from it."""
    if (
        not instances
        or sum(request.request_type == "loglikelihood_rolling" for request in instances) > 1
    ):
        raise InputError("A row has no request, or several texts to take the perplexity of.")
    first = instances[0]
    doc = Doc(first.args[0], id=str(first.doc_id), task_name=name, sampling_methods=methods)
    if methods != [SamplingMethod.PERPLEXITY]:
        with refusing(f"Row {doc.id} (counted from 0)"):
            doc.query, doc.choices, doc.gold_index = _question(task, first.doc)
    return doc


def _question(task: Any, row: Row) -> tuple[str, list[str], list[int]]:
    text, target = task.doc_to_text(row), task.doc_to_target(row)
    if task.config.doc_to_choice is None:
        golds = list(map(str, as_list(target)))
        return str(text), golds, list(range(len(golds)))
    if task.multiple_input:  # the choices are contexts, and the target follows each
        text, target = target, text
    choices = list(map(str, task.doc_to_choice(row)))
    golds = as_list(target)
    return (
        str(text),
        choices,
        [i for i, choice in enumerate(choices) if i in golds or choice in golds],
    )
