"""Times the transformers backend on a GPU beside a plain padded-batch loop, on the same requests.

The model has Llama 3.2 1B's shape and random weights, so only its tokenizer is downloaded.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.engines import planned_requests
from benchmarks.workloads import WORKLOADS
from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.backends.protocol import load_backend
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.requests import Request
from lighteval_batch.stages.plan import plan

NAMES = ("mmlu_mcf", "mmlu", "arc_challenge", "arc_easy", "hellaswag_cf", "gsm8k")
SAMPLES_FACTOR = 10
BATCH_SIZES = (16, 64, 256)


def save_random_model(folder: Path, tokenizer_name: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.device("cuda"):
        transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def left_padded(sequences: list[np.ndarray]) -> dict[str, torch.Tensor]:
    width = max(map(len, sequences))
    ids = np.stack([np.pad(tokens, (width - len(tokens), 0)) for tokens in sequences])
    mask = np.stack([np.arange(width) >= width - len(tokens) for tokens in sequences])
    return {
        "input_ids": torch.from_numpy(ids).long().cuda(),
        "attention_mask": torch.from_numpy(mask).long().cuda(),
    }


@torch.inference_mode()
def padded_loop(model: Any, requests: list[Request], batch_size: int) -> None:
    """Sorted by length, with one-token choices in one pass and logits only at the end."""
    decoding = requests[0].decoding
    rows = {
        (tokens := np.concatenate([request.context, choice[:-1]])).tobytes(): (tokens, len(choice))
        for request in requests
        for choice in request.continuations or [request.context[:1]]
    }
    ordered = sorted(rows.values(), key=lambda row: -len(row[0]))
    for start in range(0, len(ordered), batch_size):
        sequences, scored = zip(*ordered[start : start + batch_size], strict=True)
        inputs = left_padded(list(sequences))
        if decoding:
            model.generate(
                **inputs, max_new_tokens=decoding.max_new_tokens, do_sample=True, top_k=0
            )
        else:
            logits = model(**inputs, logits_to_keep=max(scored), use_cache=False).logits
            logits.log_softmax(-1, dtype=torch.float32)


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(name: str, folder: Path, datasets_dir: str) -> str:
    workload = WORKLOADS[name]
    # Sampled, since a random model repeats itself when greedy, which would flatter the drafts.
    model_args = f"model_name={folder}/model,generation_parameters={{temperature:1}}"
    settings = {
        "models": [{"model_args": model_args}],
        "tasks": workload.specs,
        "max_samples": workload.samples * SAMPLES_FACTOR,
        "datasets_dir": datasets_dir,
        "output_dir": str(folder),
        "cache_dir": str(folder),
    }
    [attempt] = plan(Manifest.parse(settings, name)).attempts
    requests = planned_requests(attempt)

    backend = load_backend(
        attempt.model.model_args, ModelFiles(attempt.model.model_args, str(folder))
    )
    backend.answer(iter(requests[-2:]), lambda *_: None)
    ours = seconds(backend.answer, iter(requests), lambda *_: None)
    del backend
    torch.cuda.empty_cache()

    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", device_map="cuda")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles anew for each shape
    padded_loop(model, requests[-2:], 2)
    sizes = BATCH_SIZES[1:] if requests[0].decoding else BATCH_SIZES
    padded, size = min((seconds(padded_loop, model, requests, size), size) for size in sizes)
    del model
    torch.cuda.empty_cache()
    cells = (
        name,
        len(requests),
        f"{padded:.2f} s ({size})",
        f"{ours:.2f} s",
        f"{padded / ours:.1f}×",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets-dir", required=True)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        save_random_model(Path(scratch) / "model", options.tokenizer)
        print("| workload | requests | padded loop (batch size) | lighteval-batch | speed-up |")
        print("|---|---|---|---|---|")
        for name in options.workloads:
            print(measure(name, Path(scratch), options.datasets_dir), flush=True)


if __name__ == "__main__":
    main()
