"""Model configs, under lighteval's names and keys."""

import os
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, override

from pydantic import AliasChoices, BeforeValidator, Field, PositiveInt, ValidationInfo

from lighteval_batch.config.fields import ALREADY_RESOLVED, Config, Location, Passthrough
from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.ignored_keys import (
    IgnoredByTransformers,
)
from lighteval_batch.config.parsing.model_args import expand_model_args
from lighteval_batch.config.parsing.text import absolute

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Tag = Annotated[str, Field(min_length=1)]
# The validation context for a config that was stored after its paths had been resolved.


def is_glob(source: str) -> bool:
    return "*" in source or "?" in source


def _spelt_out(dtype: Any) -> Any:
    """Returns a dtype's full name, given an engine's short name or a torch.dtype."""
    name = str(dtype).removeprefix("torch.")
    if name in ("4bit", "8bit"):
        raise ValueError(
            f"{name} is a quantization. Leave dtype out and name a quantized checkpoint, or set "
            f"model_loading_kwargs: {{quantization_config: {{quant_method: bitsandbytes, "
            f"load_in_{name}: true}}}} for transformers, or the engine's own key 'quantization'"
        )
    return {"half": "float16", "float": "float32"}.get(name, dtype if name == dtype else name)


def _resolve_source(source: Any, info: ValidationInfo) -> Any:
    """Makes a model's path absolute. A folder that exists wins over a Hub id of its spelling."""
    if isinstance(source, os.PathLike):
        return os.path.abspath(source)
    if not isinstance(source, str) or not source or info.context == ALREADY_RESOLVED:
        return source
    is_path = source.startswith((".", "~")) or is_glob(source) or source.count("/") > 1
    return absolute(source) if is_path or os.path.isdir(absolute(source)) else source


Source = Annotated[str, Field(min_length=1), BeforeValidator(_resolve_source)]


THINK_TAGS = "<think>", "</think>"


class ModelConfig(Config):
    BACKEND: ClassVar[str]
    # These keys say where a model is and how it runs. They cannot change an answer.
    NOT_IN_MODEL_HASH: ClassVar[set[str]] = {
        "model_name",
        "revision",
        "subfolder",
        "tokenizer",
        "tokenizer_revision",
        "cache_dir",
        "device",
        "batch_size",
        "tp_size",
        "dp_size",
        "remove_reasoning_tags",
    }

    model_name: Source
    """A Hub id, a folder or an fsspec URL. With `*` or `?`, one model for each match."""
    revision: str = "main"
    """A Hub branch, tag or commit. Planning pins it to a commit."""
    subfolder: str | None = None
    """The folder inside the repository that holds the model."""
    tokenizer: Source | None = None
    """Where the tokenizer is. Default: with the weights."""
    tokenizer_revision: str = "main"
    """The Hub revision of `tokenizer`."""
    dtype: Annotated[Dtype, BeforeValidator(_spelt_out)] = "auto"
    """`auto` is float32 on a CPU. On a GPU it is the checkpoint's with transformers, and
    bfloat16 with vLLM and SGLang, though SGLang keeps a checkpoint's float16."""
    device: Literal["cuda", "cpu", "auto"] = "auto"
    """`cpu` leaves GPUs unused, `cuda` needs them, and `auto` uses them where there are any."""
    max_length: Annotated[int, Field(ge=2)] | None = Field(
        None, validation_alias=AliasChoices("max_length", "max_model_length")
    )
    """The window in tokens. Also `max_model_length`. Default: the model's own, else 2048."""
    system_prompt: str | None = None
    """Opens every prompt."""
    override_chat_template: bool | None = None
    """Whether to use the chat template. Default: when the tokenizer has one."""
    chat_template_kwargs: Passthrough = {}
    """Variables for the chat template, such as `{enable_thinking: false}`."""
    reasoning_tags: tuple[Tag, Tag] = THINK_TAGS
    """The tags around thoughts, which are left out of scoring. A chat model's own markers are
    found by themselves, and written as these."""
    remove_reasoning_tags: bool = True
    """`false` scores thoughts with the answer."""
    add_special_tokens: bool = True
    """Let the tokenizer add its start token."""
    skip_special_tokens: bool = True
    """Leave special tokens out of generated text."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the model."""
    generation_parameters: GenerationParameters = Field(default_factory=GenerationParameters)
    """Settings for every task; a task entry can override them."""
    tp_size: PositiveInt = Field(
        1, validation_alias=AliasChoices("tp_size", "tensor_parallel_size")
    )
    """GPUs for one copy of the model. transformers spreads its layers over them; with vLLM and
    SGLang it must divide the attention heads. Also `tensor_parallel_size`."""
    dp_size: PositiveInt = Field(1, validation_alias=AliasChoices("dp_size", "data_parallel_size"))
    """Copies of the model in one shard: workers, each with its own engine and GPUs. Also
    `data_parallel_size`."""
    batch_size: PositiveInt | None = None
    """The most sequences generated at once. Default: what fits."""
    cache_dir: Location | None = None
    """This model's prediction cache, where the manifest names none."""

    @classmethod
    def from_args(cls, model_args: str) -> Self:
        return cls.parse(expand_model_args(model_args), "model_args")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_args(os.fspath(path))

    @property
    def gpus_per_replica(self) -> int:
        return self.tp_size

    @property
    def gpus_per_shard(self) -> int:
        return self.gpus_per_replica * self.dp_size

    @property
    def is_sweep(self) -> bool:
        return is_glob(self.model_name)

    @property
    def asks_for_chat(self) -> bool:
        """Whether the config asks for chat prompts, as against merely having a chat template."""
        return bool(self.override_chat_template)

    @property
    def refusals_are_answers(self) -> bool:
        return False

    @property
    def has_tokenizer(self) -> bool:
        return True

    @property
    def adapter(self) -> tuple[str, str] | None:
        """The source and revision of a LoRA adapter."""
        return None

    def is_greedy(self, temperature: float) -> bool:
        """Whether the model always gives the same answer to a request of this temperature."""
        return not temperature

    def gpu_dtype(self, stored: str | None) -> str:
        """Returns what `auto` means on a GPU, given the checkpoint's dtype."""
        return stored if stored and stored in get_args(Dtype) else "float32"

    def answer_settings(self) -> dict[str, Any]:
        """Returns the settings that can change an answer.

        Defaults are left out, so that a new key keeps old caches.
        """
        return self.model_dump(mode="json", exclude=self.NOT_IN_MODEL_HASH, exclude_defaults=True)

    def weights_id(self, sha: str) -> str:
        """Returns what tells its weights from all others in results, given their hash."""
        return sha

    def passed_on(self) -> dict[str, Any]:
        """Returns the settings that go to the engine unread, and may change an answer."""
        return {}


class TransformersModelConfig(IgnoredByTransformers, ModelConfig):
    BACKEND = "transformers"

    model_loading_kwargs: Passthrough = {}
    """Passed to `AutoModelForCausalLM.from_pretrained`."""

    @override
    def passed_on(self) -> dict[str, Any]:
        return self.model_loading_kwargs
