"""Prints a table of the transformers backend's time on each workload, beside its baselines'."""

import argparse
import contextlib
import gc
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch.profiler import ProfilerActivity

from benchmarks.floor import least_operations, multiply_rate, seconds
from benchmarks.gpu.baselines import LmEval, transformers_alone
from benchmarks.gpu.workloads import SHAPES, WORKLOADS, word_tokenizer
from benchmarks.shapes import END, random_model
from lighteval_batch.backends.transformers.backend import TransformersBackend
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.paths import Path
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.requests import Answer, Request

DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
# The mean error in a token's log-probability. Rounding to bfloat16 makes up to half of it.
TOLERANCE = 0.15 if DEVICE == "cuda" else 1e-3
COLUMNS = "Model", "Workload", "Requests", "Ours", "lm-eval", "transformers"
COLUMNS += "Share of peak", "GPU busy", "Error"

type Baseline = Callable[[list[Request], int], float]


def answer(
    model: Any, rules: StopRules, path: Path, requests: list[Request]
) -> dict[Request, Answer]:
    answers: dict[Request, Any] = {}
    backend = TransformersBackend(model, rules, Limits.default(model.device, None), path)
    backend.answer(iter(requests), answers.__setitem__)
    return answers


@torch.no_grad()
def mean_error(model: Any, answers: dict[Request, Answer]) -> float:
    """In a token's log-probability, scored or generated, against whole forward passes."""
    errors = []
    for request, given in list(answers.items())[:: len(answers) // 8 + 1]:
        texts = request.continuations or [np.array(given.tokens)]
        for targets, logprobs in zip(texts, given.logprobs, strict=True):
            ids = torch.from_numpy(np.concatenate([request.context, targets])).to(DEVICE).long()
            logits = model(ids[None, :-1], logits_to_keep=len(targets), use_cache=False).logits[0]
            losses = torch.nn.functional.cross_entropy(
                logits.float(), ids[-len(targets) :], reduction="none"
            )
            errors += np.abs(losses.cpu().numpy() + logprobs).tolist()
    if not (error := float(np.mean(errors))) < TOLERANCE:
        raise ValueError(f"Log-probabilities are wrong by {error} a token.")
    return error


def least_time(baseline: Baseline, requests: list[Request], batch_sizes: tuple[int, ...]) -> float:
    """At the best of these batch sizes. One that does not fit is halved."""
    times = []
    for size in batch_sizes:
        for tried in size, size // 2, size // 4:
            free_memory()
            with contextlib.suppress(torch.OutOfMemoryError):
                times.append(baseline(requests, tried))
                break
    return min(times)


def kernel_seconds(function: Callable[[], object]) -> float:
    """From a run of its own, since the profiler slows the host."""
    with torch.profiler.profile(activities=[getattr(ProfilerActivity, DEVICE.upper())]) as profile:
        seconds(function)
    events = profile.profiler.kineto_results.events()
    return sum(e.duration_ns() for e in events if e.device_type().name == "CUDA") / 1e9


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def measure(shape_name: str, workloads: list[str], *, with_baselines: bool) -> None:
    shape = SHAPES[shape_name]
    # Two, since the backend tunes the model that it is given.
    ours, plain = (random_model(shape, DEVICE, DTYPE) for _ in range(2))
    plain.load_state_dict(ours.state_dict(), assign=True)
    tokenizer = word_tokenizer(ours.config.vocab_size)
    rules = StopRules(tokenizer, {END}, TransformersModelConfig(model_name=shape_name))
    path = TransformersBackend(ours, rules, Limits.default(ours.device, None)).path
    baselines: list[Baseline | None] = [None, None]
    if with_baselines:
        lm_eval = LmEval(plain, tokenizer) if importlib.util.find_spec("lm_eval") else None
        baselines = [lm_eval, partial(transformers_alone, plain)]
    rate = multiply_rate(DEVICE, DTYPE)
    for name in workloads:
        requests = WORKLOADS[name].requests(len(tokenizer), shape.share)
        free_memory()
        # This run also warms the kernels up, for the baselines too.
        busy = kernel_seconds(partial(answer, ours, rules, path, requests))
        free_memory()
        answers: dict[Request, Answer] = {}
        time = seconds(lambda: answers.update(answer(ours, rules, path, requests)))  # noqa: B023
        error = mean_error(plain, answers)
        cells = [shape_name, f"`{name}`", len(requests), f"{time:.2f} s"]
        for baseline in baselines:
            theirs = baseline and least_time(baseline, requests, WORKLOADS[name].batch_sizes)
            cells.append(f"{theirs:.2f} s, {theirs / time:.1f}×" if theirs else "not run")
        generated = sum(len(given.tokens) for given in answers.values())
        floor = least_operations(plain, requests, generated) / rate
        print_row(*cells, f"{floor / time:.0%}", f"{busy / time:.0%}", f"{error:.3f}")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=[*SHAPES][:-1])
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args(arguments)
    transformers.logging.set_verbosity_error()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles anew for each shape
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for shape in options.shapes:
        measure(shape, options.workloads, with_baselines=options.baselines)


if __name__ == "__main__":
    main()
