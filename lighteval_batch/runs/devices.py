"""Which GPUs and cores this process may use, found without torch."""

import os
import re
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

# AMD's driver lists processors here, and gives each GPU a device file.
AMD_NODES, AMD_DEVICES = Path("/sys/class/kfd/kfd/topology/nodes"), Path("/dev/dri")
# ROCR's hides GPUs from HIP, which numbers the rest from 0, and reads CUDA's if it has none.
_CUDA, _HIP, _ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))
_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's compute capability


def has_gpus() -> bool:
    return bool((installed_gpus() or _is_told_of_amd()) and visible_gpus())


def visible_gpus() -> list[str]:
    """Returns entries for CUDA_VISIBLE_DEVICES. They are names, not always numbers."""
    is_amd = _is_told_of_amd()
    if is_amd and _HIP in os.environ:
        return _named_in(_HIP)
    if _CUDA in os.environ:
        return _named_in(_CUDA)
    return _numbers(len(_named_in(_ROCR))) if is_amd else installed_gpus()


def showing_only(gpus: list[str]) -> dict[str, str]:
    """Returns the environment variables that show a process only these of the visible GPUs."""
    return dict.fromkeys([_CUDA, _HIP] if _is_told_of_amd() else [_CUDA], ",".join(gpus))


@cache
def installed_gpus() -> list[str]:
    return _nvidia_gpus() or _amd_gpus()


def lacks_bfloat16() -> bool:
    """Tells whether any visible GPU is known to lack bfloat16."""
    capabilities = _ask_nvidia("compute_cap", f"--id={','.join(visible_gpus())}")
    majors = (capability.partition(".")[0] for capability in capabilities)
    return any(major.isdigit() and int(major) < _FIRST_WITH_BFLOAT16 for major in majors)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _is_told_of_amd() -> bool:
    """Tells whether AMD's variables apply here. Slurm may set those of every maker."""
    return (_HIP in os.environ or _ROCR in os.environ) and not _nvidia_gpus()


def _named_in(variable: str) -> list[str]:
    names = (gpu.strip() for gpu in os.environ[variable].split(","))
    return [name for name in names if name not in ("", "-1")]


def _numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


@cache
def _nvidia_gpus() -> list[str]:
    return _ask_nvidia("uuid")


def _ask_nvidia(field: str, *options: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options]
    query = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if query.returncode else query.stdout.split()


def _amd_gpus() -> list[str]:
    """Lists AMD's GPUs, if torch can use them: the driver also lists a laptop's graphics."""
    count = sum(map(_is_usable_amd_gpu, AMD_NODES.glob("*/properties")))
    return _numbers(count) if count and _torch_has_rocm() else []


def _is_usable_amd_gpu(properties: Path) -> bool:
    try:
        device = re.search(r"drm_render_minor (\d+)", properties.read_text())
    except OSError:  # it is another job's or container's
        return False
    return bool(device and os.access(AMD_DEVICES / f"renderD{device[1]}", os.R_OK | os.W_OK))


def _torch_has_rocm() -> bool:
    builds = metadata.distributions(name="torch")
    return any(build.locate_file("torch/lib/libtorch_hip.so").exists() for build in builds)
