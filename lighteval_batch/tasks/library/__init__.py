"""The built-in tasks. A benchmark's prompt is part of its definition, and is kept to the letter."""

from lighteval_batch.tasks.library import arc, gsm8k, hellaswag, mmlu, wikitext, winogrande

TASKS_TABLE = [
    task
    for module in (arc, gsm8k, hellaswag, mmlu, wikitext, winogrande)
    for task in module.TASKS_TABLE
]
