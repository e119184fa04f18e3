"""What a task is and what it asks, without a model."""

from collections.abc import Sequence
from typing import Any

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.text import public_url
from lighteval_batch.samples import SamplingMethod, as_list
from lighteval_batch.tasks.custom import load_custom_tasks
from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.prompts import chat_prompt, plain_prompt
from lighteval_batch.tasks.task import Task, load_tasks


def list_tasks(text: str, custom_tasks: Sequence[str]) -> list[dict[str, Any]]:
    known = built_in_tasks() | load_custom_tasks(custom_tasks)
    return [
        {
            "task": name,
            "metrics": [key for metric in config.metrics for key in metric.names],
            "version": config.version,
            "dataset": public_url(config.hf_repo),
            "source": config.source,
            "licence": config.licence,
        }
        for name, config in sorted(known.items())
        if text.casefold() in name.casefold()
    ]


def show_tasks(manifest: Manifest, *, chat: bool) -> list[dict[str, Any]]:
    return [row for task in load_tasks(manifest, to_run=False) for row in _samples(task, chat)]


def _samples(task: Task, chat: bool) -> list[dict[str, Any]]:
    is_text = task.methods == [SamplingMethod.PERPLEXITY]
    prompt = chat_prompt if chat else plain_prompt
    return [
        {
            "task": task.name,
            "row": doc.id,
            "prompt": doc.query if is_text else prompt(doc, None),
            "choices": doc.choices if SamplingMethod.LOGPROBS in task.methods else None,
            "golds": doc.get_golds() if doc.choices else as_list(doc.gold_index),
        }
        for doc in task.docs
    ]
