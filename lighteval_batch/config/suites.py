"""The `suites` of a manifest: named, weighted means of tasks' scores."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from lighteval_batch.config.task_entries import TaskEntry, expand_task_entries

SUITE = "suite:"  # starts a suite's key in the results
SCORE = "score"  # a suite's one metric


class SuiteMember(TaskEntry):
    metric: Annotated[str, Field(min_length=1)] | None = None
    """The score that counts. A task that lacks it is scored by it too. Default: its only one."""
    weight: Annotated[float, Field(gt=0, le=1_000_000)] = 1
    """Its weight in the suite's mean. A group counts as one member."""
    tasks: Annotated[list[str], Field(min_length=1)] | None = None
    """The single tasks that it stands for, which are among the manifest's. A plan sets it."""

    @property
    def entry(self) -> TaskEntry:
        """The task and its settings alone."""
        values = {name: getattr(self, name) for name in TaskEntry.model_fields}
        return TaskEntry.model_construct(self.model_fields_set & values.keys(), **values)

    @property
    def has_settings(self) -> bool:
        return self.entry != TaskEntry(task=self.task)

    def stands_for(self, task: str, listed_as: Iterable[str]) -> bool:
        """Tells whether a task is among its own, given the keys of the entries that list it."""
        if self.tasks:
            return task in self.tasks
        return _plain(self.key) in map(_plain, [task, *listed_as])


def _plain(spec: str) -> str:
    return spec.replace(":*|", "|")


def _check_name(name: str) -> str:
    if not name or not all(character.isalnum() or character in "_-." for character in name):
        raise ValueError("A suite's name has only letters, digits, '_', '-' and '.'")
    return name


def _without_prefix(name: Any) -> Any:
    return name.removeprefix(SUITE) if isinstance(name, str) else name


SuiteName = Annotated[str, AfterValidator(_check_name), BeforeValidator(_without_prefix)]
Members = Annotated[
    list[SuiteMember],
    Field(min_length=1),
    BeforeValidator(expand_task_entries, json_schema_input_type=str | list[str | SuiteMember]),
]


def with_members(tasks: Sequence[TaskEntry], members: Iterable[SuiteMember]) -> list[TaskEntry]:
    """Returns the entries, and then one for each member that brings a task of its own.

    A member without settings stands for the entry that has its name, or its group's.
    """
    unpinned = [member for member in members if not member.tasks]
    entries = [*tasks, *(member.entry for member in unpinned if member.has_settings)]
    listed = {_plain(entry.key) for entry in entries}
    new_names = {entry.new_name for entry in entries if entry.new_name}
    new_names |= {name.partition(":")[0] for name in new_names}

    def is_listed(member: SuiteMember) -> bool:
        group = f"{member.name.partition(':')[0]}|{member.shots}"
        return (
            member.has_settings or member.name in new_names or bool({member.task, group} & listed)
        )

    entries += [member.entry for member in unpinned if not is_listed(member)]
    return list({entry.model_dump_json(): entry for entry in entries}.values())
