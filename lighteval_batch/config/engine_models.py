"""Model configs of vLLM and SGLang. A key that is not declared here goes to the engine."""

import difflib
from typing import Annotated, Any, ClassVar, Self, override

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.ignored_keys import (
    IgnoredByEngines,
    IgnoredByVllm,
)
from lighteval_batch.config.models import ModelConfig, Source
from lighteval_batch.config.parsing.text import Text, located, with_json_types
from lighteval_batch.errors import InputError

_YAML_BOOLEANS = "yes", "no", "on", "off"
_SLIP_LIKENESS = 0.94


def _only_item(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class EngineModelConfig(IgnoredByEngines, ModelConfig):
    model_config = ConfigDict(extra="allow")

    NOT_IN_MODEL_HASH = ModelConfig.NOT_IN_MODEL_HASH | {
        *("pp_size", "lora_path", "lora_revision", "seed", "start_timeout", "stall_timeout"),
        *("cpu_offload_gb", "disable_custom_all_reduce", "download_dir"),
    }
    # Engine arguments that are set from other keys, or that scoring depends on.
    RESERVED: ClassVar[set[str]]

    max_length: Annotated[int, Field(ge=2)] | None = Field(
        None,
        validation_alias=AliasChoices(
            "max_length", "max_model_length", "max_model_len", "context_length"
        ),
    )
    """The window in tokens. Also `max_model_length`, `max_model_len` or `context_length`. Default:
    the model's own."""
    batch_size: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("batch_size", "max_num_seqs", "max_running_requests")
    )
    """The most sequences that the engine runs at once. Also `max_num_seqs` or
    `max_running_requests`. Default: 256."""
    pp_size: PositiveInt = Field(
        1, validation_alias=AliasChoices("pp_size", "pipeline_parallel_size")
    )
    """Pipeline stages of one copy of the model, each on `tp_size` GPUs. Also
    `pipeline_parallel_size`."""
    lora_path: Annotated[Source | None, BeforeValidator(_only_item)] = Field(
        None, validation_alias=AliasChoices("lora_path", "lora_paths", "lora_local_path")
    )
    """One LoRA adapter for every request: a Hub id, a folder or an fsspec URL. Its content is in
    the model hash. Also `lora_paths` or `lora_local_path`."""
    lora_revision: str = "main"
    """The Hub revision of `lora_path`."""
    seed: NonNegativeInt | None = Field(None, validation_alias=AliasChoices("seed", "random_seed"))
    """The default of `generation_parameters.seed`. Also `random_seed`."""
    start_timeout: PositiveFloat = 1800
    """Seconds without a line in its log after which an engine that is starting counts as hung."""
    stall_timeout: PositiveFloat = 300
    """Seconds without a token or an answer after which the engine counts as hung."""

    @classmethod
    @override
    def _check_other_key(cls, key: str, valid: set[str]) -> None:
        if key in cls.RESERVED:
            message = f"{key!r} cannot be passed to the engine: lighteval-batch sets it."
            raise InputError(located(key, message))
        if key in GenerationParameters.model_fields and key != "block_size":
            raise InputError(located(key, f"{key!r} belongs in generation_parameters."))
        # Engines have names such as ubatch_size and dcp_size, which only they can judge.
        as_long = {name for name in valid if len(name) >= len(key)}
        if difflib.get_close_matches(key.lower(), as_long, cutoff=_SLIP_LIKENESS):
            super()._check_other_key(key, valid)

    @model_validator(mode="after")
    def _settle(self) -> Self:
        for key, value in self.engine_arguments.items():
            if isinstance(value, Text) and not value.quoted and value.lower() in _YAML_BOOLEANS:
                message = f"{key}: Write true or false, or put quotes around {value} if it is text."
                raise InputError(located(value, message))
        self.engine_arguments.update(with_json_types(self.engine_arguments))
        if self.seed is not None and self.generation_parameters.seed is None:
            seeded = self.generation_parameters.model_copy(update={"seed": self.seed})
            self.generation_parameters = seeded
        return self

    @property
    def engine_arguments(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    @property
    @override
    def gpus_per_replica(self) -> int:
        return self.tp_size * self.pp_size

    @property
    @override
    def adapter(self) -> tuple[str, str] | None:
        return (self.lora_path, self.lora_revision) if self.lora_path else None

    @override
    def passed_on(self) -> dict[str, Any]:
        return {
            k: value
            for k, value in self.engine_arguments.items()
            if k not in self.NOT_IN_MODEL_HASH
        }

    @override
    def gpu_dtype(self, stored: str | None) -> str:
        """Returns a 16-bit type, since the engines' fast kernels have no float32."""
        return "float16" if stored == "float16" else "bfloat16"


class VLLMModelConfig(IgnoredByVllm, EngineModelConfig):
    BACKEND = "vllm"
    NOT_IN_MODEL_HASH = EngineModelConfig.NOT_IN_MODEL_HASH | {
        *("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override"),
        *("max_num_batched_tokens", "block_size", "enable_prefix_caching", "enforce_eager"),
        *("enable_chunked_prefill", "async_scheduling", "distributed_executor_backend"),
        *("enable_expert_parallel", "disable_log_stats", "use_tqdm_on_load"),
    }
    RESERVED = {
        *("model", "generation_config", "override_generation_config", "logprobs_mode"),
        *("nnodes", "node_rank", "data_parallel_size_local", "data_parallel_rank"),
    }

    @override
    def gpu_dtype(self, stored: str | None) -> str:
        return "bfloat16"  # as in lighteval


class SGLangModelConfig(EngineModelConfig):
    BACKEND = "sglang"
    NOT_IN_MODEL_HASH = EngineModelConfig.NOT_IN_MODEL_HASH | {
        *("mem_fraction_static", "max_total_tokens", "chunked_prefill_size", "max_prefill_tokens"),
        *("page_size", "disable_radix_cache", "disable_cuda_graph", "cuda_graph_max_bs"),
        *("schedule_policy", "disable_overlap_schedule", "ep_size"),
        *("log_level", "watchdog_timeout"),
    }
    RESERVED = {
        *("model_path", "tokenizer_path", "incremental_streaming_output", "allow_auto_truncate"),
        *("preferred_sampling_params", "nccl_port", "base_gpu_id", "nnodes", "node_rank"),
    }
