"""Times whole commands of lighteval-batch, lighteval and lm-eval, and prints a Markdown table."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from huggingface_hub import snapshot_download

from benchmarks import peers
from benchmarks.workloads import WORKLOADS, Workload
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.tasks.task import load_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M"
OURS = "lighteval-batch"
TOOLS = ("lighteval", "lm-eval", OURS)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def resident_bytes(root: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return sum(p.memory_info().rss for p in [root, *root.children(recursive=True)])
    return 0


def measure(command: list[str], folder: Path) -> Measurement:
    log = folder / "command.log"
    start, peak = time.perf_counter(), 0
    with log.open("w") as output:
        process = psutil.Popen(
            command, cwd=folder, env=peers.offline_environment(), stdout=output, stderr=output
        )
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1)
    if process.returncode:
        print(log.read_text()[-4000:], file=sys.stderr)
        raise subprocess.CalledProcessError(process.returncode, command)
    return Measurement(time.perf_counter() - start, peak)


def commands(workload: Workload, folder: Path, peers_dir: Path) -> dict[str, list[str]]:
    manifest = {
        "models": [{"model_args": f"model_name={MODEL},dtype=float32,device=cpu"}],
        "tasks": workload.specs,
        "max_samples": workload.samples,
        "datasets_dir": ".",
        "cache_dir": "cache",
    }
    (folder / "bench.yaml").write_text(json.dumps(manifest))
    found = {OURS: [str(Path(sys.executable).with_name(OURS)), "run", "bench.yaml"]}
    if workload.lighteval_batch_size:
        found["lighteval"] = peers.lighteval_command(
            peers_dir, MODEL, workload.specs, workload.samples, workload.lighteval_batch_size
        )
    if workload.lm_eval_tasks:
        tasks = load_tasks(load_manifest(folder / "bench.yaml"))
        rows = [sorted(int(doc.id) for doc in task.docs) for task in tasks]
        rows_by_task = dict(zip(workload.lm_eval_tasks, rows, strict=True))
        found["lm-eval"] = peers.lm_eval_command(
            peers_dir, MODEL, rows_by_task, workload.shots, workload.lm_eval_batch_size
        )
    return found


def run_workload(
    workload: Workload, scratch: Path, options: argparse.Namespace
) -> dict[str, Measurement]:
    # A warm workload shares its folder with the cold one, whose run has filled the caches.
    folder = scratch / f"{workload.tasks[0].replace(':', '-')}-{workload.samples}"
    filled = folder.exists()
    if not filled:
        peers.link_datasets(options.datasets_dir, folder)
    measured = {}
    for tool, command in commands(workload, folder, options.peers.resolve()).items():
        if tool in options.tools:
            if workload.warm and not filled:
                measure(command, folder)
            measured[tool] = measure(command, folder)
    return measured


def table_row(name: str, measured: dict[str, Measurement]) -> str:
    peer_seconds = [result.seconds for tool, result in measured.items() if tool != OURS]
    comparable = peer_seconds and OURS in measured
    ratio = f"{min(peer_seconds) / measured[OURS].seconds:.1f}×" if comparable else ""
    cells = [name, *(str(measured.get(tool, "")) for tool in TOOLS), ratio]
    return f"| {' | '.join(cells)} | {WORKLOADS[name].target}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets-dir", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True, help="made by install_peers.sh")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()

    snapshot_download(MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        # Untimed, so that no tool pays for reading its libraries and the weights from disk.
        run_workload(WORKLOADS["startup"], Path(scratch) / "warm-up", options)
        print(f"| workload | {' | '.join(TOOLS)} | speed-up | target |\n|---|---|---|---|---|---|")
        for name in options.workloads:
            measured = run_workload(WORKLOADS[name], Path(scratch), options)
            print(table_row(name, measured), flush=True)


if __name__ == "__main__":
    main()
