"""Tasks written in YAML, with Jinja fields over a row."""

from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from lighteval_batch.config.generation import TaskSampling
from lighteval_batch.config.task_entries import FewShotSelection, MetricNames
from lighteval_batch.config.yaml_files import load_yaml
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks.row_templates import RowTemplate, cell_text, column
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

DEFAULT_MAX_NEW_TOKENS = 256


class YamlTask(TaskSampling):
    name: str
    dataset: str
    subset: str | None = None
    split: str = "test"
    revision: str | None = None
    instruction: str | None = None
    prompt: str
    gold: str | None = None
    choices: str | list[str] | None = None
    metrics: MetricNames | None = None
    few_shots_split: str | None = None
    few_shots_dataset: str | None = None
    few_shots_select: FewShotSelection | None = None
    version: NonNegativeInt = 0


def load_yaml_tasks(file: Path, *, required: bool) -> list[LightevalTaskConfig]:
    """A file holds one task or a list of them. Manifests and model configs may lie beside it."""
    data = load_yaml(file)
    if not required and isinstance(data, dict) and data.keys() & {"models", "model_parameters"}:
        return []
    tasks = [YamlTask.parse(item, str(file)) for item in as_list(data)]
    try:
        return [_to_config(task) for task in tasks]
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _to_config(task: YamlTask) -> LightevalTaskConfig:
    metrics = [find_metric(name) for name in task.metrics or ["acc" if task.choices else "em"]]
    for metric in metrics:
        if metric.computation.needs_gold and task.gold is None:
            raise InputError(f"The metric {metric.names[0]} needs the key 'gold'.")
        if metric.category == SamplingMethod.LOGPROBS and not task.choices:
            raise InputError(f"The metric {metric.names[0]} needs the key 'choices'.")
    return LightevalTaskConfig(
        name=task.name,
        prompt_function=YamlPrompt(task),
        hf_repo=task.dataset,
        hf_subset=task.subset,
        hf_revision=task.revision,
        hf_avail_splits=(),
        evaluation_splits=[task.split],
        few_shots_split=task.few_shots_split,
        few_shots_dataset=task.few_shots_dataset,
        few_shots_select=task.few_shots_select,
        generation_size=DEFAULT_MAX_NEW_TOKENS,
        metrics=metrics,
        sampling=task,
        version=task.version,
    )


class YamlPrompt:
    def __init__(self, task: YamlTask) -> None:
        self.__name__ = task.prompt  # stands for the prompt function in the results
        self._prompt = RowTemplate(task.prompt)
        self._instruction = RowTemplate(task.instruction) if task.instruction else None
        self._gold = None if task.gold is None else RowTemplate(task.gold)
        self._choices = task.choices
        self._choice_templates = [
            RowTemplate(choice, may_be_literal=True) for choice in as_list(task.choices)
        ]

    def __call__(self, row: Row, task_name: str) -> Doc:
        instruction = self._instruction.text(row) if self._instruction else None
        doc = Doc(self._prompt.text(row), instruction=instruction)
        if self._choices:
            doc.choices = self._read_choices(row)
        if self._gold:
            golds = as_list(self._gold.value(row))
            if not golds or any(gold is None or not cell_text(gold).strip() for gold in golds):
                raise InputError("Its gold is empty. Fill it in or remove the row.")
            if doc.choices is None:
                doc.choices = [cell_text(gold) for gold in golds]
                indexes = list(range(len(golds)))
            else:
                indexes = [_choice_index(gold, doc.choices) for gold in golds]
            doc.gold_index = indexes if len(indexes) > 1 else indexes[0]
        return doc

    def _read_choices(self, row: Row) -> list[str]:
        if not isinstance(self._choices, str):
            return [template.text(row) for template in self._choice_templates]
        is_template = "{" in self._choices
        values = self._choice_templates[0].value(row) if is_template else column(row, self._choices)
        if not isinstance(values, list):
            raise InputError(
                f"choices: {self._choices} is not a list. For one column a choice, write "
                'choices: ["{{ first }}", "{{ second }}"].'
            )
        return [cell_text(value) for value in values]


def _choice_index(gold: Any, choices: list[str]) -> int:
    if type(gold) is int:
        return gold
    text = cell_text(gold)
    for candidates, wanted in (choices, text), ([c.strip() for c in choices], text.strip()):
        if wanted in candidates:
            return candidates.index(wanted)
    raise InputError(
        f"Its gold {text!r} is none of its choices. If the text is an index, "
        "write the gold like '{{ answer | int }}'."
    )
