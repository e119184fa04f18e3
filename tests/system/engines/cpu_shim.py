"""Lets the makers' CUDA wheels of vLLM and SGLang run on a CPU. For tests only.

install.sh loads it through a .pth file, so that it also reaches the
engines' subprocesses. Nothing is patched until the engine is imported.
"""

import importlib.machinery
import importlib.util
import os
import sys
import tempfile

for key, value in {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_CPU_OMP_THREADS_BIND": "0|1|0|1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}.items():
    os.environ.setdefault(key, value)

PATCHES = {}


def after_import(name):
    return lambda patch: PATCHES.setdefault(name, patch)


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        patch = PATCHES.pop(name, None)
        if patch is None:
            return None
        spec = importlib.util.find_spec(name)
        PATCHES[name] = patch
        if spec is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), patch(module))
        return spec


sys.meta_path.insert(0, Finder)


@after_import("vllm.platforms.cpu")
def _(module):
    # Use the Triton-free model runner, which vLLM keeps for non-x86 CPUs.
    platform = module.CpuPlatform
    platform.get_cpu_architecture = classmethod(lambda cls: module.CpuArchEnum.OTHER)
    platform.import_kernels = classmethod(lambda cls: None)


@after_import("vllm._cpu_ops")
def _(module):
    import torch
    import vllm_cpu_kernels

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    torch.ops._C.gelu_new = torch.ops._C.gelu_fast = torch.ops._C.gelu_quick = None  # never called
    torch.ops._C.compute_slot_mapping_kernel_impl = vllm_cpu_kernels.slots_by_row
    torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1)
    torch.ops._C.fused_gumbel_argmax = vllm_cpu_kernels.seeded_draws
    for name in vllm_cpu_kernels.KERNELS:
        setattr(module, name, getattr(vllm_cpu_kernels, name))


@after_import("vllm.model_executor.custom_op")
def _(module):
    module.CustomOp.enabled = classmethod(lambda cls: False)  # vLLM's own torch versions


@after_import("sglang.srt.distributed.device_communicators.pynccl")
def _(module):
    # A CUDA build of torch brings NCCL, which SGLang uses unless it fails to load.
    def absent(path):
        raise OSError("NCCL needs a GPU")

    module.NCCLLibrary = absent


@after_import("sglang.srt.environ")
def _(module):
    # SGLang imports its kernels by name but, without Intel AMX, runs its own torch versions.
    def missing(name):
        if name.startswith("__"):
            raise AttributeError(name)

        def fail(*args, **kwargs):
            raise NotImplementedError(f"sgl_kernel.{name} has no CPU stand-in")

        return fail

    stub = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec("sgl_kernel", None, is_package=True)
    )
    stub.__getattr__ = missing
    sys.modules["sgl_kernel"] = sys.modules["sgl_kernel.mamba"] = stub


@after_import("sglang.srt.layers.attention.mamba.causal_conv1d")
def _(module):
    import torch

    ops = torch.ops.sgl_kernel
    ops.fused_sigmoid_gating_delta_rule_update_cpu = ops.fused_gdn_gating_cpu = None  # never called

    def scan(x, weight, bias, *, conv_states, query_start_loc, cache_indices, **options):
        assert options["activation"] is None, "only LFM2's convolution"
        out, starts = torch.empty_like(x), query_start_loc.tolist()
        for row, slot in enumerate(cache_indices.tolist()):
            span, state = slice(*starts[row : row + 2]), conv_states[slot]
            before = state if options["has_initial_state"][row] else torch.zeros_like(state)
            seen = torch.cat([before.to(x.dtype), x[:, span]], 1)
            out[:, span] = torch.nn.functional.conv1d(seen, weight[:, None], bias, groups=len(x))
            state.copy_(seen[:, -state.shape[1] :])
        return out

    def step(x, states, weight, *, bias, activation, conv_state_indices, **_):
        rows = torch.arange(len(x) + 1)
        where = {"query_start_loc": rows, "cache_indices": conv_state_indices}
        options = {"activation": activation, "has_initial_state": [True] * len(x)}
        return scan(x.T, weight, bias, conv_states=states, **where, **options).T

    module._causal_conv1d_fn_triton, module._causal_conv1d_update_triton = scan, step


@after_import("sglang.kernels.ops.sampling.murmur_hash")
def _(module):
    import torch

    def noise(seeds, positions, columns):  # for sampling_seed; not the numbers a GPU draws
        rngs = (
            torch.Generator().manual_seed(hash(key))
            for key in zip(seeds.tolist(), positions.tolist(), strict=False)
        )
        return torch.stack([torch.randint(2**32, columns.shape, generator=rng) for rng in rngs])

    module.murmur_hash32 = noise


@after_import("sglang.srt.lora.layers")
def _(module):
    import torch

    def unpinned(make):  # only an accelerator has pinned memory
        return lambda *args, pin_memory=False, **kwargs: make(*args, **kwargs)

    for name in "tensor", "zeros", "empty", "arange":
        setattr(torch, name, unpinned(getattr(torch, name)))
    torch.Tensor.pin_memory = lambda tensor: tensor


@after_import("sglang.srt.entrypoints.engine")
def _(module):
    start = module.Engine.__init__

    def init(self, *args, **kwargs):  # a restarted engine must not meet in the last one's file
        os.environ["CPU_SHIM_RUN"] = os.urandom(8).hex()
        start(self, *args, **kwargs)

    module.Engine.__init__ = init


@after_import("sglang.srt.distributed.bootstrap")
def _(module):
    # torch's TCP store listens on every interface, so the ranks meet in a file.
    run = os.environ.get("CPU_SHIM_RUN", os.getppid())
    module._resolve_dist_init_method = lambda *, dist_port: (
        f"file://{tempfile.gettempdir()}/sglang_dist_{run}_{dist_port}"
    )
