"""`tasks list` and `tasks show`."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.pipeline_parameters import tasks_location
from lighteval_batch.config.text import absolute
from lighteval_batch.samples import as_list
from lighteval_batch.tasks import preview
from lighteval_batch.tracking.score_table import print_table


def list_tasks(options: Namespace) -> int:
    with redirect_stdout(sys.stderr):
        rows = preview.list_tasks(options.text, _custom_tasks(options))
    if options.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        cells = ([", ".join(map(str, as_list(cell))) for cell in row.values()] for row in rows)
        print_table([key.title() for key in rows[0]], cells)
    return 0


def show_tasks(options: Namespace) -> int:
    keys = {
        "models": [{"model_args": {"model_name": "none"}}],
        "tasks": options.task,
        "max_samples": options.samples,
        "custom_tasks": _custom_tasks(options),
        "datasets_dir": options.datasets_dir,
    }
    with redirect_stdout(sys.stderr):
        rows = preview.show_tasks(Manifest.parse(keys, "tasks show"), chat=options.chat)
    if options.json:
        print(json.dumps(rows, indent=2))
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
