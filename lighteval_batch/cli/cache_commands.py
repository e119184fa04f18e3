"""`cache ls`, `cache verify` and `cache prune`."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from lighteval_batch.cli.flags import Commands, add_command
from lighteval_batch.cli.output import print_json, print_rows
from lighteval_batch.errors import InputError, some

if TYPE_CHECKING:
    from lighteval_batch.cache.upkeep import Entry
    from lighteval_batch.storage.folder import Folder

logger = logging.getLogger(__name__)


def add_cache(commands: Commands) -> None:
    parser = commands.add_parser("cache", help="List, verify or prune a cache.")
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = add_command(actions, "ls", ls, "List the cached models, oldest first.")
    verifying = add_command(
        actions, "verify", verify, "Read every part, and name the damaged ones."
    )
    pruning = add_command(
        actions, "prune", prune, "Show the models that meet every given condition."
    )
    pruning.add_argument("--model", metavar="NAME", help="as ls prints it; * and ? match")
    pruning.add_argument("--older-than", type=float, metavar="DAYS", help="since the last write")
    pruning.add_argument("--max-size", metavar="SIZE", help="the oldest, until the rest fits: 20GB")
    for action in verifying, pruning:
        action.add_argument("--delete", action="store_true", help="delete what is shown")
    for action in listing, verifying, pruning:
        action.add_argument(
            "cache", nargs="?", metavar="CACHE", help="a folder, URL or manifest; default: yours"
        )


def ls(options: Namespace) -> int:
    from lighteval_batch.cache import upkeep

    _show(upkeep.entries(_cache(options)), as_json=options.json)
    return 0


def verify(options: Namespace) -> int:
    from lighteval_batch.cache import upkeep

    cache = _cache(options)
    listed = upkeep.entries(cache)
    damaged = dict(upkeep.damaged_parts(cache, listed))
    if options.json:
        print_json(damaged)
    else:
        print_rows([{"part": part, "fault": fault} for part, fault in damaged.items()])
    logger.info("%d of %d parts are damaged.", len(damaged), sum(len(e.part_files) for e in listed))
    if damaged and options.delete:
        cache.delete_all(damaged)
        logger.info("Deleted them. The next run computes their answers again.")
    return int(bool(damaged) and not options.delete)


def prune(options: Namespace) -> int:
    from lighteval_batch.cache import upkeep

    if (options.model, options.older_than, options.max_size) == (None, None, None):
        raise InputError("Say what to prune: --model, --older-than or --max-size.")
    if options.older_than is not None and not options.older_than >= 0:
        raise InputError("--older-than takes a number of days, 0 or more.")
    cache, max_size = _cache(options), _bytes(options.max_size)
    chosen = upkeep.to_prune(
        upkeep.entries(cache),
        model=options.model,
        older_than_days=options.older_than,
        max_size=max_size,
    )
    if options.delete:
        upkeep.delete(cache, chosen)
    _show(chosen, as_json=options.json)
    size = _readable(sum(entry.size for entry in chosen))
    logger.info("Deleted %s." if options.delete else "This would free %s. Add --delete.", size)
    return 0


def _cache(options: Namespace) -> "Folder":
    from pathlib import Path

    from lighteval_batch.config.manifest import DEFAULT_CACHE_DIR, load_manifest
    from lighteval_batch.config.parsing.text import absolute, is_url
    from lighteval_batch.storage.folder import Folder

    place = absolute(options.cache or DEFAULT_CACHE_DIR)
    if not is_url(place) and Path(place).is_file():
        manifest = load_manifest(Path(place))
        places = sorted(set(map(manifest.cache_dir_of, manifest.models_and_judge)))
        if len(places) > 1:
            raise InputError(f"{options.cache} has several caches. Name one: {some(places)}.")
        return Folder(places[0])
    cache = Folder(place)
    if options.cache and not cache.fs.exists(cache.path):
        raise InputError(f"{options.cache} is neither a manifest nor a cache. Check the path.")
    return cache


def _bytes(text: str | None) -> int | None:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return TypeAdapter(ByteSize | None).validate_python(text)
    except ValidationError:
        raise InputError(f"--max-size takes a size such as 20GB, not {text!r}.") from None


def _readable(size: int) -> str:
    from pydantic import ByteSize

    return ByteSize(size).human_readable(decimal=True, separator=" ")


def _show(listed: "list[Entry]", *, as_json: bool) -> None:
    from datetime import UTC, datetime

    rows = [
        {
            "model": entry.model,
            "hash": entry.model_hash,
            "tasks": entry.tasks,
            "size": entry.size if as_json else _readable(entry.size),
            "written": datetime.fromtimestamp(entry.written_at, UTC).isoformat(timespec="seconds"),
        }
        for entry in listed
    ]
    (print_json if as_json else print_rows)(rows)
