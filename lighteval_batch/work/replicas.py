"""Workers as processes on this machine, each on its own slice of the GPUs or cores."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.devices import showing_only, usable_cores, visible_gpus
from lighteval_batch.work.worker import claims_of, work

_PARENT_VARIABLE = "LIGHTEVAL_BATCH_PARENT_PID"
POLL_SECONDS = 0.1
GRACE_SECONDS = 20


def shards_that_fit(attempt: Attempt) -> int:
    config = attempt.model.model_args
    if config.device == "cpu":
        return attempt.shards
    _check_gpus(attempt, config.dp_size)
    return min(attempt.shards, len(visible_gpus()) // config.gpus_per_shard)


def _check_gpus(attempt: Attempt, replicas: int) -> None:
    config = attempt.model.model_args
    needed = replicas * config.gpus_per_replica
    if config.device != "cpu" and needed > (visible := len(visible_gpus())):
        raise InputError(
            f"{attempt.model.name} needs {needed} GPUs (tp_size × dp_size), and {visible} are "
            "visible. Lower those, or set device=cpu in model_args."
        )


def work_shards(
    attempt: Attempt, own_shards: Sequence[int], shards: int, only_replica: int | None = None
) -> None:
    """Run every replica of these shards. A single one runs in this process."""
    replicas = range(attempt.model.model_args.dp_size) if only_replica is None else [only_replica]
    workers = [(shard, replica) for shard in own_shards for replica in replicas]
    _check_gpus(attempt, len(workers))
    if len(workers) == 1:
        work(attempt, *workers[0], shards)
        return
    processes: dict[tuple[int, int], subprocess.Popen[bytes]] = {}
    try:
        for slot, (shard, replica) in enumerate(workers):
            command = [sys.executable, "-P", "-m", "lighteval_batch", "work", attempt.folder.url]
            command += [f"--shard={shard}", f"--replica={replica}", f"--shards={shards}"]
            command += [f"--digest={attempt.record.digest}"]
            environment = os.environ | worker_environment(attempt, slot, len(workers))
            processes[shard, replica] = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.__stderr__
            )
        _supervise(attempt, dict(processes))
    finally:
        _stop(list(processes.values()))


def worker_environment(attempt: Attempt, slot: int, workers: int) -> dict[str, str]:
    config = attempt.model.model_args
    environment = {_PARENT_VARIABLE: str(os.getpid())}
    # On a GPU the engines serve with one thread, which vLLM does only if this variable is unset.
    if config.device == "cpu" or not isinstance(config, EngineModelConfig):
        share = max(usable_cores() // workers, 1)
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS") or str(share)
    if config.device != "cpu":
        gpus = visible_gpus()[slot * config.gpus_per_replica :][: config.gpus_per_replica]
        environment |= showing_only(gpus)
    return environment


def end_with_parent() -> None:
    """Has a worker save its answers and give its GPUs back once its parent is gone."""
    parent = os.environ.pop(_PARENT_VARIABLE, None)

    def watch() -> None:
        while str(os.getppid()) == parent:
            time.sleep(POLL_SECONDS)
        signal.raise_signal(signal.SIGTERM)

    if parent:
        threading.Thread(target=watch, daemon=True).start()


def _supervise(attempt: Attempt, running: dict[tuple[int, int], subprocess.Popen[bytes]]) -> None:
    failures, codes = [], set()
    while running:
        time.sleep(POLL_SECONDS)
        for worker, process in list(running.items()):
            if (code := process.poll()) is None:
                continue
            del running[worker]
            claims_of(attempt, *worker).release_leftovers()
            if code:
                cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
                failures.append(f"Shard {worker[0]}, replica {worker[1]} ended with {cause}.")
                codes.add(code)
                if not _worked_to_the_end(attempt, worker):
                    # A retry gets all the shard's GPUs to work again, and other shards go on.
                    _stop([running.pop(other) for other in list(running) if other[0] == worker[0]])
                break
            if attempt.work_is_over():
                running.clear()
                break
    if failures:
        raise (InputError if InputError.exit_code in codes else EvaluationError)(" ".join(failures))


def _worked_to_the_end(attempt: Attempt, worker: tuple[int, int]) -> bool:
    """Tells whether a worker finished, and so failed only to report its failed requests."""
    statuses = [status for status in attempt.statuses() if (status.shard, status.replica) == worker]
    return bool(statuses) and max(statuses, key=lambda status: status.started_at).state == "done"


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        process.kill()
        process.wait()
