"""Runs a manifest on Kubernetes: an Indexed Job for each queue of models. The driver merges."""

import logging
import time
from dataclasses import replace
from datetime import datetime
from functools import cached_property

import yaml

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import InputError
from lighteval_batch.executors.cluster import (
    EDITED_WHILE_LIVE,
    JobState,
    SchedulerError,
)
from lighteval_batch.executors.kubernetes import detached, objects
from lighteval_batch.executors.kubernetes.api import Api
from lighteval_batch.executors.kubernetes.objects import Object
from lighteval_batch.plan.placement import check_placement
from lighteval_batch.plan.planner import plan
from lighteval_batch.runs.attempt import Attempt, Launch
from lighteval_batch.runs.work_queue import JobInput, WorkQueue, queues_of

logger = logging.getLogger(__name__)

# How long shards get to end by themselves once the work is complete. Their logs then stay.
FINISH_SECONDS = 15
DELETE_SECONDS = 120
STUCK_SECONDS = 600
_CANNOT_START = ("InvalidImageName", "ImagePullBackOff", "ErrImage", "CreateContainerConfigError")
_INDEX = "batch.kubernetes.io/job-completion-index"


class KubernetesCluster:
    """The `Cluster` for Kubernetes."""

    has_own_referee = False

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._complete_since: dict[str, float] = {}

    @cached_property
    def _api(self) -> Api:
        return Api(objects.config_of(self._manifest).namespace)

    def start_driver(self) -> bool:
        check_placement(self._manifest)
        self._check_jobs()
        job, needs = detached.driver_objects(self._manifest)
        name = job["metadata"]["name"]
        if (earlier := self._api.job(name)) and _ending(earlier) is None:
            if (
                not job["metadata"]["annotations"].items()
                <= earlier["metadata"].get("annotations", {}).items()
            ):
                raise InputError(EDITED_WHILE_LIVE)
            logger.info("The driver %s is already running.", name)
            return True
        self._delete_and_wait(name)
        if created := self._api.create(job):
            owner = {key: created[key] for key in ("apiVersion", "kind")}
            owner |= {key: created["metadata"][key] for key in ("name", "uid")}
            try:
                for need in needs:
                    self._api.create(
                        objects.merged(need, {"metadata": {"ownerReferences": [owner]}})
                    )
            except BaseException:  # also Ctrl-C: without these it could never start
                self._api.delete_job(name)
                raise
        logger.info("Started the driver. Follow it with: kubectl logs --follow job/%s", name)
        return True

    def stop_driver(self) -> None:
        self._api.delete_job(detached.driver_name(self._manifest))

    def plan(self, *, only_new: bool = False) -> Launch:
        self._check_jobs()
        return plan(self._manifest, may_work=False, only_new=only_new)

    def _check_jobs(self) -> None:
        """Finds what any Job would lack, the judge's too, before a GPU is paid for."""
        manifest = self._manifest
        for model in manifest.models_and_judge:
            objects.shards_job(manifest, model, JobInput.placeholder(manifest, 0), manifest.shards)

    def submit(self, attempts: list[Attempt]) -> list[Attempt]:
        for queue, members in queues_of(attempts):
            lead = queue.lead
            if lead not in members or queue.close_if_over():
                continue  # it has had its Job, which may be gone by now
            run, turns = JobInput.of(queue), len(members)
            job = objects.shards_job(lead.manifest, lead.model, run, queue.shards, turns)
            if "activeDeadlineSeconds" in job["spec"]:
                queue.close()  # there is no time for more
            if self._api.create(objects.owned_by_driver(job)):
                logger.info("%s: created the Job %s", lead.model.name, job["metadata"]["name"])
        return []

    def render(self) -> str:
        manifest = self._manifest
        return yaml.safe_dump_all(
            (
                objects.shards_job(
                    manifest,
                    model,
                    JobInput.placeholder(manifest, index),
                    model.shards or manifest.shards,
                )
                for index, model in enumerate(manifest.models)
            ),
            sort_keys=False,
        )

    def states(self, attempt: Attempt) -> list[JobState]:
        name = _job_name(attempt)
        if not (job := self._api.job(name)):
            return []
        pods = {int(pod["metadata"]["annotations"][_INDEX]): pod for pod in self._api.pods(name)}
        status, ending = job["status"], _ending(job)
        done, failed = (_indexes(status.get(key)) for key in ("completedIndexes", "failedIndexes"))
        waiting = (
            "The Job is suspended, or waits in its queue." if job["spec"].get("suspend") else ""
        )
        if not pods and ending is None:
            waiting = "".join(self._api.warnings(name)[-1:]) or waiting
        states = []
        for shard in range(job["spec"]["completions"]):
            pod = pods.get(shard)
            reason = _pod_reason(pod) if pod else waiting
            if shard in done:
                states.append(JobState(shard, "done"))
            elif shard in failed or ending is not None:
                states.append(
                    JobState(shard, "failed", reason if shard in failed else ending or "")
                )
            elif pod and _is_stuck(pod):
                states.append(JobState(shard, "failed", reason, is_stuck=True))
            elif pod and pod["status"]["phase"] in ("Running", "Succeeded"):
                states.append(JobState(shard, "running"))
            else:
                states.append(JobState(shard, "queued", reason))
        stuck = [state for state in states if state.is_stuck]
        if stuck and len(stuck) >= job["spec"]["parallelism"]:  # the rest would never get a pod
            return [replace(stuck[0], shard=s.shard) if s.is_live else s for s in states]
        return states

    def logs(self, attempt: Attempt, shard: int | None) -> str:
        pods = [pod["metadata"] for pod in self._api.pods(_job_name(attempt))]
        return "".join(
            self._api.log(p["name"]) for p in pods if p["annotations"][_INDEX] == str(shard)
        )

    def cancel(self, attempt: Attempt) -> None:
        self._api.delete_job(_job_name(attempt))

    def tidy(self, attempt: Attempt) -> bool:
        if not WorkQueue.of(attempt).close_if_over():
            return True  # its shards are at another checkpoint
        since = self._complete_since.setdefault(_job_name(attempt), time.monotonic())
        if is_overdue := time.monotonic() - since > FINISH_SECONDS:
            self.cancel(attempt)
        return is_overdue

    def _delete_and_wait(self, name: str) -> None:
        self._api.delete_job(name)
        deadline = time.monotonic() + DELETE_SECONDS
        while self._api.job(name):
            if time.monotonic() > deadline:
                raise SchedulerError(f"The earlier driver {name} is still being deleted.")
            time.sleep(0.5)


def _job_name(attempt: Attempt) -> str:
    lead = WorkQueue.of(attempt).lead
    return objects.job_name(lead.manifest, lead.model, lead.folder.url)


def _ending(job: Object) -> str | None:
    """Returns why a Job has ended, or None while it may still run pods."""
    if job["metadata"].get("deletionTimestamp"):
        return "The Job was deleted."
    for condition in job["status"].get("conditions", []):
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
            return condition.get("message", "")
    return None


def _indexes(ranges: str | None) -> set[int]:
    """Reads a list of indexes such as `1,3-5`."""
    ends = [part.split("-") for part in ranges.split(",")] if ranges else []
    return {index for end in ends for index in range(int(end[0]), int(end[-1]) + 1)}


def _is_stuck(pod: Object) -> bool:
    """Whether a pod has long lacked its image or a Secret. Kubernetes would try for ever."""
    if not _pod_reason(pod).startswith(_CANNOT_START):
        return False
    started = datetime.fromisoformat(pod["status"]["startTime"])
    return time.time() - started.timestamp() > STUCK_SECONDS


def _pod_reason(pod: Object) -> str:
    status = pod["status"]
    starting = [c for c in status.get("initContainerStatuses", []) if "waiting" in c["state"]]
    for container in [*starting, *status.get("containerStatuses", [])]:
        if state := container["state"].get("waiting") or container["state"].get("terminated"):
            last_line = state.get("message", "").strip().rpartition("\n")[2]
            return f"{state.get('reason', '')} {last_line}".strip()
    unmet = [c.get("message", "") for c in status.get("conditions", []) if c["status"] == "False"]
    return status.get("message") or "".join(unmet[:1])
