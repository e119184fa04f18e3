"""`prompts` and `score`, for generations that are made elsewhere."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from lighteval_batch.cli.flags import Commands, add_command, add_overrides, whole_number
from lighteval_batch.cli.output import json_text, print_json, show_summary
from lighteval_batch.cli.targets import stdout_reserved

if TYPE_CHECKING:
    from lighteval_batch.config.manifest import Manifest


def add_outside_answers(commands: Commands) -> None:
    prompts = add_command(
        commands, "prompts", print_prompts, "Print each sample's prompt as a line of JSON."
    )
    prompts.add_argument("--chat", action="store_true", help="as messages")
    score = add_command(
        commands, "score", score_answers, "Score generations that were made elsewhere."
    )
    for command in prompts, score:
        command.add_argument("manifest", metavar="MANIFEST", help="its models are not used")
        add_overrides(command)
    score.add_argument("files", nargs="+", metavar="FILE", help="JSONL or Parquet")
    score.add_argument("--name", help="the model's name in results; default: the first file's")
    score.add_argument("--step", type=whole_number, help="its training step")
    score.add_argument("--row-column", default="row", metavar="NAME", help="default: row")
    score.add_argument("--text-column", default="text", metavar="NAME", help="default: text")


def print_prompts(options: Namespace) -> int:
    manifest = _manifest(options, {"override_chat_template": options.chat})
    from lighteval_batch.merge.outside import prompts_to_ask
    from lighteval_batch.tasks.loading import load_tasks

    with stdout_reserved():
        tasks = load_tasks(manifest, to_run=False, rehearse=False)
        rows = list(prompts_to_ask(tasks, manifest.models[0].model_args))
    if options.json:
        print_json(rows)
    else:
        print(*map(json_text, rows), sep="\n")
    return 0


def score_answers(options: Namespace) -> int:
    from pathlib import PurePosixPath

    from lighteval_batch.config.parsing.text import absolute, public_url

    name = options.name or PurePosixPath(public_url(options.files[0])).stem
    manifest = _manifest(options, {}, name=name, step=options.step)
    from lighteval_batch.driver.outside import score_files

    columns = {"row": options.row_column, "text": options.text_column}
    with stdout_reserved():
        summary = score_files(manifest, list(map(absolute, options.files)), columns)
    return show_summary(summary, as_json=options.json)


def _manifest(options: Namespace, model_args: dict[str, Any], **entry: Any) -> "Manifest":
    """Reads the manifest with one model that is never loaded, in place of any that it has."""
    from pathlib import Path

    from lighteval_batch.config.manifest import load_manifest

    model = entry | {"model_args": {"model_name": "outside"} | model_args}
    models = f"models={json_text([model], ensure_ascii=False)}"
    return load_manifest(Path(options.manifest), [models, *options.set])
