"""Command lines of lighteval and lm-eval, and the folder they need to run offline."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from benchmarks.workloads import Sampling

OFFLINE = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}


def offline_environment() -> dict[str, str]:
    return os.environ | OFFLINE


def download(model: str) -> None:
    """The peers then run offline."""
    snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "model.safetensors"])


def link_datasets(datasets_dir: Path, folder: Path) -> None:
    """Make each Hub id a path under `folder`: `datasets` prefers such a path to the Hub."""
    folder.mkdir(parents=True, exist_ok=True)
    for owner in datasets_dir.resolve().iterdir():
        (folder / owner.name).symlink_to(owner)
    if not (folder / "cais").exists():
        (folder / "cais").symlink_to(folder / "lighteval")  # lm-eval's name for MMLU


def write_wikitext_task(peers: Path, folder: Path) -> None:
    """lm-eval's own as `wiki`, less the splits that the mirror lacks."""
    splits = {"training_split": "test", "validation_split": "test"}
    _write_task(peers, folder, "wiki", "wikitext", splits)


def write_sampled_task(
    peers: Path, folder: Path, golds: dict[str, str], sampling: Sampling
) -> None:
    """lm-eval's GSM8K as `gsm8k_sampled`, with answers that vote, on the prompts of `golds`."""
    rows = [{"question": prompt, "answer": gold} for prompt, gold in golds.items()]
    (folder / "prompts.json").write_text(json.dumps(rows))
    generation = {
        "until": ["Question:"],
        "do_sample": True,
        "temperature": sampling.temperature,
        "top_k": 0,  # or transformers keeps the likeliest 50
        "max_gen_toks": sampling.max_new_tokens,
    }
    steps = [{"function": name} for name in ("regex", "majority_vote", "take_first")]
    changes = {
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": "prompts.json"},
        "test_split": "train",
        "doc_to_text": "question",
        "repeats": sampling.answers,
        "generation_kwargs": generation,
        "filter_list": [{"name": "majority", "filter": steps}],
    }
    _write_task(peers, folder, "gsm8k_sampled", "gsm8k", changes)


def _write_task(peers: Path, folder: Path, name: str, base: str, changes: dict[str, Any]) -> None:
    [own] = peers.glob(f"lib/*/site-packages/lm_eval/tasks/{base}/{base}.yaml")
    (folder / "extra").mkdir(exist_ok=True)
    task = {"include": str(own), "task": name} | changes
    (folder / f"extra/{name}.yaml").write_text(json.dumps(task))


def lighteval_command(
    peers: Path,
    model: str,
    specs: Sequence[str],
    samples: int,
    batch_size: int,
    dtype: str = "float32",
) -> list[str]:
    return [
        str(peers / "bin/lighteval"),
        "accelerate",
        f"model_name={model},dtype={dtype},batch_size={batch_size},cache_dir=lighteval-cache",
        ",".join(specs),
        f"--max-samples={samples}",
        "--output-dir=lighteval-out",
        "--save-details",
    ]


def lm_eval_command(
    peers: Path,
    model: str,
    tasks: Sequence[str],
    rows: dict[str, list[int]] | int,
    shots: int,
    batch_size: int,
    dtype: str = "float32",
    backend: str = "hf",
    arguments: str = "",
) -> list[str]:
    """`rows` names each task's, or says how many of its first ones."""
    return [
        str(peers / "bin/lm_eval"),
        f"--model={backend}",
        f"--model_args=pretrained={model},dtype={dtype},{arguments}".rstrip(","),
        "--device=cpu",
        f"--tasks={','.join(tasks)}",
        f"--num_fewshot={shots}",
        f"--limit={rows}" if isinstance(rows, int) else f"--samples={json.dumps(rows)}",
        f"--batch_size={batch_size}",
        "--output_path=lm-eval-out",
        *["--include_path=extra"] * any(task in ("wiki", "gsm8k_sampled") for task in tasks),
    ]
