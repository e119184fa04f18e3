"""The keys of lighteval's configs that are accepted here and have no effect.

Each class is mixed into the config that takes its keys. They are checked for their type, and left
out of every dump, so they reach no hash and no engine.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field


def _why(reason: str = "has no effect") -> Any:
    return Field(exclude=True, description=f"Accepted from lighteval's configs; {reason}.")


_AS_THERE = _why("has no effect, as there")
_NO_BEAMS = _why("has no effect without beam search")


class IgnoredInGeneration(BaseModel, defer_build=True):
    num_blocks: Annotated[int | None, _why()] = None
    block_size: Annotated[int | None, _why()] = None
    cache_implementation: Annotated[str | None, _why()] = None
    early_stopping: Annotated[bool | None, _NO_BEAMS] = None
    length_penalty: Annotated[float | None, _NO_BEAMS] = None


class IgnoredByTransformers(BaseModel, defer_build=True):
    model_parallel: Annotated[
        bool | None, _why("`tp_size` says over how many GPUs a model spreads")
    ] = None
    compile: Annotated[bool | None, _why()] = None
    continuous_batching: Annotated[bool | None, _why("batching is always continuous")] = None
    pairwise_tokenization: Annotated[
        bool | None, _why("each side is always tokenized on its own, as there")
    ] = None
    multichoice_continuations_start_space: Annotated[bool | None, _AS_THERE] = None


class IgnoredByEngines(BaseModel, defer_build=True):
    pairwise_tokenization: Annotated[
        bool | None, _why("each side is always tokenized on its own")
    ] = None
    skip_tokenizer_init: Annotated[bool | None, _why("the engine is always given tokens")] = None


class IgnoredByVllm(BaseModel, defer_build=True):
    swap_space: Annotated[float | None, _why("vLLM has no swap space")] = None
    is_async: Annotated[bool | None, _why("the engine always runs asynchronously")] = None
    multichoice_continuations_start_space: Annotated[bool | None, _AS_THERE] = None


@dataclass(kw_only=True)
class IgnoredByPipeline:
    """The ignored fields of `PipelineParameters`. Each is also a flag of lighteval's commands."""

    job_id: int | str = 0
    dataset_loading_processes: int = 1
    load_tasks_multilingual: bool = False
    cot_prompt: str | None = None
