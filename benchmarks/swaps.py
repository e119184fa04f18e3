"""Times a backend's cold start, and each change to the next checkpoint of the same model.

    python -m benchmarks.swaps transformers HuggingFaceTB/SmolLM2-135M device=cpu,dtype=float32

Each time ends with the first answer. The checkpoints are copies whose last weight differs.
"""

import argparse
import contextlib
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lighteval_batch.backends.held import HeldBackend
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.models.checkpoints import open_checkpoint
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Request

CHECKPOINTS = 8


def copies(model: str, scratch: Path) -> Iterator[Path]:
    checkpoint = open_checkpoint(model, "main", None, str(scratch))
    for step in range(CHECKPOINTS):
        folder = shutil.copytree(checkpoint.local_folder(weights=True), scratch / str(step))
        weights = folder / checkpoint.weight_files[-1]
        weights.chmod(0o644)
        with weights.open("r+b") as file:
            file.seek(-2, 2)
            file.write(bytes([step]))
        yield folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "backend", "model", "model_args":
        parser.add_argument(name)
    options, seconds = parser.parse_args(), []
    request = Request(np.arange(5, 9, dtype=np.int32), [np.array([9], np.int32)])
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(HeldBackend()) as held:
        for folder in list(copies(options.model, Path(scratch))):
            model_args = f"model_name={folder},{options.model_args}"
            config = ModelEntry(backend=options.backend, model_args=model_args).model_args
            files = ModelFiles(config, scratch)
            files.pins()  # as planning has done
            start = time.perf_counter()
            held.serving(config, files, None).answer(iter([request]), lambda *_: None)
            seconds.append(time.perf_counter() - start)
    cold, swap = seconds[0], statistics.median(seconds[1:])
    print(f"cold start {cold:.2f} s, median swap {swap:.2f} s ({swap / cold:.1%})")


if __name__ == "__main__":
    main()
