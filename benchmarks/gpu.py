"""Times the transformers backend on a GPU beside lm-eval's and a plain padded-batch loop.

All three get the same requests. The models have Llama 3's shapes and random weights, so only a
tokenizer is downloaded. Run it in the peers' environment.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from torch.profiler import ProfilerActivity

from benchmarks.engines import distinct_tokens, planned_requests
from benchmarks.floor import least_operations, multiply_rate, seconds
from benchmarks.workloads import FLOAT32, UNTUNED
from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.backends.selection import load_backend
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.requests import Answer, Request
from lighteval_batch.stages.plan import plan

WORKLOADS = FLOAT32 | {name: UNTUNED[name] for name in ("long_prompts", "many_samples")}
# The mean difference from lm-eval in a token's log-probability. Rounding makes about a third of it.
TOLERANCE = 0.05
# Hidden size, MLP size and layers. The last only shows that this script runs, also on a CPU.
SHAPES = {"1B": (2048, 8192, 16), "8B": (4096, 14336, 32), "tiny": (64, 64, 1)}
DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)


def save_random_model(folder: Path, shape: str, tokenizer_name: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    hidden_size, intermediate_size, layers = SHAPES[shape]
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=intermediate_size,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.device(DEVICE):
        transformers.LlamaForCausalLM(config).to(DTYPE).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def left_padded(sequences: list[np.ndarray]) -> dict[str, torch.Tensor]:
    width = max(map(len, sequences))
    ids = np.stack([np.pad(tokens, (width - len(tokens), 0)) for tokens in sequences])
    mask = np.stack([np.arange(width) >= width - len(tokens) for tokens in sequences])
    return {
        "input_ids": torch.from_numpy(ids).to(DEVICE, torch.long),
        "attention_mask": torch.from_numpy(mask).to(DEVICE, torch.long),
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


def ask_lm_eval(peer: HFLM, requests: list[Request], batch_size: int) -> list[Any]:
    """Each choice's log-probability and whether it is the likeliest, or each generation's text."""
    peer.batch_size_per_gpu = batch_size
    if not (decoding := requests[0].decoding):
        choices = [
            (None, r.context.tolist(), c.tolist()) for r in requests for c in r.continuations
        ]
        return peer._loglikelihood_tokens(choices, disable_tqdm=True)
    settings = {"until": list(decoding.stop), "max_gen_toks": decoding.max_new_tokens}
    settings |= {"do_sample": True, "temperature": decoding.temperature, "top_k": 0}
    prompts = peer.tokenizer.batch_decode([request.context.tolist() for request in requests])
    instances = [Instance("generate_until", {}, (prompt, settings), 0) for prompt in prompts]
    return peer.generate_until(instances, disable_tqdm=True)


def at_best_batch_size(
    baseline: Callable[[list[Request], int], object], requests: list[Request]
) -> tuple[float, int]:
    """A baseline's least time, and the batch size that gave it."""
    if max(request.prompt_tokens for request in requests) > 4096:
        sizes = [1, 4]
    else:
        sizes = [64, 256] if requests[0].decoding else [16, 64, 256]
    baseline(requests[-1:], 1)
    times = []
    for size in sizes:
        with contextlib.suppress(torch.OutOfMemoryError):
            times.append((seconds(baseline, requests, size), size))
        torch.cuda.empty_cache()
    return min(times)


def difference_from(peer: HFLM, answers: dict[Request, Answer]) -> str:
    """How far a token's log-probability is from lm-eval's, on average over some requests."""
    scored = [request for request in answers if request.continuations]
    if not (sample := scored[:: len(scored) // 20 + 1]):
        return ""
    ours = [choice for request in sample for choice in answers[request].logprobs]
    pairs = zip(ours, ask_lm_eval(peer, sample, 1), strict=True)
    difference = np.mean([abs(sum(own) - total) / len(own) for own, (total, _) in pairs])
    if not difference < TOLERANCE:
        raise ValueError(f"Log-probabilities differ from lm-eval's by {difference} a token.")
    return f"{difference:.4f}"


def kernel_seconds(function: Callable[..., object], *arguments: object) -> float:
    """From a run of its own, since the profiler slows the host."""
    with torch.profiler.profile(activities=[getattr(ProfilerActivity, DEVICE.upper())]) as profile:
        seconds(function, *arguments)
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def measure(name: str, folder: Path, datasets_dir: str, factor: float) -> list[object]:
    workload = WORKLOADS[name]
    # Sampled, since a random model repeats itself when greedy, which would flatter the drafts.
    model_args = f"model_name={folder}/model,generation_parameters={{temperature:1}}"
    settings = {
        "models": [{"model_args": model_args}],
        "tasks": [{"task": spec, **workload.entry} for spec in workload.specs],
        "max_samples": max(round(workload.samples * factor), 1),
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
    answers = {}
    ours = seconds(backend.answer, iter(requests), answers.__setitem__)
    busy = kernel_seconds(backend.answer, iter(requests), lambda *_: None) / ours
    generated = sum(len(answer.tokens) for answer in answers.values())
    del backend
    torch.cuda.empty_cache()

    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", device_map=DEVICE)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles anew for each shape
    peer = HFLM(model, tokenizer=str(folder / "model"))
    difference = difference_from(peer, answers)
    baselines = [
        at_best_batch_size(baseline, requests)
        for baseline in (partial(ask_lm_eval, peer), partial(padded_loop, model))
    ]
    floor = least_operations(model, requests, generated) / multiply_rate(DEVICE, DTYPE)
    del model, peer
    torch.cuda.empty_cache()
    times = [f"{time:.2f} s ({size}), {time / ours:.1f}×" for time, size in baselines]
    rate = f"{(distinct_tokens(requests) + generated) / ours:,.0f}"
    shares = f"{floor / ours:.0%}", f"{busy:.0%}"
    return [f"`{name}`", len(requests), f"{ours:.2f} s", *times, rate, *shares, difference]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets-dir", required=True)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["1B", "8B"])
    parser.add_argument("--factor", type=float, default=10, help="times the CPU's samples")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(
        "| Model | Workload | Requests | Ours | lm-eval | Padded loop "
        "| Tokens/s | Share of peak | GPU busy | Difference |\n" + "|---" * 10 + "|"
    )
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            save_random_model(Path(scratch) / "model", shape, options.tokenizer)
            for name in options.workloads:
                cells = measure(name, Path(scratch), options.datasets_dir, options.factor)
                print("", shape, *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
