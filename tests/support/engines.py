"""What the tests on the real vLLM and SGLang share."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import urllib.request

import numpy as np
import pytest

from lighteval_batch.requests import Decoding, Request
from tests.support.clusters import wait_until
from tests.support.plain_answers import tokens
from tests.support.tiny_models import VOCABULARY

ENGINES = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("vllm", "sglang")]
SERVED = pytest.param("endpoint", marks=pytest.mark.vllm)
_ON_CPU = {
    "transformers": {},
    "vllm": {"enforce_eager": True, "block_size": 32, "max_num_batched_tokens": 512},
    "sglang": {"attention_backend": "torch_native", "max_total_tokens": 8192},
}
# The engines' attention needs heads of at least this size.
WIDE = {"hidden_size": 128, "intermediate_size": 64, "initializer_range": 0.15}
# The hybrid that needs the fewest kernels, with two sizes that its published configs repeat.
HYBRID = WIDE | {"architecture": "lfm2", "conv_dim": 128, "block_dim": 128}


def cpu_arguments(backend, model):
    return {"model_name": str(model), "device": "cpu", "dtype": "float32"} | _ON_CPU[backend]


def branching_requests():
    """Two sets of shots, each with questions that have choices of several tokens, or generate."""
    generator = np.random.default_rng(0)

    def text(length):
        return tokens(generator.integers(2, VOCABULARY, length))

    requests = []
    for shots in text(203), text(128):
        for length in 1, 30, 49, 70:
            context = np.concatenate([shots, text(length)])
            requests.append(Request(context, [text(size) for size in (1, 3, 9, 20)]))
            requests += [Request(context, decoding=Decoding(size)) for size in (2, 5)]
    return requests


@contextlib.contextmanager
def model_arguments(backend, model):
    """For the endpoint backend, a real vLLM server runs meanwhile."""
    if backend != "endpoint":
        yield cpu_arguments(backend, model)
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(model)]
    command += ["--host=127.0.0.1", f"--port={port}", "--served-model-name=served"]
    command += ["--dtype=float32", "--enforce-eager", "--block-size=32"]
    command += ["--max-num-batched-tokens=512", "--disable-uvicorn-access-log"]
    server = subprocess.Popen(command, start_new_session=True)

    def is_up():
        assert server.poll() is None
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    try:
        wait_until(is_up)
        url = f"http://127.0.0.1:{port}/v1"
        yield {
            "model_name": "served",
            "base_url": url,
            "api": "completions",
            "tokenizer": str(model),
        }
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
