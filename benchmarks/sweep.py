"""Eight checkpoints as one sweep, beside an earlier release and loops of whole commands.

Run it in the backend's environment. It fails unless the sweep's answers are those of each run
that loads every checkpoint afresh: this code's loop, and the earlier release.
"""

import argparse
import json
import operator
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from benchmarks import peers
from benchmarks.measure import measure
from benchmarks.table import Row
from benchmarks.workloads import FLOAT32, LM_EVAL, SMOLLM
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.tasks.loading import load_tasks

CHECKOUT = Path(__file__).parent.parent
WORKLOAD = replace(FLOAT32["arc_easy"], samples=20)
CHECKPOINTS = [f"step-{step}" for step in range(1, 9)]
TOLERANCE = 1e-3  # of a log-probability, since batches differ from run to run
SWEEP, ALONE, EARLIER = "the sweep", "a loop of this code", "the earlier release"


def save_checkpoints(folder: Path) -> None:
    """Copies of SmolLM2-135M, in which each tensor is scaled by about 2%."""
    peers.download(SMOLLM)
    source, generator = (
        Path(snapshot_download(SMOLLM, local_files_only=True)),
        np.random.default_rng(0),
    )
    weights = load_file(source / "model.safetensors")
    for name in CHECKPOINTS:
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("*.safetensors"))
        scaled = {key: tensor * generator.normal(1, 0.02) for key, tensor in weights.items()}
        save_file(scaled, folder / name / "model.safetensors", {"format": "pt"})


@dataclass(frozen=True)
class Tools:
    """The commands that evaluate the checkpoints in `folder`, each tool with its own outputs."""

    folder: Path
    backend: str
    model_args: str
    looped: list[str]  # the checkpoints that a loop takes

    def outputs(self, tool: str) -> Path:
        return self.folder / tool.replace(" ", "-")

    def checkpoints(self, tool: str) -> list[str]:
        return self.looped if tool in (ALONE, LM_EVAL) else CHECKPOINTS

    def manifest(self, tool: str, pattern: str) -> Path:
        model_args = f"model_name={pattern},device=cpu,dtype={WORKLOAD.dtype},{self.model_args}"
        own = {
            "models": [{"backend": self.backend, "model_args": model_args.rstrip(",")}],
            "output_dir": str(self.outputs(tool)),
            "cache_dir": str(self.outputs(tool) / "cache"),
        }
        path = Path(f"{self.outputs(tool)}-{pattern.rstrip('*')}.yaml")
        path.write_text(json.dumps(WORKLOAD.manifest(".") | own))
        return path

    def run(self, tool: str, pattern: str, checkout: Path = CHECKOUT) -> list[str]:
        command = [
            sys.executable,
            "-m",
            "lighteval_batch",
            "run",
            str(self.manifest(tool, pattern)),
        ]
        return ["env", f"PYTHONPATH={checkout.resolve()}", *command]

    def lm_eval_loop(self, peers_dir: Path) -> list[list[str]]:
        [task] = load_tasks(load_manifest(self.manifest(LM_EVAL, CHECKPOINTS[0])))
        names, size = WORKLOAD.lm_eval_tasks, WORKLOAD.batch_sizes[LM_EVAL]
        rows = dict.fromkeys(names, sorted(int(doc.id) for doc in task.docs))
        backend = "hf" if self.backend == "transformers" else self.backend
        settings = names, rows, WORKLOAD.shots, size, WORKLOAD.dtype, backend, self.model_args
        return [peers.lm_eval_command(peers_dir.resolve(), c, *settings) for c in self.looped]

    def results(self, tool: str, names: list[str]) -> list[dict[str, Any]]:
        return [json.loads(self._file(tool, name, "results_*.json").read_text()) for name in names]

    def log_probabilities(self, tool: str, names: list[str]) -> np.ndarray:
        """Of every choice, in a row for each checkpoint."""
        files = (self._file(tool, name, "*/details_*.parquet") for name in names)
        tables = (pq.ParquetFile(file).read().to_pylist() for file in files)
        return np.array([np.hstack([_logprobs(row) for row in table]) for table in tables])

    def _file(self, tool: str, checkpoint: str, pattern: str) -> Path:
        [file] = self.outputs(tool).glob(f"*/**/{checkpoint}/{pattern}")
        return file


def _logprobs(row: dict[str, Any]) -> list[float]:
    return next(cell for name, cell in row.items() if "model_response" in name)["logprobs"]


def checked_against(tool: str, tools: Tools) -> Row:
    names, ours = tools.checkpoints(tool), tools.log_probabilities(SWEEP, CHECKPOINTS)
    difference = np.abs(ours[-len(names) :] - tools.log_probabilities(tool, names)).max()
    scores = [[file["results"] for file in tools.results(t, names)] for t in (SWEEP, tool)]
    if not difference <= TOLERANCE or scores[0] != scores[1]:
        raise ValueError(f"The sweep differs from {tool}, by {difference} in a log-probability.")
    # Were two checkpoints alike, weights that stayed behind would go unseen.
    apart = min(np.abs(first - second).max() for first, second in pairwise(ours))
    if apart < 100 * TOLERANCE:
        raise ValueError(f"Two checkpoints differ by only {apart}.")
    note = f"equal scores; from one checkpoint to the next, at least {apart:.2f}"
    return Row(tools.backend, f"Largest difference from {tool}", difference, "nats", beside=note)


def later_load(tools: Tools) -> Row:
    files = tools.results(SWEEP, CHECKPOINTS)
    workers = [worker for file in files for worker in file["config_general"]["workers"]]
    cold, *later = (w["load_seconds"] for w in sorted(workers, key=lambda w: w["start_time"]))
    load, busy = statistics.median(later), sum(worker["busy_seconds"] for worker in workers)
    note = f"median {load:.2f} s, longest {max(later):.2f} s, cold {cold:.1f} s"
    note += f"; answering {busy:.1f} s"
    return Row(
        tools.backend, "A later load, of a cold start", 100 * load / cold, "%", 10, True, note
    )


def rows(tools: Tools, others: dict[str, list[list[str]]]) -> Iterator[Row]:
    measured = {}
    for tool, commands in (others | {SWEEP: [tools.run(SWEEP, "step-*")]}).items():
        measured[tool] = taken = reduce(operator.add, (measure(c, tools.folder) for c in commands))
        note = f"{taken.processor_seconds:.1f} s of processor; load {os.getloadavg()[0]:.1f}"
        yield Row(
            tools.backend,
            f"{len(tools.checkpoints(tool))} by {tool}",
            taken.seconds,
            "s",
            beside=note,
        )
    ours = measured.pop(SWEEP)
    for tool, theirs in measured.items():
        scale = len(CHECKPOINTS) / len(tools.checkpoints(tool))
        ratio = scale * theirs.seconds / ours.seconds
        note = f"{scale * theirs.processor_seconds / ours.processor_seconds:.2f}× in processor time"
        yield Row(tools.backend, f"Speed-up over {tool}", ratio, "×", 3, beside=note)
    yield later_load(tools)
    yield from (checked_against(tool, tools) for tool in measured if tool != LM_EVAL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["transformers", "vllm", "sglang"])
    parser.add_argument("folder", type=Path, help="a new one, for 2.2 GB of checkpoints")
    parser.add_argument("--datasets-dir", type=Path, required=True)
    parser.add_argument("--model-args", default="", help="the engine's own, for every tool")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--peers", type=Path, help="its bin/lm_eval can run this backend")
    parser.add_argument(
        "--loop",
        type=int,
        choices=range(1, len(CHECKPOINTS) + 1),
        default=len(CHECKPOINTS),
        help="the loops take only so many checkpoints, the last, and their times are scaled",
    )
    options = parser.parse_args()
    if options.folder.exists():
        parser.error("The folder must be new.")

    looped = CHECKPOINTS[-options.loop :]
    tools = Tools(options.folder.resolve(), options.backend, options.model_args, looped)
    peers.link_datasets(options.datasets_dir, tools.folder)
    save_checkpoints(tools.folder)
    others = {ALONE: [tools.run(ALONE, name) for name in looped]}
    if options.earlier:
        others[EARLIER] = [tools.run(EARLIER, "step-*", options.earlier)]
    if options.peers:
        others[LM_EVAL] = tools.lm_eval_loop(options.peers)
    for row in rows(tools, others):
        print(row.markdown(), flush=True)


if __name__ == "__main__":
    main()
