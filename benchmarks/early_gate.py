"""How soon a gate that stops early fails a damaged model, beside lm-eval's score of that model."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.measure import OURS, measure
from benchmarks.workloads import FLOAT32, LM_EVAL, SMOLLM

ROWS = 2376  # all of ARC-Easy
WORKLOAD = FLOAT32["arc_easy"]
[TASK] = WORKLOAD.specs
NOISE = 0.13  # of each matrix's own spread, which costs about ten points
GATE_FAILED = 4


def save_damaged(folder: Path, noise: float = NOISE) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    draws = torch.Generator().manual_seed(0)
    for matrix in (weight.data for weight in model.model.layers.parameters() if weight.ndim == 2):
        matrix += noise * matrix.std() * torch.randn(matrix.shape, generator=draws)
    model.to(torch.bfloat16).save_pretrained(folder)  # as the original is stored
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)


def run(folder: Path, name: str, manifest: dict[str, Any], code: int = 0) -> tuple[float, Any]:
    """Returns the seconds of a whole command, and its results."""
    (folder / f"{name}.yaml").write_text(json.dumps(manifest | {"output_dir": name}))
    seconds = measure([OURS, "run", f"{name}.yaml"], folder, code).seconds
    return seconds, json.loads(max(folder.glob(f"{name}/results/**/*.json")).read_text())


def compare(datasets_dir: Path, peers_folder: Path, folder: Path, seeds: int) -> None:
    peers.download(SMOLLM)
    if not (damaged := folder / "damaged").exists():
        save_damaged(damaged)
    whole = {"max_samples": None}
    _, baseline = run(folder, "baseline", WORKLOAD.manifest(datasets_dir) | whole)
    candidate = WORKLOAD.manifest(datasets_dir, model_name=str(damaged)) | whole
    gated = candidate | {"baseline": "baseline"}
    times = []
    for seed in range(seeds):
        stop = {"goal": "gate", "score": TASK, "metric": "acc", "seed": seed}
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            own = gated | {"stop_early": stop, "cache_dir": cache}
            seconds, results = run(folder, Path(cache).name + "-gate", own, GATE_FAILED)
        times.append(seconds)
        stopped = results["config_general"]["stopped_early"]
        print(f"Seed {seed}: failed after {stopped['samples']} samples, in {seconds:.1f} s")
    _, full = run(folder, "full", gated, GATE_FAILED)
    before, after = (results["results"][TASK]["acc"] for results in (baseline, full))
    print(f"The full runs score {before:.4f} and {after:.4f}")
    with tempfile.TemporaryDirectory() as empty:
        peers.link_datasets(datasets_dir, Path(empty))
        size = WORKLOAD.batch_sizes[LM_EVAL]
        command = peers.lm_eval_command(peers_folder, str(damaged), ["arc_easy"], ROWS, 0, size)
        theirs = measure(command, Path(empty)).seconds
    ratios = ", ".join(f"{theirs / seconds:.1f}×" for seconds in times)
    print(f"lm-eval takes {theirs:.1f} s: {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets-dir", type=Path, required=True)
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--folder", type=Path, required=True, help="keeps the full runs' answers")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    places = options.datasets_dir, options.peers, options.folder
    datasets_dir, peers_folder, folder = (place.resolve() for place in places)
    compare(datasets_dir, peers_folder, folder, options.seeds)


if __name__ == "__main__":
    main()
