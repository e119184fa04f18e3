"""The plan stage: finds every mistake that needs no GPU, and opens an attempt for each model."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import tenacity

from lighteval_batch.analysis.exports.exporters import check_installed
from lighteval_batch.backends.engines.fit import check_fit
from lighteval_batch.backends.held import engine_key
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.policy.stored_code import code_sources
from lighteval_batch.errors import EvaluationError, InputError, describe
from lighteval_batch.models.model_files import torch_hidden
from lighteval_batch.plan.model_plan import ensure_plan
from lighteval_batch.plan.pinning import Candidate, PinnedModel, candidates_of, pin_model
from lighteval_batch.plan.placement import check_placement
from lighteval_batch.plan.question import draw_for
from lighteval_batch.plan.reuse import Missing, lenders_of, reuse_answers
from lighteval_batch.results.paths import results_path
from lighteval_batch.runs.attempt import (
    ATTEMPT_FILE,
    DATE_FORMAT,
    Attempt,
    Launch,
    Round,
    fingerprint,
    latest_attempts,
    pointer_name,
    pointer_to,
    runs_folder,
    units_by_task,
)
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.garbage_collection import collecting_rarely
from lighteval_batch.runs.gate import noting_refusal, pin_baseline
from lighteval_batch.runs.records import AttemptRecord, Pointer, Skipped
from lighteval_batch.runs.units import UnitReader, finish_importing_arrow
from lighteval_batch.runs.work_queue import line_up
from lighteval_batch.storage.folder import Folder, in_parallel
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.suites import pin_suites
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


def plan(manifest: Manifest, *, may_work: bool = True, only_new: bool = False) -> Launch:
    """Opens an attempt for each model, and records them as the manifest's latest.

    With `may_work`, this process may go on to load a model, so importing torch is no waste.
    With `only_new`, the latest attempts stay, and the checkpoints that they lack are added.
    """
    if only_new and (latest := latest_attempts(manifest)):
        for attempt in latest.attempts:
            attempt.hold_to(manifest)
        new = _open_attempts(manifest, may_work, unplanned(manifest, latest))
        launch = replace(new, attempts=latest.attempts + new.attempts, kept=latest.kept | new.kept)
    else:
        launch = _open_attempts(manifest, may_work)
    pointer_to(launch, manifest).write(runs_folder(manifest), pointer_name(manifest))
    return launch


def unplanned(manifest: Manifest, launch: Launch) -> list[Candidate]:
    """Returns the checkpoints of the manifest's sweeps that have no attempt in a launch."""
    names = set(in_parallel(lambda attempt: attempt.model.name, launch.attempts))
    found = candidates_of(manifest, may_be_none=True)
    return [candidate for candidate in found if candidate.entry.name not in names]


def plan_once(manifest: Manifest, launch_id: str) -> Launch:
    """Plans for a launch of many processes. Each may call it, and all get the same attempts."""
    check_installed(manifest.exports)  # any of them may be the one that merges
    runs, tasks = runs_folder(manifest), None
    if not runs.exists(name := pointer_name(manifest, launch_id)):
        candidate = _open_attempts(manifest, not manifest.stop_early)
        pointer, tasks = pointer_to(candidate, manifest), candidate.tasks
        if runs.create(name, pointer.model_dump_json().encode()):
            pointer.write(runs, pointer_name(manifest))
        else:
            for attempt in (a for a in candidate.attempts if a.run_id not in candidate.kept):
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
    if not asked.is_stored:
        moment = datetime.strptime(date, DATE_FORMAT).replace(tzinfo=UTC)
        asked.record = _record_of(asked, moment, manifest, model, tasks)
        asked.record.is_judging = True
        _save_attempt(asked)
    asked.hold_to(asking)
    return asked


def _open_attempts(
    manifest: Manifest, may_work: bool, only: list[Candidate] | None = None
) -> Launch:
    with noting_refusal(manifest):
        planner = Planner(manifest)
        launch = planner.write_plans(only, may_work=may_work)
    planner.open(launch, is_beside_others=only is not None)
    return launch


class Planner:
    """Plans models of one manifest. It loads the tasks once, however many checkpoints follow."""

    @collecting_rarely()
    def __init__(self, manifest: Manifest, *, rehearse: bool = True) -> None:
        check_placement(manifest)
        finish_importing_arrow()
        self._made_at = datetime.now(UTC)
        self._code_sources = list(code_sources(manifest))
        self._runs = runs_folder(manifest)
        self.tasks = tasks = load_tasks(manifest, rehearse=rehearse)
        manifest = manifest.model_copy(update={"suites": pin_suites(manifest.suites, tasks)})
        self._runs.check_writable()
        if judge := manifest.judge:
            manifest = manifest.model_copy(update={"judge": _pinned_judge(judge, manifest)})
        if manifest.baseline:
            manifest = manifest.model_copy(update={"baseline": pin_baseline(manifest, tasks)})
        self._manifest, self._draw = manifest, draw_for(manifest, tasks)
        self._has_several = len(manifest.models) > 1 or manifest.models[0].is_sweep
        self._plans: dict[str, Folder] = {}  # by all that a model's requests depend on

    @collecting_rarely()
    def write_plans(self, only: list[Candidate] | None = None, *, may_work: bool = False) -> Launch:
        """Stores the plans of every model, or of some, and returns attempts that are not stored.

        No other command finds those attempts, which suits a dry run.
        """
        start = self._made_at if only is None else datetime.now(UTC)
        launch, models = Launch([], tasks=self.tasks), []
        for candidate in candidates_of(self._manifest) if only is None else only:
            with _skipping(candidate, launch.skipped):
                pinned = pin_model(candidate.entry, self._manifest, in_sweep=candidate.in_sweep)
                models.append((candidate, pinned))
        may_keep = only is not None or not self._draw  # a run decides anew, with today's metrics
        dates = self._latest_dates() if self._has_several else {}
        # Importing torch pays only if this process is certain to need it.
        caches = (TaskCache(model.cache, task.name) for _, model in models for task in self.tasks)
        keeps_torch = only is not None or (may_work and any(cache.is_empty() for cache in caches))
        configs = (model.entry.model_args for _, model in models)
        with contextlib.nullcontext() if keeps_torch else torch_hidden(configs):
            for index, (candidate, model) in enumerate(models):
                with _skipping(candidate, launch.skipped):
                    # A date for each model, or two of the same name would share a results file.
                    attempt = self._attempt_of(model, start + timedelta(microseconds=index))
                    attempt.record.priority = candidate.priority
                    kept = (
                        self._kept(attempt, dates) if may_keep and candidate.is_checkpoint else None
                    )
                    launch.attempts.append(kept or attempt)
                    launch.kept.update([kept.run_id] if kept else [])
                model.files.forget()
        if not launch.attempts and only is None:
            raise InputError("\n".join(map(str, launch.skipped)))
        return launch

    def open(self, launch: Launch, *, is_beside_others: bool = False, incumbent: str = "") -> None:
        """Stores a launch's attempts, and queues those that one engine can serve.

        In a race they are each other's rivals, or beside others those of the `incumbent` results.
        """
        entrants = [] if is_beside_others else [(a.run_id, a.date) for a in launch.attempts]
        for attempt in launch.attempts if self._manifest.is_race else ():
            if attempt.record.question and attempt.run_id not in launch.kept:
                race = {"entrants": entrants, "incumbent": incumbent}
                attempt.record.question = attempt.record.question.model_copy(update=race)
        has_others = is_beside_others or len({a.record.model_hash for a in launch.attempts}) > 1
        skipped = list(map(str, launch.skipped))

        def save(attempt: Attempt) -> None:
            record = attempt.record
            is_same = (record.skipped, record.has_other_models) == (skipped, has_others)
            record.skipped, record.has_other_models = skipped, has_others
            if not (is_same and attempt.run_id in launch.kept):
                _save_attempt(attempt)

        in_parallel(save, launch.attempts)
        line_up(launch.pending)

    def _attempt_of(self, model: PinnedModel, moment: datetime) -> Attempt:
        others = self._plans if self._has_several else None
        run = ensure_plan(self._runs, model, self.tasks, others, self._draw)
        attempt = Attempt(run, moment.strftime(DATE_FORMAT))
        sources = self._code_sources if self._has_several else []
        attempt.record = record = _record_of(
            attempt, moment, self._manifest, model, self.tasks, sources, self._draw
        )
        if self._has_several and record.pending_units:
            record.queue_key = _queue_key(model, self._manifest)
        return attempt

    def _latest_dates(self) -> dict[str, str]:
        """Returns the dates of the latest attempts under the manifest's name, by run id."""
        with contextlib.suppress(FileNotFoundError, EvaluationError):
            return dict(Pointer.read(self._runs, pointer_name(self._manifest)).attempts)
        return {}

    def _kept(self, attempt: Attempt, dates: dict[str, str]) -> Attempt | None:
        """Returns the latest attempt in place of a new one that would only repeat its results."""
        if not (date := dates.get(attempt.run_id)):
            return None
        earlier = Attempt(attempt.run, date)
        with contextlib.suppress(FileNotFoundError, EvaluationError):
            path = results_path(attempt.manifest, attempt.model.name, earlier.results_date())
            is_alike = fingerprint(earlier.manifest) == fingerprint(attempt.manifest)
            is_answered = not attempt.record.pending_units or earlier.has_stopped
            if is_alike and is_answered and Folder(attempt.manifest.output_dir).exists(path):
                earlier.hold_to(self._manifest)
                return earlier
        return None


def _queue_key(model: PinnedModel, manifest: Manifest) -> str:
    """Hashes what the models of one set of jobs must have in common."""
    entry = model.entry
    jobs = entry.image, entry.python, manifest.for_model(entry).shards, entry.executor
    config = entry.model_args
    engine = engine_key(config, model.files)
    if manifest.is_race and manifest.executor.kind == "local":
        # Queues run one after the other here, and a race needs all its models in turn.
        alike = config.gpus_per_replica, config.dp_size, config.device, entry.backend
        engine = short_hash([*alike, config.passed_on(), getattr(config, "base_url", "")])
    return engine and short_hash([engine, model.cache_dir, *jobs, manifest.executor.model_dump()])


def _pinned_judge(judge: ModelEntry, manifest: Manifest) -> ModelEntry:
    if judge.is_sweep:
        raise InputError("The judge must be one model, and not a glob or a list of revisions.")
    return pin_model(judge, manifest).entry


@contextlib.contextmanager
def _skipping(candidate: Candidate, skipped: list[Skipped]) -> Iterator[None]:
    """Notes a sweep's bad checkpoint in `skipped`, so that it withholds no other's results."""
    try:
        yield
    except (InputError, OSError) as error:
        if not candidate.in_sweep:
            raise
        skipped.append(Skipped(model=candidate.entry.name, reason=describe(error)))
        logger.warning("%s", skipped[-1])


def _record_of(
    attempt: Attempt,
    moment: datetime,
    manifest: Manifest,
    model: PinnedModel,
    tasks: list[Task],
    sources: Sequence[str] = (),
    draw: Draw | None = None,
) -> AttemptRecord:
    """Makes an attempt's record: its pinned settings, and which units the cache lacks."""
    by_task = units_by_task(attempt.plan)
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        missing = _missing_keys(attempt, model, tasks, reader)
        # A task that stops early could not lend all its answers.
        lenders = lenders_of(attempt.plan, reader) if any(missing.values()) and not draw else {}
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
        question=draw and draw.question,
        cached_by_round=_cached_by_round(attempt, missing, draw) if draw else {},
        code_sources=list(sources),
    )


def _cached_by_round(attempt: Attempt, missing: Missing, draw: Draw) -> dict[str, list[int]]:
    cached = {name: [0] * (draw.last_round + 1) for name in draw.counts}
    for index, unit in enumerate(attempt.plan.units):
        if unit.task in cached:
            cached[unit.task][unit.round] += unit.requests - len(missing[unit.task].get(index, ()))
    return cached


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
