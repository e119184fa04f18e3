"""Whole commands of lighteval-batch, lighteval and lm-eval, and how near the floor ours is."""

import json
import multiprocessing
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks import peers
from benchmarks.engines import planned_requests
from benchmarks.floor import least_operations, multiply_rate
from benchmarks.measure import OURS, Measurement, measure
from benchmarks.shapes import SMALL_SHAPES, random_model
from benchmarks.table import Row
from benchmarks.workloads import LIGHTEVAL, SMOLLM, WORKLOADS, Workload
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.runs.attempt import latest_attempts
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import plain_prompt

SECTION = "Speed-up"
MANIFEST = "bench.yaml"


def rows(
    datasets_dir: Path, scratch: Path, peers_dir: Path, names: list[str], all_peers: bool
) -> Iterator[Row]:
    for model in {workload.model for workload in WORKLOADS.values()} - SMALL_SHAPES.keys():
        peers.download(model)
    rates = {
        dtype: multiply_rate("cpu", getattr(torch, dtype)) for dtype in ("float32", "bfloat16")
    }
    for dtype, rate in rates.items():
        yield Row("Machine", f"{dtype} matrix multiply", rate / 1e9, "GFLOP/s")
    # Untimed, so that no tool pays for reading its libraries and the weights from disk.
    _measure_tools(WORKLOADS["startup"], datasets_dir, scratch / "warm-up", peers_dir, True)
    for name in names:
        workload = _with_saved_model(WORKLOADS[name], scratch)
        # A warm workload shares its folder with the cold one, whose run has filled the caches.
        folder = scratch / ("mmlu" if workload.is_warm else name)
        if workload.is_warm and not folder.exists():
            _measure_tools(workload, datasets_dir, folder, peers_dir, all_peers)
        ours, others = _measure_tools(workload, datasets_dir, folder, peers_dir, all_peers)
        results = _latest(folder / "outputs/results")
        label = f"`{name}`, {results['summary_general']['samples']:,}"
        if workload.is_bridged:
            _check_same_scores(results, _latest(folder / "lm-eval-out"))
        notes = [f"ours {ours}", *(f"{tool} {result}" for tool, result in others.items())]
        if not workload.is_warm:
            floor = _operations(workload, folder) / max(rates["float32"], rates[workload.dtype])
            notes.append(f"floor {floor:.1f} s, {floor / ours.seconds:.0%} of ours")
        ratio = min(result.seconds for result in others.values()) / ours.seconds
        yield Row(SECTION, label, ratio, "×", workload.goal, beside="; ".join(notes))


def _with_saved_model(workload: Workload, scratch: Path) -> Workload:
    """Saves the workload's model, if it is a random one, where every tool can load it."""
    if workload.model not in SMALL_SHAPES:
        return workload
    folder = scratch / "models" / workload.model
    # Elsewhere, since this process's peak of memory would hide a smaller one of the tools.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_save_random_model, workload, folder).result()
    return replace(workload, model=str(folder))


def _save_random_model(workload: Workload, folder: Path) -> None:
    model = random_model(SMALL_SHAPES[workload.model], "cpu", getattr(torch, workload.dtype))
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)


def _measure_tools(
    workload: Workload, datasets_dir: Path, folder: Path, peers_dir: Path, all_peers: bool
) -> tuple[Measurement, dict[str, Measurement]]:
    if not workload.is_warm:
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        peers.link_datasets(datasets_dir, folder)
    (folder / MANIFEST).write_text(json.dumps(workload.manifest(".")))
    others = {
        tool: measure(_peer_command(tool, workload, folder, peers_dir), folder)
        for tool in list(workload.batch_sizes)[: None if all_peers else 1]
    }
    ours = str(peers_dir / "bin/lighteval-batch") if workload.is_bridged else OURS
    return measure([ours, "run", MANIFEST], folder), others


def _latest(folder: Path) -> dict[str, Any]:
    return json.loads(max(folder.rglob("results_*.json")).read_text())


def _check_same_scores(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    for task, shots in ((task, theirs["n-shot"][task]) for task in theirs["configs"]):
        own = ours["results"][f"lm_eval/{task}|{shots}"]
        for key, score in theirs["results"][task].items():
            if "," in key and "_stderr" not in key and own[key.removesuffix(",none")] != score:
                raise ValueError(f"{task} {key} is {score} in lm-eval, and {own} here.")


def _peer_command(tool: str, workload: Workload, folder: Path, peers_dir: Path) -> list[str]:
    size, model, dtype = workload.batch_sizes[tool], workload.model, workload.dtype
    if tool == LIGHTEVAL:
        return peers.lighteval_command(
            peers_dir, model, workload.specs, workload.samples, size, dtype
        )
    peers.write_wikitext_task(peers_dir, folder)
    names, rows = workload.lm_eval_tasks, workload.samples
    if workload.sampling:  # of so few prompts, lm-eval's own shots would be much longer or shorter
        [task] = load_tasks(load_manifest(folder / MANIFEST))
        golds = {plain_prompt(doc, None): doc.get_golds()[0] for doc in task.docs}
        peers.write_sampled_task(peers_dir, folder, golds, workload.sampling)
        return peers.lm_eval_command(peers_dir, model, names, rows, 0, size, dtype)
    if not workload.is_bridged:  # left alone it takes the first rows, which may be shorter
        tasks = zip(names, load_tasks(load_manifest(folder / MANIFEST)), strict=True)
        rows = {name: sorted(int(doc.id) for doc in task.docs) for name, task in tasks}
    return peers.lm_eval_command(peers_dir, model, names, rows, workload.shots, size, dtype)


def _operations(workload: Workload, folder: Path) -> int:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(workload.model))
    planned = latest_attempts(load_manifest(folder / MANIFEST))
    assert planned
    [attempt] = planned.attempts
    generated = sum(status.generated_tokens for status in attempt.statuses())
    return least_operations(model, planned_requests(attempt), generated)
