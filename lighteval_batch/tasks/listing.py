"""Lists tasks and shows their prompts, without a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.config.task_entries import LIGHTEVAL, LM_EVAL
from lighteval_batch.samples import SamplingMethod, as_list
from lighteval_batch.tasks.bridges import require
from lighteval_batch.tasks.custom.definitions import load_custom
from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import Prompt, Style
from lighteval_batch.tasks.registry import lm_eval_catalogue
from lighteval_batch.tasks.task import Task
from lighteval_batch.tasks.task_config import LightevalTaskConfig

MOST_ROWS = 100  # in a longer list, a large group is one row
LARGE_GROUP = 10


def list_tasks(text: str, custom_tasks: Sequence[str]) -> list[dict[str, Any]]:
    """Describes each task whose name holds the text.

    Another package's tasks are listed if the text starts with its name.
    """
    if text.startswith(LM_EVAL):
        entries = lm_eval_catalogue(LM_EVAL, custom_tasks).index.entries()
        rows = [_lm_eval_row(name, entry.cfg or {}) for name, entry in entries.items()]
    elif text.startswith(LIGHTEVAL):
        require("lighteval", LIGHTEVAL)
        from lighteval_batch.tasks.bridges.lighteval_index import listed_tasks

        rows = list(map(_row, listed_tasks().values()))
    else:
        rows = list(map(_row, (built_in_tasks() | load_custom(custom_tasks).tasks).values()))
    wanted = text.removeprefix(LM_EVAL).removeprefix(LIGHTEVAL).casefold()
    return sorted((row for row in rows if wanted in row["task"].casefold()), key=itemgetter("task"))


def folded(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Shortens a long list: a group's tasks that differ only in their names become `group:*`."""
    if len(rows) <= MOST_ROWS:
        return rows
    as_groups = [row | {"task": row["task"].partition(":")[0]} for row in rows]
    sizes, shown = Counter(map(repr, as_groups)), {}
    for row, group in zip(rows, as_groups, strict=True):
        if (size := sizes[repr(group)]) > LARGE_GROUP:
            shown[repr(group)] = group | {"task": f"{group['task']}:* ({size} tasks)"}
        else:
            shown[repr(row)] = row
    return list(shown.values())


def _row(config: LightevalTaskConfig) -> dict[str, Any]:
    return {
        "task": config.name,
        "metrics": [key for metric in config.metrics for key in metric.names],
        "version": config.version,
        "dataset": public_url(config.hf_repo),
        "source": config.source,
        "licence": config.licence,
    }


def _lm_eval_row(name: str, config: dict[str, Any]) -> dict[str, Any]:
    is_task = "group" not in config and "task" in config
    kind = config.get("output_type", "task") if is_task else "group"
    return {"task": LM_EVAL + name, "kind": kind, "dataset": config.get("dataset_path") or ""}


def show_tasks(manifest: Manifest, *, chat: bool) -> list[dict[str, Any]]:
    tasks = load_tasks(manifest, to_run=False, rehearse=False)
    return [row for task in tasks for row in _samples(task, Style(chat=chat))]


def _samples(task: Task, style: Style) -> Iterator[dict[str, Any]]:
    """Yields a row for each distinct prompt of a sample."""
    for index, doc in enumerate(task.docs):
        shown: dict[str, Prompt] = {}
        for method in sorted(task.methods, key=lambda method: method != SamplingMethod.LOGPROBS):
            for prompt in task.prompts(slice(index, index + 1), method, style)[0]:
                shown.setdefault(str(prompt.content), prompt)
        for prompt in shown.values():
            yield {
                "task": task.name,
                "row": doc.id,
                "prompt": prompt.content,
                "choices": prompt.choices or None,
                "golds": doc.get_golds() if doc.choices else as_list(doc.gold_index),
            }
