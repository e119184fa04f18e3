"""`tasks list` and `tasks show`."""

from argparse import Namespace

from lighteval_batch.cli.flags import Commands, add_command
from lighteval_batch.cli.output import json_text, print_json, print_rows
from lighteval_batch.cli.targets import stdout_reserved


def add_tasks(commands: Commands) -> None:
    parser = commands.add_parser("tasks", help="List tasks, or show their prompts.")
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = add_command(
        actions, "list", list_tasks, "List tasks with their metrics, source and licence."
    )
    listing.add_argument("text", nargs="?", default="", help="only names that hold this")
    show = add_command(actions, "show", show_tasks, "Print the prompts that a model would get.")
    show.add_argument("task", metavar="TASK", help="name|shots")
    show.add_argument("--samples", type=int, default=1, help="how many of each task; default: 1")
    show.add_argument("--chat", action="store_true", help="as the messages for a chat template")
    show.add_argument("--datasets-dir", help="a local mirror of the Hub's datasets")
    for action in listing, show:
        action.add_argument("--custom-tasks", action="append", default=[], metavar="PATH")


def list_tasks(options: Namespace) -> int:
    from lighteval_batch.samples import as_list
    from lighteval_batch.tasks import listing

    with stdout_reserved():
        rows = listing.list_tasks(options.text, _custom_tasks(options))
    if options.json:
        print_json(rows)
    else:
        rows = listing.folded(rows)
        print_rows([{k: ", ".join(map(str, as_list(v))) for k, v in row.items()} for row in rows])
    return 0


def show_tasks(options: Namespace) -> int:
    from lighteval_batch.config.manifest import Manifest
    from lighteval_batch.tasks import listing

    keys = {
        "models": [{"model_args": {"model_name": "none"}}],
        "tasks": options.task,
        "max_samples": options.samples,
        "custom_tasks": _custom_tasks(options),
        "datasets_dir": options.datasets_dir,
    }
    with stdout_reserved():
        rows = listing.show_tasks(Manifest.parse(keys, "tasks show"), chat=options.chat)
    if options.json:
        print_json(rows)
        return 0
    for row in rows:
        prompt = row["prompt"]
        print("==> {task}, row {row} <==".format_map(row))
        print(
            prompt if isinstance(prompt, str) else json_text(prompt, ensure_ascii=False, indent=2)
        )
        for key in ("choices", "golds"):
            if row[key]:
                print(f"--> {key}: {json_text(row[key], ensure_ascii=False)}")
    return 0


def _custom_tasks(options: Namespace) -> list[str]:
    from lighteval_batch.config.parsing.text import absolute
    from lighteval_batch.config.task_files import tasks_location

    return [absolute(place) for place in map(tasks_location, options.custom_tasks) if place]
