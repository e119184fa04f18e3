"""Runs the peers beside the bridges. The tests themselves run in the peers' environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import peers
from lighteval_batch.storage.folder import safe_name
from tests.conftest import COMMAND

MODEL = os.environ.get("BRIDGE_MODEL", "openai-community/gpt2")
SAMPLES = int(os.environ.get("BRIDGE_SAMPLES", "4"))
SHARDS = 1, 3


def run_peer(arguments, folder):
    """Without the whole lighteval that the bridge is given, since that cannot start offline."""
    environment = peers.offline_environment() | {"PYTHONPATH": ""}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True)


def run_lm_eval(folder, model, tasks, *flags, samples=SAMPLES):
    """Its results, and each task's samples."""
    fixed = ["--device=cpu", "--batch_size=1", "--log_samples", "--output_path=lm-eval-out"]
    own = [f"--model_args=pretrained={model},dtype=float32", f"--tasks={','.join(tasks)}"]
    run_peer(["-m", "lm_eval", *own, f"--limit={samples}", *fixed, *flags], folder)
    [file] = folder.glob("lm-eval-out/*/results_*.json")
    results = json.loads(file.read_text())
    date = file.stem.removeprefix("results_")
    logs = {task: file.parent / f"samples_{task}_{date}.jsonl" for task in results["configs"]}
    return results, {task: list(map(json.loads, log.open())) for task, log in logs.items()}


class Run:
    """Of the whole command, on a cache of its own."""

    def __init__(self, folder, manifest, shards=1):
        self._output = folder / f"outputs-{shards}"
        places = {"output_dir": str(self._output), "cache_dir": f"cache-{shards}"}
        file = folder / f"shards-{shards}.yaml"
        file.write_text(json.dumps(manifest | places | {"shards": shards, "datasets_dir": "."}))
        environment = peers.offline_environment()
        ran = subprocess.run(
            [*COMMAND, "run", file, "--json"], env=environment, stdout=subprocess.PIPE, check=True
        )
        self.file = json.loads(Path(json.loads(ran.stdout)["models"][0]["results_url"]).read_text())
        self.scores = self.file["results"]

    def details(self, task):
        [file] = self._output.glob(f"details/**/details_{safe_name(task)}_*.parquet")
        return read_details(file)


def read_details(file):
    rows = pq.ParquetFile(file).read().to_pylist()
    return [{key.strip("_"): value for key, value in row.items()} for row in rows]
