"""Tasks written in YAML, with Jinja fields over a row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, override

from pydantic import BeforeValidator, NonNegativeInt

from lighteval_batch.config.fields import OneOrMany
from lighteval_batch.config.generation import TaskSampling
from lighteval_batch.config.parsing.text import located
from lighteval_batch.config.parsing.yaml_files import load_yaml
from lighteval_batch.config.task_entries import FewShotSelection, MetricNames
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.builtin import Metrics, find_metric, find_metrics
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks.custom.gold_choices import GoldReader, Options
from lighteval_batch.tasks.custom.own_metrics import named_metrics
from lighteval_batch.tasks.custom.row_filter import RowFilter
from lighteval_batch.tasks.custom.row_templates import RowTemplate, choice_texts, column
from lighteval_batch.tasks.data.cells import ListText, cell_text, parse_list
from lighteval_batch.tasks.data.files import is_one_table
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.adapters import PromptFunction
from lighteval_batch.tasks.templates.yaml_templates import TemplateKeys, TemplatePrompt

DEFAULT_MAX_NEW_TOKENS = 256
_SUBSET = re.compile(r"\{\{ *subset *\}\}")


def _checked_subset(subset: Any) -> Any:
    names = as_list(subset)
    if subset == [] or not all(isinstance(name, str) for name in names):
        raise ValueError("Give a name, or a list of names")
    return subset


class _CommonKeys(TaskSampling):
    name: str
    dataset: str
    subset: Annotated[str | list[str] | None, BeforeValidator(_checked_subset)] = None
    split: str = "test"
    revision: str | None = None
    filter: str | None = None
    instruction: str | None = None
    extract: str | None = None
    scores_by: Annotated[list[str], OneOrMany] = []
    metrics: MetricNames | None = None
    few_shots_split: str | None = None
    few_shots_dataset: str | None = None
    few_shots_select: FewShotSelection | None = None
    version: NonNegativeInt = 0


class YamlTask(_CommonKeys):
    prompt: str
    gold: str | None = None
    choices: str | list[str] | None = None

    @classmethod
    @override
    def _check_other_key(cls, key: str, valid: set[str]) -> None:
        if key in TemplateKeys.model_fields:
            raise InputError(located(key, f"The key {key!r} needs the key 'template'."))
        super()._check_other_key(key, valid | {"template"})


class TemplateTask(_CommonKeys, TemplateKeys):
    @classmethod
    @override
    def _check_other_key(cls, key: str, valid: set[str]) -> None:
        if key in YamlTask.model_fields:
            raise InputError(located(key, f"A template takes 'fields' in place of {key!r}."))
        super()._check_other_key(key, valid)


def load_yaml_tasks(
    file: Path, *, required: bool, own: Sequence[Metric] = ()
) -> list[LightevalTaskConfig]:
    """Reads a YAML file of one task or a list of them.

    Unless `required`, it may be a manifest or a model config that lies in the same folder. Its
    tasks can name the user's `own` metrics.
    """
    data = load_yaml(file)
    if required and not data:
        raise InputError(f"{file} holds no task.")
    if not required and isinstance(data, dict) and data.keys() & {"models", "model_parameters"}:
        return []
    tasks = [_parse(item, str(file)) for item in as_list(data)]
    try:
        return [
            _written(task, own) if isinstance(task, YamlTask) else _templated(task, own)
            for task in chain.from_iterable(map(_each_subset, tasks))
        ]
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _parse(item: Any, file: str) -> YamlTask | TemplateTask:
    if isinstance(item, dict) and "template" in item:
        return TemplateTask.parse(item, file)
    return YamlTask.parse(item, file)


def _each_subset[Keys: _CommonKeys](task: Keys) -> Iterator[Keys]:
    """Yields the task, or with a list of subsets a task `name:subset` for each."""
    is_group, is_in_path = isinstance(task.subset, list), _SUBSET.search(task.dataset)
    if is_in_path and not task.subset:
        raise InputError(f"The dataset of {task.name} needs the key 'subset'.")
    if is_group and ":" in task.name:
        raise InputError(f"{task.name} has several subsets, so it needs a name without ':'.")
    if is_group and not is_in_path and is_one_table(task.dataset):
        raise InputError(
            f"The dataset of {task.name} is one table, which has no subsets. Name a file for each, "
            "as in 'data/{{ subset }}.csv', or use scores_by."
        )
    for subset in as_list(task.subset) or [""]:
        shots = task.few_shots_dataset
        yield task.model_copy(
            update={
                "name": f"{task.name}:{subset}" if is_group else task.name,
                "subset": None if is_in_path else subset or None,
                "dataset": subset.join(_SUBSET.split(task.dataset)),
                "few_shots_dataset": shots and subset.join(_SUBSET.split(shots)),
            }
        )


def _templated(task: TemplateTask, own: Sequence[Metric]) -> LightevalTaskConfig:
    prompt = TemplatePrompt(task, task.instruction)
    defaults, others = prompt.metrics()
    named = named_metrics(task.metrics or (), defaults, others, own)
    config = _to_config(task, prompt, named or defaults)
    return replace(config, stop_sequence=["\n"], optional_metrics=[*defaults, *others])


def _written(task: YamlTask, own: Sequence[Metric]) -> LightevalTaskConfig:
    names = task.metrics or ["acc" if task.choices else "em"]
    usual = [Metrics.loglikelihood_acc] if task.choices else []
    plain = [find_metric(name, usual, own) for name in names if "@" not in name]
    metrics = find_metrics(names, plain, own)  # pass@k judges by the rule of those beside it
    for metric in metrics:
        if metric.computation.needs_gold and task.gold is None:
            raise InputError(f"The metric {metric.names[0]} needs the key 'gold'.")
        if metric.category == SamplingMethod.LOGPROBS and not task.choices:
            raise InputError(f"The metric {metric.names[0]} needs the key 'choices'.")
    asks = any(metric.category != SamplingMethod.PERPLEXITY for metric in metrics)
    return _to_config(task, YamlPrompt(task, asks=asks), metrics)


def _to_config(
    task: _CommonKeys, prompt: PromptFunction, metrics: list[Metric]
) -> LightevalTaskConfig:
    assert not isinstance(task.subset, list)
    return LightevalTaskConfig(
        name=task.name,
        prompt_function=_WithCells(prompt, task.scores_by) if task.scores_by else prompt,
        hf_repo=task.dataset,
        hf_subset=task.subset,
        hf_revision=task.revision,
        hf_filter=None if task.filter is None else RowFilter(task.filter),
        hf_avail_splits=(),
        evaluation_splits=[task.split],
        few_shots_split=task.few_shots_split,
        few_shots_dataset=task.few_shots_dataset,
        few_shots_select=task.few_shots_select,
        generation_size=DEFAULT_MAX_NEW_TOKENS,
        metrics=metrics,
        sampling=task,
        cells_as_typed=True,
        version=task.version,
        extract=task.extract,
        scores_by=task.scores_by,
    )


class _WithCells:
    """A prompt function whose samples also keep some of their row's cells, in `specific`."""

    def __init__(self, prompt: PromptFunction, columns: list[str]) -> None:
        self._prompt, self._columns = prompt, columns
        self.__name__, self.check_rows = attrgetter("__name__", "check_rows")(prompt)

    def __call__(self, row: Row, task_name: str) -> Doc | None:
        doc = self._prompt(row, task_name)
        if doc and not row["__few_shots"]:  # the shots' dataset may lack the columns
            cells = {name: column(row, name) for name in self._columns}
            doc.specific = (doc.specific or {}) | cells
        return doc


class YamlPrompt:
    """The prompt function of a YAML task that writes its prompt as a Jinja template."""

    def __init__(self, task: YamlTask, *, asks: bool) -> None:
        self.__name__ = task.prompt  # stands for the prompt function in the results
        self._asks = asks  # a corpus may have blank lines
        self._prompt = RowTemplate(task.prompt)
        self._instruction = RowTemplate(task.instruction) if task.instruction else None
        self._gold = None if task.gold is None else GoldReader([RowTemplate(task.gold)])
        self._choices = task.choices
        self._choice_templates = [
            RowTemplate(choice, may_be_literal=True) for choice in as_list(task.choices)
        ]

        self._listed = self._choice_templates
        if isinstance(task.choices, str) and task.choices.isidentifier():
            self._listed = [RowTemplate("{{ " + task.choices + " }}")]

    def __call__(self, row: Row, task_name: str) -> Doc:
        instruction = self._instruction.text(row) if self._instruction else None
        query = self._prompt.question(row, self._listed) if self._asks else self._prompt.text(row)
        doc = Doc(query, instruction=instruction)
        options = self._read_choices(row) if self._choices else None
        if options is not None:
            doc.choices = [option for option in options if option is not None]
        if not self._gold:
            return doc
        if options is None:
            doc.choices = [cell_text(gold) for gold in self._gold.values(row)]
            indexes = list(range(len(doc.choices)))
        else:
            indexes = self._gold.indexes(row, options)
        doc.gold_index = indexes if len(indexes) > 1 else indexes[0]
        return doc

    def check_rows(self) -> None:
        if self._gold:
            self._gold.check_rows()

    def _read_choices(self, row: Row) -> Options:
        if not isinstance(self._choices, str):
            return [template.choice(row) for template in self._choice_templates]
        is_template = "{" in self._choices
        values = self._choice_templates[0].value(row) if is_template else column(row, self._choices)
        values = parse_list(values) if isinstance(values, ListText) else values
        if not isinstance(values, list):
            raise InputError(
                f"choices: {self._choices} is not a list. For one column a choice, write "
                'choices: ["{{ first }}", "{{ second }}"].'
            )
        return choice_texts(values)
