"""vLLM's side of the calls."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

# Replicas would race for one port, or take each other for ranks of one engine.
for _name in [name for name in os.environ if name == "VLLM_PORT" or name.startswith("VLLM_DP_")]:
    del os.environ[_name]
os.environ["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"  # for the spare position, which is never read
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # a shard stays within one node
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")

import torch
from vllm import AsyncEngineArgs, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from lighteval_batch.backends.engines.messages import NewTokens, Ready, RefusedError, Scores, Setup
from lighteval_batch.errors import InputError

# A step's prompt log-probabilities take memory that vLLM's profiling can miss.
STEP_TOKENS = 2048
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens"}


def argument_names() -> list[str]:
    return [field.name for field in fields(AsyncEngineArgs)]


def engine_arguments(setup: Setup) -> dict[str, Any]:
    defaults: dict[str, Any] = {"max_num_batched_tokens": max(STEP_TOKENS, setup.batch_size)}
    # With images off, no tower is loaded, and a step need not have room for a whole video.
    defaults |= {"disable_log_stats": True, "language_model_only": True}
    if setup.adapter:
        rank = json.loads(Path(setup.adapter, "adapter_config.json").read_bytes())["r"]
        defaults["max_lora_rank"] = min((r for r in _LORA_RANKS if r >= rank), default=rank)
    fixed: dict[str, Any] = {
        "model": setup.weights,
        "tokenizer": setup.tokenizer,
        "dtype": setup.dtype,
        "max_model_len": setup.window + 1,
        "tensor_parallel_size": setup.tp_size,
        "pipeline_parallel_size": setup.pp_size,
        "max_num_seqs": setup.batch_size,
        "trust_remote_code": setup.trust_remote_code,
        "generation_config": "vllm",
        "max_logprobs": -1,
        "enable_lora": bool(setup.adapter),
    }
    if setup.config_changes:
        fixed["hf_overrides"] = (setup.arguments.get("hf_overrides") or {}) | setup.config_changes
    return defaults | setup.arguments | fixed


def _adapter_request(number: int, folder: str) -> LoRARequest:
    return LoRARequest(f"adapter-{number}", number, folder)


class VllmEngine:
    """The `Engine` that vLLM runs."""

    def __init__(self, setup: Setup) -> None:
        if current_platform.is_cpu() != (setup.device == "cpu"):
            raise InputError(
                f"The model was planned for the device {setup.device}, and this build of vLLM runs "
                f"on {current_platform.device_type or 'none that it finds'}."
            )
        self.loop = asyncio.new_event_loop()
        self._llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**engine_arguments(setup)))
        self._adapter: Any = setup.adapter and _adapter_request(1, setup.adapter)
        self._end_tokens = setup.end_tokens
        cache = self._llm.vllm_config.cache_config
        self.ready = Ready(
            engine=f"vllm {version('vllm')}",
            device="cpu" if setup.device == "cpu" else torch.cuda.get_device_name(),
            cache_tokens=cache.kv_cache_size_tokens or cache.num_gpu_blocks * cache.block_size,
            state_step=cache.prefix_match_unit or cache.block_size,
            state_overhang=1,
        )

    async def score(
        self, name: str, tokens: list[int], start: int, candidates: list[int]
    ) -> Scores:
        settings: dict[str, Any] = {"max_tokens": 1, "temperature": 0}
        if start < len(tokens):
            settings |= {"prompt_logprobs": 1, "prompt_logprob_start": start - 1}
            settings["skip_reading_prefix_cache"] = False
        outputs = self._outputs(name, tokens, logprob_token_ids=candidates, **settings)
        *_, output = [output async for output in outputs]
        [last] = output.outputs
        if not last.token_ids:
            raise RefusedError(f"It ended with {last.finish_reason!r}.")
        rows = [output.prompt_logprobs[at] for at in range(start, len(tokens))]
        scored = [row[token].logprob for row, token in zip(rows, tokens[start:], strict=True)]
        return Scores(
            logprobs=scored,
            # Not by rank, which is 2 for both tokens of a tie.
            greedy=scored == [max(token.logprob for token in row.values()) for row in rows],
            candidates=[last.logprobs[0][token].logprob for token in candidates],
            likeliest=last.token_ids[0],
            cached=output.num_cached_tokens or 0,
        )

    async def generate(
        self, name: str, tokens: list[int], decoding: dict[str, Any]
    ) -> AsyncIterator[NewTokens]:
        settings = {_RENAMED.get(key, key): value for key, value in decoding.items()}
        settings |= {"ignore_eos": True, "stop_token_ids": self._end_tokens, "logprobs": 0}
        stream = self._outputs(name, tokens, output_kind=RequestOutputKind.DELTA, **settings)
        async for output in stream:
            [news] = output.outputs
            steps = zip(news.token_ids, news.logprobs or [], strict=True)
            yield NewTokens(
                tokens=list(news.token_ids),
                logprobs=[step[token].logprob for token, step in steps],
                finish=news.finish_reason,
                cached=output.num_cached_tokens or 0,
            )

    async def abort(self, name: str) -> None:
        await self._llm.abort(name)

    async def swap(self, folder: str) -> None:
        # The pause ends aborted calls and resets the prefix cache, or raises. Only then may the
        # reload borrow that cache's memory, without which a full GPU has no room for it.
        await self._llm.pause_generation(clear_cache=True)
        if self._adapter:
            await self._swap_adapter(folder)
        else:
            await self._llm.collective_rpc("reload_weights", kwargs={"weights_path": folder})
        await self._llm.resume_generation()

    async def _swap_adapter(self, folder: str) -> None:
        number = self._adapter.lora_int_id
        await self._llm.remove_lora(number)
        self._adapter = _adapter_request(number + 1, folder)
        if not await self._llm.add_lora(self._adapter):
            raise RuntimeError("The adapter was not loaded.")

    def shutdown(self) -> None:
        self._llm.shutdown()

    async def _outputs(self, name: str, tokens: list[int], **settings: Any) -> AsyncIterator[Any]:
        try:
            parameters = SamplingParams(detokenize=False, **settings)
            prompt = tokens_input(tokens)
            async for output in self._llm.generate(
                prompt, parameters, name, lora_request=self._adapter
            ):
                yield output
        except (ValueError, VLLMValidationError) as error:
            raise RefusedError(str(error)) from error


start = VllmEngine
