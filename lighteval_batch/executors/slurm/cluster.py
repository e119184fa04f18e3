"""Runs a manifest on Slurm: an array for each queue of models, and a merge job for each model."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.executors import SlurmExecutorConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.executors.cluster import LIVE, JobState
from lighteval_batch.executors.slurm import queue
from lighteval_batch.executors.slurm.scripts import Script, Scripts, log_path
from lighteval_batch.executors.slurm.submissions import Array, Submission
from lighteval_batch.plan.placement import check_placement, places_of
from lighteval_batch.plan.planner import plan
from lighteval_batch.runs.attempt import Attempt, Launch, latest_attempts
from lighteval_batch.runs.work_queue import JobInput, WorkQueue, queues_of

logger = logging.getLogger(__name__)

DEFAULT_MAX_ARRAY_SIZE = 1001
PLAN_POLL_SECONDS = 2
_CANCELLED = "cancelled"


class _Lanes:
    """Keeps all arrays under one limit: each starts after the last in the lanes that it takes."""

    def __init__(self, limit: int | None, live_arrays: list[str]) -> None:
        self._lanes = deque([live_arrays] * (limit or 0), maxlen=limit or 0)
        self.live_arrays = set(live_arrays)

    def ahead_of(self, tasks: int) -> list[str]:
        return sorted({job for lane in islice(self._lanes, tasks) for job in lane})

    def add(self, job_id: str, tasks: int) -> None:
        self._lanes.extend([[job_id]] * tasks)  # pushes out the lanes that it took
        self.live_arrays.add(job_id)


class SlurmCluster:
    """The `Cluster` for Slurm. Its merge jobs finish a run, so it needs no driver."""

    has_own_referee = True

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    @property
    def _config(self) -> SlurmExecutorConfig:
        assert isinstance(self._manifest.executor, SlurmExecutorConfig)
        return self._manifest.executor

    def start_driver(self) -> bool:
        return False

    def stop_driver(self) -> None:
        if self._config.plan and (job_id := self._live_plan_job()):
            queue.slurm("scancel", "--quiet", job_id)

    @property
    def _plan_name(self) -> str:
        return f"lighteval-plan-{short_hash(self._manifest.to_yaml())}"

    def _live_plan_job(self) -> str | None:
        jobs = queue.known_jobs([self._plan_name])
        return next((job for job, (state, _) in jobs.items() if state in LIVE), None)

    def plan(self, *, only_new: bool = False) -> Launch:
        manifest = self._manifest
        if not self._config.plan:
            return plan(manifest, may_work=False, only_new=only_new)
        check_placement(manifest)
        name, job_id = self._plan_name, self._live_plan_job()
        if not job_id:
            file = Path(self._config.log_dir) / f"{name}.yaml"
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(manifest.to_yaml(), encoding="utf-8")
            self._make_folders()
            job_id = Scripts(manifest).plan(name, [str(file), *["--only-new"] * only_new]).send()
        logger.info("Planning in job %s.", job_id)
        while (job := queue.known_jobs([name]).get(job_id)) and job[0] in LIVE:
            time.sleep(PLAN_POLL_SECONDS)
        if (job and job[0] == "failed") or not (launch := latest_attempts(manifest)):
            log = _read(log_path(self._config.log_dir, job_id))
            error = InputError if "Exited with exit code 2" in log else EvaluationError
            raise error(f"The plan job {job_id} failed: {job and job[1]}\n{log[-2000:]}")
        for attempt in launch.attempts:
            attempt.hold_to(manifest)
        return launch

    def submit(self, attempts: list[Attempt]) -> list[Attempt]:
        sent = {attempt: Submission.of(attempt) for attempt in attempts}
        unsent = [
            attempt
            for attempt, submission in sent.items()
            if not (submission and submission.is_whole) and not attempt.folder.exists(_CANCELLED)
        ]
        waiting = [
            (attempt, work)
            for work, members in queues_of(unsent)
            for attempt in sorted(members, key=lambda attempt: attempt is not work.lead)
        ]
        if not waiting:
            return []
        self._make_folders()
        names = {name for submission in sent.values() if submission for name in submission.names}
        known = queue.known_jobs(sorted(names)) if names else {}
        live = [job for job, (state, _) in known.items() if state in LIVE]
        live_arrays = sorted({job.partition("_")[0] for job in live if "_" in job})
        lanes = _Lanes(self._config.max_running, live_arrays)
        size, queued = self._config.max_array_size or queue.max_array_size(), len(live)
        for position, (attempt, work) in enumerate(waiting):
            if not (submission := sent[attempt] or self._submission_in(work, attempt)):
                continue
            queued += submission.shards + 1 - len(submission.shard_by_job())
            if self._config.max_queued and queued > self._config.max_queued:
                return [attempt for attempt, _ in waiting[position:]]
            inputs = JobInput.of(work), JobInput.of(WorkQueue.alone(attempt))
            try:
                self._send(submission, attempt.model, *inputs, lanes, size, Script.send)
            except EvaluationError as error:
                if not submission.job_ids:
                    raise
                job_ids = ", ".join(submission.job_ids)
                advice = "are queued. Run this again to submit the rest, or cancel them."
                raise type(error)(f"{error}\nThe jobs {job_ids} {advice}") from error
            finally:
                submission.save(attempt)  # also half of it, so that nothing is sent twice
            logger.info(
                "%s: submitted Slurm jobs %s", attempt.model.name, ", ".join(submission.job_ids)
            )
        return []

    def _submission_in(self, work: WorkQueue, attempt: Attempt) -> Submission | None:
        """Begins an attempt's submission: behind a lead, with its arrays unless it has none."""
        if attempt is work.lead:
            return self._new_submission(attempt.folder.url, self._capped(work.shards))
        if (shared := Submission.of(work.lead)) and shared.is_whole:
            return shared.model_copy(update={"merge_job": None, "is_whole": False})
        return None

    def render(self) -> str:
        texts: list[str] = []

        def keep(script: Script) -> str:
            texts.append(script.text())
            return f"JOB_{len(texts)}"

        lanes = _Lanes(self._config.max_running, [])
        size = self._config.max_array_size or DEFAULT_MAX_ARRAY_SIZE
        for index, model in enumerate(self._manifest.models):
            run, shards = JobInput.placeholder(self._manifest, index), model.shards
            submission = self._new_submission(
                run.url, self._capped(shards or self._manifest.shards)
            )
            self._send(submission, model, run, replace(run, is_queue=False), lanes, size, keep)
        return "\n\n".join(texts)

    def states(self, attempt: Attempt) -> list[JobState]:
        submission = Submission.of(attempt)
        if not submission or not submission.arrays:
            return []
        shards, jobs = submission.shard_by_job(), queue.known_jobs(submission.names)
        is_live = any(state in LIVE for job, (state, _) in jobs.items() if job in shards)
        if not is_live and shards.keys() - jobs.keys():
            jobs = queue.ended_jobs(submission.job_ids) | jobs
        # Slurm keeps no record of each task that was cancelled while it waited.
        return [JobState(shard, *jobs.get(job, ("done", ""))) for job, shard in shards.items()]

    def logs(self, attempt: Attempt, shard: int | None) -> str:
        if not (submission := Submission.of(attempt)):
            return ""
        jobs = [job for job, index in submission.shard_by_job().items() if index == shard]
        return "".join(_read(log_path(submission.log_dir, job)) for job in jobs)

    def cancel(self, attempt: Attempt) -> None:
        attempt.folder.write(_CANCELLED, b"")  # or a waiting launcher would submit it later
        if submission := Submission.of(attempt):
            live = {job.partition("_")[0] for job in queue.known_jobs(submission.names)}
            # All merge jobs first, or the end of the arrays would start them.
            merges = list(queue.known_jobs([submission.merge_name]))
            if job_ids := merges + [a.job_id for a in submission.arrays if a.job_id in live]:
                queue.slurm("scancel", "--quiet", *job_ids)

    def tidy(self, attempt: Attempt) -> bool:
        """Has the merge job start: by cancelling idle shards, or else ahead of busy ones."""
        if not (submission := Submission.of(attempt)):
            return False
        if not WorkQueue.of(attempt).close_if_over():
            self._release_merge(attempt, submission)
        else:
            jobs = queue.known_jobs([submission.name])
            waiting = {
                job.partition("_")[0] for job, (state, _) in jobs.items() if state == "queued"
            }
            # Other arrays may have the same name.
            if arrays := waiting.intersection(submission.job_ids):
                queue.slurm("scancel", "--quiet", "--state=PENDING", *arrays)
        return False

    def _release_merge(self, attempt: Attempt, submission: Submission) -> None:
        job = submission.merge_job or ""
        if queue.known_jobs([submission.merge_name]).get(job) == ("queued", "Dependency"):
            config = self._manifest.for_model(attempt.model).executor
            assert isinstance(config, SlurmExecutorConfig)
            users_own = config.merge.sbatch.get("dependency", "")
            queue.slurm("scontrol", "update", f"JobId={job}", f"Dependency={users_own}")

    def _capped(self, shards: int) -> int:
        limit = self._config.max_queued
        return min(shards, limit - 1) if limit else shards

    def _new_submission(self, url: str, shards: int) -> Submission:
        name = f"lighteval-{short_hash(url)}"
        return Submission(name=name, log_dir=self._config.log_dir, shards=shards)

    def _send(
        self,
        submission: Submission,
        model: ModelEntry,
        run: JobInput,
        to_merge: JobInput,
        lanes: _Lanes,
        size: int,
        send: Callable[[Script], str],
    ) -> None:
        """Sends the arrays that `submission` still lacks, then its merge job."""
        scripts = Scripts(self._manifest.for_model(model))
        for offset in range(len(submission.shard_by_job()), submission.shards, size):
            shards = range(offset, min(offset + size, submission.shards))
            after = lanes.ahead_of(len(shards))
            job_id = send(
                scripts.array(submission.name, model, run, shards, submission.shards, after)
            )
            lanes.add(job_id, len(shards))
            submission.arrays.append(
                Array(job_id=job_id, offset=offset, indexes=list(range(len(shards))))
            )
        # Slurm refuses to wait for a job that it has forgotten.
        after = [job_id for job_id in submission.job_ids if job_id in lanes.live_arrays]
        submission.merge_job = send(scripts.merge(submission.name, model, to_merge, after))
        submission.is_whole = True

    def _make_folders(self) -> None:
        """Creates the folders that the run writes, since a container mounts only what exists."""
        for place in places_of(self._manifest):
            if place.is_written and place.is_on_disk:
                Path(place.folder).mkdir(parents=True, exist_ok=True)


def _read(log: str) -> str:
    return Path(log).read_text(errors="replace") if Path(log).exists() else ""
