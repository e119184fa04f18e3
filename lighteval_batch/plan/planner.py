"""The plan stage: finds every mistake that needs no GPU, and opens an attempt for each model."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import tenacity

from lighteval_batch.analysis.exports.exporters import check_installed
from lighteval_batch.backends.engines.fit import check_fit
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.errors import InputError, describe
from lighteval_batch.models.model_files import torch_hidden
from lighteval_batch.plan.model_plan import ensure_plan
from lighteval_batch.plan.pinning import PinnedModel, checkpoints_of, pin_model
from lighteval_batch.plan.placement import check_placement
from lighteval_batch.plan.reuse import Missing, lenders_of, reuse_answers
from lighteval_batch.runs.attempt import (
    ATTEMPT_FILE,
    DATE_FORMAT,
    Attempt,
    Launch,
    Round,
    latest_attempts,
    pointer_name,
    pointer_to,
    runs_folder,
    units_by_task,
)
from lighteval_batch.runs.garbage_collection import collecting_rarely
from lighteval_batch.runs.gate import noting_refusal, pin_baseline
from lighteval_batch.runs.records import AttemptRecord, Skipped
from lighteval_batch.runs.units import UnitReader, finish_importing_arrow
from lighteval_batch.storage.folder import Folder, in_parallel
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.suites import pin_suites
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


def plan(manifest: Manifest, *, may_work: bool = True) -> Launch:
    """Opens an attempt for each model, and records them as the manifest's latest.

    With `may_work`, this process may go on to load a model, so importing torch is no waste.
    """
    launch = _open_attempts(manifest, may_work=may_work)
    pointer_to(launch, manifest).write(runs_folder(manifest), pointer_name(manifest))
    return launch


def plan_once(manifest: Manifest, launch_id: str) -> Launch:
    """Plans for a launch of many processes. Each may call it, and all get the same attempts."""
    check_installed(manifest.exports)  # any of them may be the one that merges
    runs, tasks = runs_folder(manifest), None
    if not runs.exists(name := pointer_name(manifest, launch_id)):
        candidate = _open_attempts(manifest, may_work=True)
        pointer, tasks = pointer_to(candidate, manifest), candidate.tasks
        if runs.create(name, pointer.model_dump_json().encode()):
            pointer.write(runs, pointer_name(manifest))
        else:
            for attempt in candidate.attempts:
                attempt.folder.delete(ATTEMPT_FILE)
    # On a disk without links the winner's file exists a moment before its content does.
    read = tenacity.retry(
        stop=tenacity.stop_after_delay(60), wait=tenacity.wait_fixed(0.2), reraise=True
    )
    launch = read(latest_attempts)(manifest, launch_id)
    if not launch:
        raise InputError(f"The run that {runs.url_of(name)} points to was deleted.")
    for attempt in launch.attempts:
        attempt.hold_to(manifest)
    return replace(launch, tasks=tasks)


@collecting_rarely()
def plan_round(asking: Manifest, date: str, next_round: Round) -> Attempt:
    """Opens an attempt that answers a round, given the manifest and date of the one that asks.

    The two have one date, so that every process that merges the first finds the same second.
    """
    manifest, tasks = asking.model_copy(update={"judge": None}), next_round.tasks
    model = pin_model(next_round.model, manifest)
    asked = Attempt(ensure_plan(runs_folder(manifest), model, tasks), date)
    if not asked.folder.exists(ATTEMPT_FILE):
        moment = datetime.strptime(date, DATE_FORMAT).replace(tzinfo=UTC)
        asked.record = _record_of(asked, moment, manifest, model, tasks)
        asked.record.is_judging = True
        _save_attempt(asked)
    asked.hold_to(asking)
    return asked


def _open_attempts(manifest: Manifest, *, may_work: bool) -> Launch:
    with noting_refusal(manifest):
        launch = write_plans(manifest, may_work=may_work)
    has_others = len({attempt.record.model_hash for attempt in launch.attempts}) > 1
    for attempt in launch.attempts:
        attempt.record.skipped = list(map(str, launch.skipped))
        attempt.record.has_other_models = has_others
        _save_attempt(attempt)
    return launch


@collecting_rarely()
def write_plans(manifest: Manifest, *, may_work: bool = False, rehearse: bool = True) -> Launch:
    """Stores each model's plan, and returns attempts that are not stored.

    No other command finds those attempts, which suits a dry run.
    """
    check_placement(manifest)
    start = datetime.now(UTC)
    finish_importing_arrow()
    tasks = load_tasks(manifest, rehearse=rehearse)
    manifest = manifest.model_copy(update={"suites": pin_suites(manifest.suites, tasks)})
    runs_folder(manifest).check_writable()
    if manifest.judge:
        manifest = manifest.model_copy(update={"judge": _pinned_judge(manifest.judge, manifest)})
    if manifest.baseline:
        manifest = manifest.model_copy(update={"baseline": pin_baseline(manifest, tasks)})
    launch = Launch([], tasks=tasks)
    models = list(_pinned_models(manifest, launch.skipped))
    # Importing torch pays only if this process is certain to need it.
    caches = (TaskCache(model.cache, task.name) for model, _ in models for task in tasks)
    will_work = may_work and any(cache.is_empty() for cache in caches)
    configs = (model.entry.model_args for model, _ in models)
    earlier: list[tuple[PinnedModel, Folder]] = []
    with contextlib.nullcontext() if will_work else torch_hidden(configs):
        for index, (model, in_sweep) in enumerate(models):
            with _skipping(model.entry.name, launch.skipped if in_sweep else None):
                run = ensure_plan(runs_folder(manifest), model, tasks, earlier)
                earlier.append((model, run))
                # A date for each model, or two of the same name would share a results file.
                moment = start + timedelta(microseconds=index)
                attempt = Attempt(run, moment.strftime(DATE_FORMAT))
                attempt.record = _record_of(attempt, moment, manifest, model, tasks)
                launch.attempts.append(attempt)
            model.files.forget()
    if not launch.attempts:
        raise InputError("\n".join(map(str, launch.skipped)))
    return launch


def _pinned_judge(judge: ModelEntry, manifest: Manifest) -> ModelEntry:
    if judge.is_sweep:
        raise InputError("The judge must be one model, and not a glob or a list of revisions.")
    return pin_model(judge, manifest).entry


def _pinned_models(
    manifest: Manifest, skipped: list[Skipped]
) -> Iterator[tuple[PinnedModel, bool]]:
    for model in manifest.models:
        for entry in checkpoints_of(model):
            with _skipping(entry.name, skipped if model.is_sweep else None):
                yield pin_model(entry, manifest, in_sweep=model.is_sweep), model.is_sweep


@contextlib.contextmanager
def _skipping(name: str, skipped: list[Skipped] | None) -> Iterator[None]:
    """Notes a sweep's bad checkpoint in `skipped`, so that it withholds no other's results."""
    try:
        yield
    except (InputError, OSError) as error:
        if skipped is None:
            raise
        skipped.append(Skipped(model=name, reason=describe(error)))
        logger.warning("%s", skipped[-1])


def _record_of(
    attempt: Attempt,
    moment: datetime,
    manifest: Manifest,
    model: PinnedModel,
    tasks: list[Task],
) -> AttemptRecord:
    """Makes an attempt's record: its pinned settings, and which units the cache lacks."""
    by_task = units_by_task(attempt.plan)
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        missing = _missing_keys(attempt, model, tasks, reader)
        lenders = lenders_of(attempt.plan, reader) if any(missing.values()) else {}
    missing |= {name: {} for name in lenders}
    cached = {
        name: sum(attempt.plan.units[unit].requests for unit in units)
        - sum(map(len, missing[name].values()))
        for name, units in by_task.items()
    }
    pending = [unit for units in missing.values() for unit in units]
    if pending and isinstance(model.entry.model_args, EngineModelConfig):
        check_fit(model.entry.model_args, model.files)
    pinned = manifest.model_copy(
        update={
            "models": [model.entry],
            "tasks": [task.entry for task in tasks],
            "cache_dir": manifest.cache_dir_of(model.entry),
        }
    )
    return AttemptRecord(
        start_time=moment.timestamp(),
        manifest=pinned,
        pins=model.pins,
        model_hash=model.model_hash,
        cached_requests=cached,
        missing_requests=sum(len(set().union(*units.values())) for units in missing.values()),
        pending_units=pending,
        lenders=lenders,
    )


def _missing_keys(
    attempt: Attempt, model: PinnedModel, tasks: list[Task], reader: UnitReader
) -> Missing:
    """Returns what is left to ask, once each task has the model's answers from elsewhere."""
    by_task = units_by_task(attempt.plan)

    def stored_keys(name: str) -> tuple[str, set[str]]:
        return name, TaskCache(model.cache, name).keys(standard=model.standard)

    stored = dict(in_parallel(stored_keys, by_task))
    missing = {name: reader.missing(units, stored.pop(name)) for name, units in by_task.items()}
    if any(missing.values()):
        model.cache.check_writable()
        for name, gained in reuse_answers(attempt, model, tasks, missing, reader).items():
            left = {u: [k for k in keys if k not in gained] for u, keys in missing[name].items()}
            missing[name] = {unit: keys for unit, keys in left.items() if keys}
    return missing


def _save_attempt(attempt: Attempt) -> None:
    attempt.record.write(attempt.folder, ATTEMPT_FILE)
    attempt.run.write("manifest.yaml", attempt.manifest.to_yaml().encode())
