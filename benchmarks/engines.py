"""Prompt tokens that vLLM or SGLang computes, and its time: as asked here, and as lighteval asks.

Run it in the engine's environment. lighteval sends each choice with the whole prompt, and wants
log-probabilities from the first token on, which no prefix cache can give.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np

from lighteval_batch.backends.engines.backend import EngineBackend
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.plan.planner import plan
from lighteval_batch.requests import Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import TokenCount
from lighteval_batch.runs.units import UnitReader

WORKLOADS = {"mmlu_mcf:anatomy|5": 20, "arc:challenge|25": 8, "hellaswag_cf|0": 40}


def planned_requests(attempt: Attempt) -> list[Request]:
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        return [item.request for item in reader.requests(range(len(attempt.plan.units)))]


def counted_tokens(requests: list[Request], count: TokenCount) -> int:
    for request in requests:
        count.add(request)
    return count.total


def distinct_tokens(requests: list[Request]) -> int:
    return counted_tokens(requests, TokenCount())


def as_lighteval_asks(requests: list[Request]) -> list[Request]:
    # The repeated last token stands for the one that lighteval has the engine generate.
    return [
        Request(request.context[:1], [np.concatenate([request.context[1:], choice, choice[-1:]])])
        for request in requests
        for choice in request.continuations
    ]


def measure(backend: EngineBackend, requests: list[Request]) -> tuple[int, float]:
    before, start = backend.prompt_tokens - backend.cached_tokens, time.perf_counter()
    backend.answer(iter(requests), lambda *_: None)
    return backend.prompt_tokens - backend.cached_tokens - before, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["vllm", "sglang"])
    parser.add_argument("model_args")
    parser.add_argument("--datasets-dir", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        backend = None
        for task, samples in WORKLOADS.items():
            settings = {
                "models": [{"backend": options.backend, "model_args": options.model_args}],
                "tasks": [task],
                "max_samples": samples,
                "datasets_dir": str(Path(options.datasets_dir).absolute()),
                "output_dir": scratch,
                "cache_dir": scratch,
            }
            [attempt] = plan(Manifest.parse(settings, task)).attempts
            if not backend:
                config = attempt.model.model_args
                files = ModelFiles(config, scratch)
                backend = EngineBackend.load(config, files)
                stack.callback(backend.close)
            requests = planned_requests(attempt)
            distinct = distinct_tokens(requests)
            expected = counted_tokens(requests, TokenCount.of(config, files))
            ours, seconds = measure(backend, requests)
            theirs, their_seconds = measure(backend, as_lighteval_asks(requests))
            print(
                f"{task}, {samples} samples, {distinct} distinct tokens, {expected} by --dry-run: "
                f"{ours} computed "
                f"({ours / distinct:.2f}×) in {seconds:.1f} s; as lighteval asks, {theirs} "
                f"({theirs / ours:.1f}× more) in {their_seconds:.1f} s "
                f"({their_seconds / seconds:.1f}×)",
                flush=True,
            )


if __name__ == "__main__":
    main()
