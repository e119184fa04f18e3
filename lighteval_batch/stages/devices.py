"""Which GPUs and cores this process may use, found without torch."""

import os
import shutil
import subprocess
from functools import cache


def visible_gpus() -> list[str]:
    """Entries for CUDA_VISIBLE_DEVICES. They are names, not always numbers."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in named.split(",") if gpu.strip() not in ("", "-1")]
    return installed_gpus()


@cache
def installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    query = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if query.returncode else query.stdout.split()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
