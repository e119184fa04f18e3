"""`prune`, which deletes old attempts."""

import logging
from argparse import Namespace

from lighteval_batch.cli.flags import Commands, add_manifest_command
from lighteval_batch.cli.output import print_json, print_rows
from lighteval_batch.cli.targets import target_manifest
from lighteval_batch.errors import InputError

logger = logging.getLogger(__name__)


def add_prune(commands: Commands) -> None:
    summary = "Delete old attempts from output_dir. Results and cached answers are kept."
    command = add_manifest_command(commands, "prune", prune, summary)
    command.add_argument(
        "--older-than", type=float, default=0, metavar="DAYS", help="since the last write"
    )
    command.add_argument("--dry-run", action="store_true", help="only list them")


def prune(options: Namespace) -> int:
    if not options.older_than >= 0:
        raise InputError("--older-than takes a number of days, 0 or more.")
    manifest = target_manifest(options)
    from lighteval_batch.driver.pruning import Pruning

    pruning = Pruning(manifest, options.older_than)
    if not options.dry_run:
        pruning.delete()
    rows = [{"run": run_id, "attempt": date} for run_id, date in pruning.unused]
    (print_json if options.json else print_rows)(rows)
    logger.info("Attempts %s: %d.", "to delete" if options.dry_run else "deleted", len(rows))
    return 0
