"""Sends saved results to their targets. One target's failure stops no other."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol
from urllib.parse import unquote, urlsplit

from lighteval_batch.analysis.exports.hub_push import push
from lighteval_batch.config.outputs import SERVICES, TABLES, Outputs, Target
from lighteval_batch.errors import EvaluationError, InputError, describe
from lighteval_batch.results.latest import Read, latest_scores
from lighteval_batch.results.reading import Results
from lighteval_batch.storage.folder import Folder

logger = logging.getLogger(__name__)

_PRIVATE = re.compile(r"(MLFLOW|WANDB|DATABRICKS)_.*(URI|URL|HOST|KEY|TOKEN|PASSWORD|SECRET)")


class Exporter(Protocol):
    """An exporter is a module beside this one. Only it imports its library."""

    def export(self, results: Sequence[Results], target: Target, prefix: str) -> None: ...


def check_installed(targets: Iterable[str]) -> None:
    """Raises InputError if a target's library is missing. Its extra has the same name."""
    for kind, place in map(Target.parse, targets):
        if "://" in place:
            Folder(place)  # which names the storage's missing library
        if kind not in TABLES and not find_spec(kind):
            raise InputError(f"Exporting to {kind} needs: pip install 'lighteval-batch[{kind}]'")


def export(results: Sequence[Results], target: Target, prefix: str = "eval") -> None:
    """Sends results to one target. `prefix` begins the name of each of TensorBoard's tags."""
    check_installed([str(target)])
    module = "table" if target.kind in ("csv", "parquet") else f"to_{target.kind}"
    exporter: Exporter = import_module(f"{__package__}.{module}")
    exporter.export(results, target, prefix)


def failure(target: Target, error: Exception) -> EvaluationError:
    """Returns the error to show for a failed export, without the cause, which may hold a key."""
    is_bad_path = (
        isinstance(error, OSError) and target.kind not in SERVICES and Folder(target.place).is_local
    )
    message = f"The export to {target} failed: {_redacted(describe(error))}"
    return InputError(message) if is_bad_path else EvaluationError(message)


def publish(
    outputs: Outputs, saved: Results, known: dict[str, Results] | None = None
) -> list[EvaluationError]:
    """Exports saved results and pushes them to the Hub, as `outputs` asks. Returns the failures.

    A table holds every model, so a sweep's merges share in `known` the files that they have read.
    """
    known = {} if known is None else known
    known.pop(saved.url, None)  # a merge rewrites a file that was damaged

    def read(url: str) -> Results:
        return known.get(url) or known.setdefault(url, Results.read(url))

    errors = []
    for target in map(Target.parse, outputs.exports):
        try:
            results = _latest(outputs, read) if target.kind in TABLES else [read(saved.url)]
            export(results, target, outputs.tensorboard_metric_prefix)
            logger.info("Exported to %s.", target)
        except Exception as error:
            errors.append(
                EvaluationError(f"{failure(target, error)}\nThe results are in {saved.url}")
            )
    if outputs.push_to_hub:
        try:
            logger.info("Pushed to %s.", push(outputs, saved.model_name, saved.date))
        except EvaluationError as error:
            errors.append(error)
    return errors


def _latest(outputs: Outputs, read: Read) -> list[Results]:
    """Returns the latest scores of every model in the output folder."""
    template = outputs.results_path_template or "{output_dir}/results/"
    fixed = f"{template.removeprefix('{output_dir}')}/".partition("{")[0].rpartition("/")[0]
    return latest_scores(Folder(outputs.output_dir).url + fixed, read)


def _redacted(message: str) -> str:
    """Hides the trackers' addresses and keys, which their libraries quote whole or in part."""
    for name, value in os.environ.items():
        if _PRIVATE.fullmatch(name):
            for part in filter(None, [value.rstrip("/"), *_parts(value)]):
                message = message.replace(part, f"${name}")
    return message


def _parts(value: str) -> list[str | None]:
    try:
        address = urlsplit(value)
    except ValueError:
        return []
    return [address.password, unquote(address.password or ""), address.hostname]
