"""Asks Slurm about jobs."""

import os
import re
import subprocess
from collections.abc import Sequence

from lighteval_batch.executors.cluster import SchedulerError, State

_ENDED = (
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
)
TIMEOUT_SECONDS = 120
# These would hide our jobs, or ask another cluster than sbatch was sent to.
_USERS_DEFAULTS = "SQUEUE_", "SCANCEL_", "SACCT_", "SLURM_CLUSTERS"


def slurm(*command: str) -> str:
    """Runs one of Slurm's commands and returns what it printed."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_USERS_DEFAULTS)}
    try:
        finished = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, env=environment
        )
    except FileNotFoundError:
        raise SchedulerError(
            f"There is no {command[0]} on PATH. Run this on a Slurm node."
        ) from None
    except subprocess.TimeoutExpired as error:
        raise SchedulerError(str(error)) from error
    if finished.returncode:
        raise SchedulerError(f"{command[0]} failed: {finished.stderr.strip()}")
    return finished.stdout


def max_array_size() -> int:
    config = slurm("scontrol", "show", "config")
    sizes = re.findall(r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)", config, re.MULTILINE)
    if not (size := min(map(int, sizes), default=0)):
        raise SchedulerError("This cluster does not allow job arrays.")
    return size


def known_jobs(names: Sequence[str]) -> dict[str, tuple[State, str]]:
    """Returns the state and reason of the jobs with these names, by id, such as `81_3`.

    The controller forgets a job some minutes after its end.
    """
    options = "--noheader", "--array", "--all", "--me", "--states=all", "--format=%i|%T|%r"
    return _parse(slurm("squeue", *options, f"--name={','.join(names)}"))


def ended_jobs(job_ids: Sequence[str]) -> dict[str, tuple[State, str]]:
    """Returns how these jobs ended, or nothing on a cluster without accounting."""
    options = "--noheader", "--parsable2", "--allocations", "--format=JobID,State,ExitCode"
    try:
        jobs = _parse(slurm("sacct", *options, f"--jobs={','.join(job_ids)}"))
    except SchedulerError:
        return {}
    return {job_id: job for job_id, job in jobs.items() if job[0] in ("done", "failed")}


def _parse(listing: str) -> dict[str, tuple[State, str]]:
    jobs: dict[str, tuple[State, str]] = {}
    for line in listing.splitlines():
        job_id, state, reason = line.split("|", 2)
        reason = "" if reason == "None" else reason
        if state == "COMPLETED":
            jobs[job_id] = "done", ""
        elif state.startswith(_ENDED):
            jobs[job_id] = "failed", f"{state} {reason}".strip()
        elif state.startswith(("PENDING", "REQUEUE")):
            jobs[job_id] = "queued", reason
        else:
            jobs[job_id] = "running", ""
    return jobs
