"""`tasks list` and `tasks show`."""

import json
from argparse import Namespace

from lighteval_batch.cli.printing import print_json, print_rows
from lighteval_batch.cli.targets import stdout_reserved
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import absolute
from lighteval_batch.config.task_files import tasks_location
from lighteval_batch.samples import as_list
from lighteval_batch.tasks import preview


def list_tasks(options: Namespace) -> int:
    with stdout_reserved():
        rows = preview.list_tasks(options.text, _custom_tasks(options))
    if options.json:
        print_json(rows)
    else:
        print_rows([{k: ", ".join(map(str, as_list(v))) for k, v in row.items()} for row in rows])
    return 0


def show_tasks(options: Namespace) -> int:
    keys = {
        "models": [{"model_args": {"model_name": "none"}}],
        "tasks": options.task,
        "max_samples": options.samples,
        "custom_tasks": _custom_tasks(options),
        "datasets_dir": options.datasets_dir,
    }
    with stdout_reserved():
        rows = preview.show_tasks(Manifest.parse(keys, "tasks show"), chat=options.chat)
    if options.json:
        print_json(rows)
        return 0
    for row in rows:
        prompt = row["prompt"]
        print("==> {task}, row {row} <==".format_map(row))
        print(
            prompt if isinstance(prompt, str) else json.dumps(prompt, ensure_ascii=False, indent=2)
        )
        for key in ("choices", "golds"):
            if row[key]:
                print(f"--> {key}: {json.dumps(row[key], ensure_ascii=False)}")
    return 0


def _custom_tasks(options: Namespace) -> list[str]:
    return [absolute(place) for place in map(tasks_location, options.custom_tasks) if place]
