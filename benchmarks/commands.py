"""Each command and the Python API on a small job, and how well `--dry-run` predicts."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import OURS, measure
from benchmarks.table import Row
from benchmarks.workloads import FLOAT32, SMOLLM, WORKLOADS
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.driver import loop as driver
from lighteval_batch.plan.estimate import estimates
from lighteval_batch.runs.attempt import latest_attempts

QUICK_SECONDS = 0.3
_PIPELINE = f"""
from lighteval_batch import *
parameters = PipelineParameters(max_samples=1, datasets_dir=__import__("sys").argv[1])
config = TransformersModelConfig(model_name="{SMOLLM}", device="cpu", cache_dir="api-cache")
Pipeline("arc:easy|0", parameters, EvaluationTracker("api"), config).evaluate()
"""


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    manifest = WORKLOADS["startup"].manifest(datasets_dir)
    (scratch / "eval.yaml").write_text(json.dumps(manifest))
    (scratch / "wrong.yaml").write_text(json.dumps(manifest | {"shard": 2}))
    for name, arguments, code in (
        ("`--help`", "--help", 0),
        ("A manifest error", "run wrong.yaml", 2),
    ):
        best = min(measure([OURS, *arguments.split()], scratch, code).seconds for _ in range(5))
        yield Row("Commands", name, best, "s", QUICK_SECONDS, lower_is_better=True)
    groups = (
        ["run eval.yaml --dry-run", "plan eval.yaml", "work eval.yaml", "merge eval.yaml"],
        ["status eval.yaml", "render eval.yaml --set=executor.kind=slurm", "prefetch eval.yaml"],
        ["tasks list", f"tasks show arc:easy|0 --datasets-dir={datasets_dir}"],
        ["cache ls cache", "cache verify cache", "cache prune cache --older-than=9"],
    )
    for group in groups:
        times = {_name(line): measure([OURS, *line.split()], scratch).seconds for line in group}
        slowest = max(times, key=times.__getitem__)
        rest = "; ".join(f"{name} {time:.2f} s" for name, time in times.items() if name != slowest)
        yield Row("Commands", slowest, times[slowest], "s", beside=rest)
    cold, warm = (measure([sys.executable, "-c", _PIPELINE, datasets_dir], scratch) for _ in "12")
    yield Row("Commands", "`Pipeline.evaluate`", cold.seconds, "s", beside=f"cached: {warm}")
    yield _hours_error(datasets_dir, scratch)
    yield _tokens_error(datasets_dir, scratch)


def _name(line: str) -> str:
    words = [word for word in line.split()[:2] if "." not in word]
    return f"`{' '.join(words)}{' --dry-run' * line.endswith('--dry-run')}`"


def _hours_error(datasets_dir: Path, scratch: Path) -> Row:
    """From the rate of one task, for another."""
    path = scratch / "hours.yaml"
    for task, samples in ("arc:easy", 60), ("winogrande", 200):
        workload = replace(FLOAT32["arc_easy"], tasks=(task,), samples=samples)
        path.write_text(json.dumps(workload.manifest(datasets_dir)))
        [estimate] = estimates(load_manifest(path))
        measure([OURS, "run", path.name], scratch)
    planned = latest_attempts(load_manifest(path))
    assert planned and estimate.job_hours
    spent = sum(s.load_seconds + s.busy_seconds for s in planned.attempts[0].statuses())
    predicted = estimate.job_hours[0] * 3600
    note = f"{predicted:.1f} s predicted for WinoGrande from ARC's rate, {spent:.1f} s spent"
    return Row("`--dry-run`", "Error in hours", abs(predicted / spent - 1) * 100, "%", beside=note)


def _tokens_error(datasets_dir: Path, scratch: Path) -> Row:
    """Against the tokens that enter the model. One layer of it is enough to count them."""
    import torch

    read, errors, path = [], {}, scratch / "tokens.yaml"

    def count(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        if isinstance(module, torch.nn.Embedding):
            read.append(inputs[0].numel())

    for name in "mmlu_mcf", "arc_challenge", "arc_easy", "hellaswag_cf":
        one_layer = {"model_loading_kwargs": {"num_hidden_layers": 1}}
        path.write_text(json.dumps(FLOAT32[name].manifest(datasets_dir, **one_layer)))
        [estimate] = estimates(load_manifest(path))
        read.clear()
        with torch.nn.modules.module.register_module_forward_pre_hook(count):
            driver.run(load_manifest(path))
        assert estimate.prompt_tokens
        errors[name] = abs(estimate.prompt_tokens / sum(read) - 1) * 100
    note = "; ".join(f"`{name}` {error:.2f}%" for name, error in errors.items())
    return Row("`--dry-run`", "Error in tokens", max(errors.values()), "%", 5, True, note)
