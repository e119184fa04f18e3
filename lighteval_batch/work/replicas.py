"""Workers as processes on this machine, each on its own slice of the GPUs or cores."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator, Sequence

from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.devices import showing_only, usable_cores, visible_gpus
from lighteval_batch.runs.work_queue import JobInput, WorkQueue
from lighteval_batch.work.turns import Post
from lighteval_batch.work.worker import log_failure, work

type _Running = dict[Post, subprocess.Popen[bytes]]

_PARENT_VARIABLE = "LIGHTEVAL_BATCH_PARENT_PID"
POLL_SECONDS = 0.1
GRACE_SECONDS = 20


def shards_that_fit(attempt: Attempt, wanted: int) -> int:
    config = attempt.model.model_args
    if config.device == "cpu":
        return wanted
    _check_gpus(attempt, config.dp_size)
    return min(wanted, len(visible_gpus()) // config.gpus_per_shard)


def _check_gpus(attempt: Attempt, replicas: int) -> None:
    config = attempt.model.model_args
    needed = replicas * config.gpus_per_replica
    if config.device != "cpu" and needed > (visible := len(visible_gpus())):
        raise InputError(
            f"{attempt.model.name} needs {needed} GPUs (tp_size × dp_size), and {visible} are "
            "visible. Lower those, or set device=cpu in model_args."
        )


def work_shards(
    queue: WorkQueue,
    own_shards: Sequence[int],
    shards: int,
    only_replica: int | None = None,
    *,
    referees: bool = False,
) -> Generator[int]:
    """Runs every replica of these shards, and now and then yields an exit code so far.

    A single replica runs in this process, and so only while the caller waits for the next code.
    It gets a process of its own if the caller `referees` meanwhile.
    """
    lead = queue.lead
    replicas = range(lead.model.model_args.dp_size) if only_replica is None else [only_replica]
    posts = [Post(shard, replica, shards) for shard in own_shards for replica in replicas]
    processes: _Running = {}
    try:
        _check_gpus(lead, len(posts))
        if len(posts) == 1 and not (referees and lead.record.question):
            yield from work(queue, posts[0])
            return
        for slot, post in enumerate(posts):
            processes[post] = _start(queue, post, worker_environment(lead, slot, len(posts)))
        yield from _supervise(queue, dict(processes))
    except Exception as error:
        yield log_failure(lead, error)
    finally:
        _stop(list(processes.values()))


def _start(queue: WorkQueue, post: Post, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "lighteval_batch", "work", *JobInput.of(queue).arguments]
    command += [f"--shard={post.shard}", f"--replica={post.replica}", f"--shards={post.shards}"]
    return subprocess.Popen(
        command, env=os.environ | environment, stdin=subprocess.DEVNULL, stdout=sys.__stderr__
    )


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


def _supervise(queue: WorkQueue, running: _Running) -> Iterator[int]:
    failures, codes = [], set()
    while running:
        yield 0
        time.sleep(POLL_SECONDS)
        for post, process in list(running.items()):
            if (code := process.poll()) is None:
                continue
            del running[post]
            for entry in queue.entries():
                if post.name in entry.workers or not queue.is_stored:
                    Claims(entry.attempt.claims, owner=post.name).release_leftovers()
            if code:
                cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
                failures.append(f"Shard {post.shard}, replica {post.replica} ended with {cause}.")
                codes.add(code)
                if not _worked_to_the_end(queue, post, code):
                    # A retry gets all the shard's GPUs to work again, and other shards go on.
                    _stop([running.pop(p) for p in list(running) if p.shard == post.shard])
                break
            if queue.close_if_over():
                running.clear()
                break
    if failures:
        raise (InputError if InputError.exit_code in codes else EvaluationError)(" ".join(failures))


def _worked_to_the_end(queue: WorkQueue, post: Post, code: int) -> bool:
    """Tells whether a worker finished, and so failed only to report failed requests or models."""
    if queue.is_stored:
        return code in (EvaluationError.exit_code, InputError.exit_code)
    own = [s for s in queue.lead.statuses() if (s.shard, s.replica) == (post.shard, post.replica)]
    return bool(own) and max(own, key=lambda status: status.started_at).state == "done"


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        process.kill()
        process.wait()
