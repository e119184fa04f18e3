"""Tells a gate that a folder's latest results are left over from before a later run."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import BaseModel

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import absolute
from lighteval_batch.errors import EvaluationError, InputError, describe
from lighteval_batch.results.reading import Results
from lighteval_batch.runs.attempt import ATTEMPT_FILE, DATE_FORMAT, Attempt, runs_folder
from lighteval_batch.runs.records import SKIPPED, Pointer
from lighteval_batch.storage.folder import Folder, in_parallel, safe_name

_REFUSED = ".refused"


class Refusal(BaseModel):
    """Of a manifest that could not be planned, and so has no attempt."""

    date: str
    models: list[str]


@contextlib.contextmanager
def noting_refusal(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except InputError:
        with contextlib.suppress(OSError, InputError):
            if (runs := runs_folder(manifest)).folders():
                names = [model.name for model in manifest.each_revision()]
                note = Refusal(date=datetime.now(UTC).strftime(DATE_FORMAT), models=names)
                runs.write(safe_name(manifest.name) + _REFUSED, note.model_dump_json().encode())
        raise


def unfinished_runs(candidate: Results, location: str) -> list[str]:
    """None count against a results file that was named by itself."""
    output, named = candidate.output_folder, absolute(location).rstrip("/")
    if not output or named == candidate.url:
        return []
    runs, since = output / "runs", candidate.attempt_date
    try:
        unfinished = dict([*_never_planned(runs, since), *_planned(runs, since)])
    except (OSError, ValueError, EvaluationError) as error:
        raise InputError(f"Cannot read the runs in {output.url}: {describe(error)}") from error
    is_whole = named in (output.url, output.url_of("results"))
    return [why for name, why in unfinished.items() if is_whole or name == candidate.model_name]


def _never_planned(runs: Folder, since: str) -> Iterator[tuple[str, str]]:
    """Each model that was skipped or refused, and which it was."""
    for name in runs.files():
        if name.endswith(".json"):
            pointer = Pointer.read(runs, name)
            if any(date >= since for _, date in pointer.attempts):
                yield from ((why.partition(SKIPPED)[0], why) for why in pointer.skipped)
        elif name.endswith(_REFUSED):
            refusal = Refusal.model_validate_json(runs.read(name))
            if refusal.date > since:
                why = f"A later run, of {refusal.date}, could not be planned."
                yield from ((model, why) for model in refusal.models)


def _planned(runs: Folder, since: str) -> Iterator[tuple[str, str]]:
    folders = [runs / run_id for run_id in runs.folders()]
    all_dates = in_parallel(lambda run: (run / "attempts").folders(), folders)
    for run, dates in zip(folders, all_dates, strict=True):
        for attempt in (Attempt(run, date) for date in dates if date > since):
            if attempt.folder.exists(ATTEMPT_FILE) and not attempt.is_round:
                name = attempt.model.name
                yield name, f"A later run of {name}, of {attempt.date}, has no results here."
