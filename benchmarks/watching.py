"""How `watch`, `plan` and `run` grow with a sweep. Run it under with_s3.sh, as storage.py is."""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from transformers import GPT2Tokenizer, LlamaConfig, LlamaForCausalLM

from benchmarks.measure import OURS, Measurement, measure
from benchmarks.storage import new_bucket_folder
from benchmarks.table import Row
from benchmarks.workloads import WORKLOADS
from lighteval_batch.config.manifest import Manifest, load_manifest
from lighteval_batch.driver import arrivals
from lighteval_batch.driver.watching import Evaluated, Watcher
from lighteval_batch.executors.local import LocalWorkers
from lighteval_batch.plan.pinning import candidates_of
from lighteval_batch.storage.folder import Folder, in_parallel

SECTION = "Sweeps"
DONE_COUNTS = 1_000, 10_000
SWEEP_SIZES = 20, 200
POLLS = 3


def write_manifest(datasets_dir: Path, folder: Path, storage: str) -> Path:
    settings = WORKLOADS["startup"].manifest(datasets_dir, model_name=f"{storage}/run/step-*")
    folder.mkdir(exist_ok=True)
    (path := folder / "sweep.yaml").write_text(
        json.dumps(settings | {"output_dir": f"{storage}/out"})
    )
    return path


def mark_done(manifest: Manifest, checkpoints: Folder, count: int) -> None:
    """Makes up folders of one file, and the record of a watch that has evaluated them."""
    in_parallel(
        lambda step: (checkpoints / f"step-{step}").write("config.json", b"{}"), range(count)
    )
    watcher, candidates = Watcher(manifest, None, LocalWorkers()), candidates_of(manifest)[::-1]
    # The polls look into the newest alone, so the others' signatures are never compared.
    signatures = in_parallel(arrivals._signature, candidates[: POLLS * arrivals.FOLDERS_PER_POLL])
    for place, candidate in enumerate(candidates):
        signature = signatures[place % len(signatures)]
        done = Evaluated(
            signature=signature, run_id=f"{place:016x}", date="2027-01-01T00-00-00.000000"
        )
        watcher._done[candidate.entry.name] = done
        watcher._dates[done.run_id] = done.date
    watcher._progress.write(watcher._runs, watcher._file)
    watcher._point()


def timed[T](call: Callable[[], T]) -> tuple[T, Measurement]:
    start, used = time.perf_counter(), time.process_time()
    return call(), Measurement(time.perf_counter() - start, 0, time.process_time() - used)


def poll_row(manifest: Manifest, name: str, goal: float | None) -> Row:
    watcher, start = timed(lambda: Watcher(manifest, None, LocalWorkers()))
    polls = [timed(watcher.poll)[1] for _ in range(POLLS)]
    if watcher._due or watcher._done.keys() != watcher._arrivals.present.keys():
        raise ValueError("The watch has not found every checkpoint done.")
    used = statistics.median(poll.processor_seconds for poll in polls)
    note = f"{used:.2f} s of processor; start {start.times}; load {os.getloadavg()[0]:.1f}"
    return Row(SECTION, name, statistics.median(p.seconds for p in polls), "s", goal, True, note)


def save_tiny_checkpoints(folder: Path, count: int) -> None:
    tokenizer = GPT2Tokenizer().train_new_from_iterator(["Question: Answer:"], 300)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    for step in range(count):
        LlamaForCausalLM(config).save_pretrained(folder / f"step-{step}")
        tokenizer.save_pretrained(folder / f"step-{step}")


def growth_rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    commands = {"`plan`": ["plan", "--set=output_dir=planned", "--set=cache_dir=planned"]}
    commands |= {"`run`": ["run"], "`run` again": ["run"]}
    taken = {}
    for size in SWEEP_SIZES:
        folder = scratch / f"sweep-{size}"
        path = write_manifest(datasets_dir, folder, str(folder))
        save_tiny_checkpoints(folder / "run", size)
        for name, arguments in commands.items():
            taken[name, size] = measure([OURS, *arguments, str(path)], folder)
    few, many = SWEEP_SIZES
    for name in commands:
        small, large = taken[name, few], taken[name, many]
        note = f"{large.processor_seconds:.1f} s of processor; {few} take {small.times}"
        yield Row(SECTION, f"{name}, {many} tiny checkpoints", large.seconds, "s", beside=note)


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    for count in DONE_COUNTS:
        for kind, storage in {"disk": f"{scratch}/{count}", "S3": new_bucket_folder()}.items():
            manifest = load_manifest(write_manifest(datasets_dir, scratch, storage))
            mark_done(manifest, Folder(storage) / "run", count)
            goal = 2 if count == DONE_COUNTS[0] else None
            yield poll_row(manifest, f"A poll of `watch` on {kind}, {count:,} done", goal)
    yield from growth_rows(datasets_dir, scratch)
