"""SGLang's side of the calls."""

import json
import os
import socket
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

os.environ["SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"] = "1"  # for the spare positions
os.environ["SGLANG_RETURN_ORIGINAL_LOGPROB"] = "1"  # before the temperature, as on other backends
os.environ.setdefault("SGLANG_HOST_IP", "127.0.0.1")  # a shard stays within one node

import torch
from sglang import Engine
from sglang.srt.managers.io_struct import UpdateWeightFromDiskReqInput
from sglang.srt.server_args import ServerArgs

from lighteval_batch.backends.engines.hybrids import sglang_chunk_step
from lighteval_batch.backends.engines.messages import NewTokens, Ready, RefusedError, Scores, Setup
from lighteval_batch.backends.engines.sglang_penalties import NAMES, Penalties
from lighteval_batch.errors import InputError

# SGLang keeps the last positions of its window for itself. They are never read.
SPARE_POSITIONS = 8
STEP_TOKENS = 4096
_ADAPTER = "adapter"
# The cache can be flushed only once the calls that were aborted have ended.
_DRAIN_SECONDS = 60


def argument_names() -> list[str]:
    return list(ServerArgs.__struct_fields__)


def engine_arguments(setup: Setup) -> dict[str, Any]:
    fixed = {
        "model_path": setup.weights,
        "tokenizer_path": setup.tokenizer,
        "dtype": setup.dtype,
        "device": setup.device,
        "context_length": setup.window + SPARE_POSITIONS,
        "tp_size": setup.tp_size,
        "pp_size": setup.pp_size,
        "max_running_requests": setup.batch_size,
        "trust_remote_code": setup.trust_remote_code,
        "incremental_streaming_output": True,
        "enable_custom_logit_processor": True,
        "nccl_port": _free_port(),
    }
    if setup.adapter:
        fixed |= {"enable_lora": True, "lora_paths": {_ADAPTER: setup.adapter}}
    if setup.config_changes:
        given = setup.arguments.get("json_model_override_args") or {}
        changes = (json.loads(given) if isinstance(given, str) else given) | setup.config_changes
        fixed["json_model_override_args"] = json.dumps(changes)
    return {"chunked_prefill_size": STEP_TOKENS} | setup.arguments | fixed


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _check(has_worked: bool, message: str) -> None:
    """SGLang returns a failure where others raise it."""
    if not has_worked:
        raise RuntimeError(message)


class SglangEngine:
    """The `Engine` that SGLang runs."""

    def __init__(self, setup: Setup) -> None:
        # Or a convolution's state would be rounded to bfloat16, whatever the model's dtype.
        if setup.dtype != "auto":
            os.environ.setdefault("SGLANG_MAMBA_CONV_DTYPE", setup.dtype)
        self._llm = Engine(**engine_arguments(setup))
        # SGLang would take float16 by itself, and its answers would be stored as bfloat16's.
        is_bfloat16_on_gpu = (setup.device, setup.dtype) == ("cuda", "bfloat16")
        if is_bfloat16_on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise InputError("This GPU has no bfloat16. Set dtype=float16 in model_args.")
        self.loop = self._llm.loop
        self._adapter = setup.adapter and _ADAPTER
        self._end_tokens = setup.end_tokens
        info = self._llm.get_server_info()
        settings = vars(self._llm.tokenizer_manager.model_config.hf_text_config)
        is_chunked = info["mamba_radix_cache_strategy"].startswith("extra_buffer")
        self.ready = Ready(
            engine=f"sglang {version('sglang')}",
            device="cpu" if setup.device == "cpu" else torch.cuda.get_device_name(),
            cache_tokens=info["max_total_num_tokens"],
            state_step=sglang_chunk_step(settings, info["page_size"]) if is_chunked else 1,
            state_overhang=0,
        )

    async def score(
        self, name: str, tokens: list[int], start: int, candidates: list[int]
    ) -> Scores:
        options: dict[str, Any] = {"token_ids_logprob": candidates}
        if start < len(tokens):
            options |= {"logprob_start_len": start - 1, "top_logprobs_num": 1}
        try:
            output = await self._call(
                name, tokens, {"max_new_tokens": 1, "temperature": 0}, options
            )
        except ValueError as error:
            raise RefusedError(str(error)) from error
        meta = output["meta_info"]
        if not output["output_ids"]:
            raise RefusedError(str(meta["finish_reason"]))
        # Each entry is (log-probability, token, text). The first is the context's last token.
        scored = meta["input_token_logprobs"][1:] if start < len(tokens) else []
        best = meta["input_top_logprobs"][1:] if scored else []
        assert len(scored) == len(tokens) - start
        return Scores(
            logprobs=[entry[0] for entry in scored],
            greedy=[top[0][1] for top in best] == tokens[start:],
            candidates=[entry[0] for entry in meta["output_token_ids_logprobs"][0]],
            likeliest=output["output_ids"][0],
            cached=meta["cached_tokens"],
        )

    async def generate(
        self, name: str, tokens: list[int], decoding: dict[str, Any]
    ) -> AsyncIterator[NewTokens]:
        settings = decoding | {"top_k": decoding["top_k"] or -1, "stop_token_ids": self._end_tokens}
        settings["sampling_seed"] = settings.pop("seed")
        options: dict[str, Any] = {"stream": True}
        if settings["repetition_penalty"] != 1:
            settings["custom_params"] = {key: settings.pop(key) for key in NAMES}
            options["custom_logit_processor"] = Penalties.to_str()
        try:
            async for output in await self._call(name, tokens, settings, options):
                meta = output["meta_info"]
                steps = meta.get("output_token_logprobs", [])
                yield NewTokens(
                    tokens=list(output["output_ids"]),
                    logprobs=[step[0] for step in steps],
                    finish=meta["finish_reason"] and meta["finish_reason"]["type"],
                    cached=meta.get("cached_tokens", 0),
                )
        except ValueError as error:
            raise RefusedError(str(error)) from error

    async def abort(self, name: str) -> None:
        self._llm.tokenizer_manager.abort_request(name)

    async def swap(self, folder: str) -> None:
        manager = self._llm.tokenizer_manager
        flushed = await manager.flush_cache(timeout_s=_DRAIN_SECONDS)
        _check(flushed.success, f"The prefix cache was not flushed. {flushed.message}")
        if self._adapter:
            unloaded = await self._llm.async_unload_lora_adapter(self._adapter)
            _check(unloaded.success, unloaded.error_message)
            loaded = await self._llm.async_load_lora_adapter(self._adapter, folder)
            _check(loaded.success, loaded.error_message)
        else:
            # The engine's own method cannot be called while its loop runs.
            update = UpdateWeightFromDiskReqInput(model_path=folder)
            has_worked, message, _ = await manager.update_weights_from_disk(update)
            _check(has_worked, message)

    def shutdown(self) -> None:
        self._llm.shutdown()

    async def _call(
        self, name: str, tokens: list[int], settings: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        return await self._llm.async_generate(
            input_ids=tokens,
            sampling_params=settings,
            return_logprob=True,
            lora_path=self._adapter,
            rid=name,
            **options,
        )


start = SglangEngine
