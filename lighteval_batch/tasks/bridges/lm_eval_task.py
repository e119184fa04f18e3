"""A task whose samples, shots and prompts lm-eval makes."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, override

import lm_eval
import xxhash

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks import checks
from lighteval_batch.tasks.bridges import refusing
from lighteval_batch.tasks.bridges.lm_eval_metric import LmEvalMetric
from lighteval_batch.tasks.bridges.lm_eval_recipe import Recipe
from lighteval_batch.tasks.bridges.lm_eval_requests import (
    METHODS,
    SEEDS,
    Instances,
    build_instances,
    prompts_of,
    sampling_of,
)
from lighteval_batch.tasks.data.sources import Sources
from lighteval_batch.tasks.prompts import Prompt, Style
from lighteval_batch.tasks.seeding import seeded
from lighteval_batch.tasks.task import Groups, Task, seeds_of
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row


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
                own
                for seed in range(self.seeds)
                for own in build_instances(
                    self.task, self.rows, self.count, self.shots, seed, style
                )
            ]
        return self._built[style]


@dataclass(kw_only=True)
class LmEvalTask(Task):
    source: _Source
    recipe: Recipe
    metric: LmEvalMetric
    tokenizes_jointly = True

    @property
    @override
    def methods(self) -> list[SamplingMethod]:
        return self.docs[0].sampling_methods

    @override
    def groups(self) -> Groups:
        return {
            group: {
                name: averaged.weight_by_size
                for averaged in metrics
                for name, (metric, filter_name) in self.metric.origins.items()
                if metric == averaged.metric
                and filter_name in (averaged.filter_list or [filter_name])
            }
            for group, metrics in self.recipe.groups.items()
        }

    @override
    def style(self, model: ModelConfig, *, uses_chat: bool = False) -> Style:
        """As in lm-eval, a chat template applies only if it is asked for."""
        return Style(model.system_prompt, model.asks_for_chat)

    @override
    def prompts(self, samples: slice, method: str, style: Style) -> list[list[Prompt]]:
        return [prompts_of(own, method, style) for own in self.source.instances(style)[samples]]

    @override
    def generation_settings(self, model: GenerationParameters, *, chat: bool) -> dict[str, Any]:
        """Its filters expect `repeats` answers. Greedy ones are alike, so one is computed."""
        settings = super().generation_settings(model, chat=chat)
        repeats = self.source.task.config.repeats
        return settings | {"num_samples": repeats if settings["temperature"] else 1}

    @override
    def digest(self, model: ModelConfig) -> str:
        digest = xxhash.xxh3_128()
        try:
            for instances in self.source.instances(style := self.style(model)):
                asked = [prompts_of(instances, method, style) for method in self.methods]
                digest.update(repr(asked).encode())
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        return digest.hexdigest()


def load_task(recipe: Recipe, entry: TaskEntry, sources: Sources, manifest: Manifest) -> Task:
    with refusing("lm-eval cannot load it"), seeded(*SEEDS):
        task, commit = recipe.instantiate(sources, entry.revision)
        rows = task.task_docs if hasattr(task, "task_docs") else task.eval_docs
    count = min(len(rows), entry.max_samples or manifest.max_samples or len(rows))
    source = _Source(task, rows, count, entry.shots, seeds_of(entry, manifest))
    samples = source.instances(Style())[:count]
    methods = sorted({METHODS[own.request_type] for own in chain(*samples)})
    docs = [_doc(task, own, entry.task, methods) for own in samples]
    checks.check_lengths(docs)
    metric = LmEvalMetric(task, rows, samples)
    metric.check_functions()
    docs += [replace(doc, fewshot_seed=seed) for seed in range(1, source.seeds) for doc in docs]
    config = _config(task, entry.name, commit, metric)
    config.sampling = sampling_of(list(chain(*samples)))
    pinned = entry.model_copy(update={"revision": commit})
    return LmEvalTask(
        pinned, config, docs, len(rows), source.seeds, source=source, recipe=recipe, metric=metric
    )


def _config(task: Any, name: str, commit: str | None, metric: LmEvalMetric) -> LightevalTaskConfig:
    """For the results' `config_tasks`."""
    own, shots = task.config, task.config.fewshot_config
    return LightevalTaskConfig(
        name,
        task.fewshot_context,
        own.dataset_path or task.DATASET_PATH or "",
        task.DATASET_NAME,
        [metric],
        hf_revision=commit,
        hf_avail_splits=list(filter(None, [own.training_split, own.validation_split])),
        evaluation_splits=as_list(own.test_split or own.validation_split),
        few_shots_split=shots.split,
        few_shots_select="sequential" if shots.sampler == "first_n" else "random_sampling",
        version=task.VERSION,
        packages={"lm_eval": lm_eval.__version__},
    )


def _doc(task: Any, instances: Instances, name: str, methods: list[SamplingMethod]) -> Doc:
    """For the details. Neither requests nor scores are made from it."""
    if not instances or sum(own.request_type == "loglikelihood_rolling" for own in instances) > 1:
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
    return str(text), choices, [i for i, own in enumerate(choices) if i in golds or own in golds]
