"""The `tasks` of a manifest: `name|shots` specs, alone or with settings."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, field_validator

from lighteval_batch.config.fields import OneOrMany
from lighteval_batch.config.generation import TaskSampling
from lighteval_batch.config.parsing.text import Text, absolute, base_of, located, read_text
from lighteval_batch.errors import InputError

IMPORTED = "module://"  # among custom_tasks, a module that this process has imported
LIGHTEVAL, LM_EVAL = "lighteval/", "lm_eval/"  # start the names of those packages' tasks
FewShotSelection = Literal[
    "balanced", "sequential", "random", "random_sampling", "random_sampling_from_train"
]
FewShotSeeds = Annotated[int, Field(ge=1, le=100)]
MetricNames = Annotated[list[str], Field(min_length=1), OneOrMany]
# The suite and the last flag belong to older specs, and mean nothing now.
_SPEC = re.compile(r"(?:[^|]+\|(?!\d+(?:\||$)))?([^|]+)(?:\|(\d{1,4})(?:\|[01])?)?", re.ASCII)
_UNUSABLE = re.compile(r"[\0\ud800-\udfff]")  # in no path and no UTF-8 file
# What follows a colon may be a subset's name, which its dataset has chosen.
_NEW_NAME = re.compile(r"\w[\w.+-]*(:[^|\0-\x1f\ud800-\udfff]+)?")
_RESERVED = re.compile(r"all|suite(:.*)?|.*:(_average|\*)")


def normalize_spec(spec: str) -> str:
    """Returns a task's spec as `name|shots`, given any of lighteval's spellings."""
    match = _SPEC.fullmatch("|".join(part.strip() for part in spec.split("|")))
    if not match or ("|" in spec and match[2] is None) or _UNUSABLE.search(spec):
        message = f"Malformed task {spec!r}. Write its name and number of shots, like 'mmlu|5'."
        raise InputError(located(spec, message))
    if match[1].startswith(LM_EVAL) and match[2] is None:
        return match[1]  # it has a number of its own
    return f"{match[1]}|{int(match[2] or 0)}"


def _checked_name(name: str) -> str:
    if not _NEW_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is no name for a task. Use letters, digits and '_.+-', as in 'gsm8k_brief'. "
            "Its shots go in 'task'"
        )
    if _RESERVED.fullmatch(name):
        raise ValueError(f"{name!r} stands for an average or a suite. Choose another name")
    return name


class TaskEntry(TaskSampling):
    model_config = ConfigDict(serialize_by_alias=True)

    task: str
    """`name|shots`. The name of a group, such as `mmlu`, stands for all its tasks.
    `lighteval/name` and `lm_eval/name` are those packages' tasks."""
    new_name: Annotated[str, AfterValidator(_checked_name)] | None = Field(None, alias="as")
    """The entry's own name in the results, so that a task can run with several settings. A
    group's tasks become `name:subset`."""
    system_prompt: str | None = None
    """In place of the model's `system_prompt`. An empty text stands for none."""
    few_shots_select: FewShotSelection | None = None
    """How shots are picked. Default: the task's way."""
    metrics: MetricNames | None = None
    """Metrics in place of the task's: built-in ones, or those of a `METRICS_TABLE`."""
    max_samples: PositiveInt | None = None
    """In place of the manifest's `max_samples`."""
    num_fewshot_seeds: FewShotSeeds | None = None
    """In place of the manifest's `num_fewshot_seeds`."""
    revision: str | None = None
    """The Hub revision of the task's dataset."""
    few_shots_revision: str | None = None
    """The Hub revision of the task's `few_shots_dataset`."""
    group: str | None = None
    """The spec of the lighteval or lm-eval group that this one task is from. An lm-eval group's
    settings and averages apply. A plan sets it."""

    _normalize = field_validator("task")(normalize_spec)

    @property
    def name(self) -> str:
        return self.task.partition("|")[0]

    @property
    def shots(self) -> int:
        return int(self.task.partition("|")[2] or 0)

    @property
    def key(self) -> str:
        """Its `name|shots` in the results and the cache."""
        return f"{self.new_name}|{self.shots}" if self.new_name else self.task


def expand_task_entries(tasks: Any) -> Any:
    """Returns one mapping for each spec of the comma lists and `.txt` files."""
    if not isinstance(tasks, str | list):
        return tasks
    entries = []
    for item in [tasks] if isinstance(tasks, str) else tasks:
        if isinstance(item, str):
            entries += [{"task": normalize_spec(spec)} for spec in _specs(item)]
        else:
            entries.append(item)
    return entries


def _specs(text: str) -> list[str]:
    lines = {getattr(text, "where", "tasks"): text}
    if text.lower().endswith(".txt") and not _UNUSABLE.search(text):
        path = Path(absolute(text))
        numbered = enumerate(read_text(path, named_by=text).splitlines(), 1)
        lines = {f"{path}, line {number}": line.partition("#")[0] for number, line in numbered}
    return [
        Text.at(spec.strip(), where, base_of(text))
        for where, line in lines.items()
        for spec in line.split(",")
        if spec.strip()
    ]
