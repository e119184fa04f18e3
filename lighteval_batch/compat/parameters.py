"""lighteval's PipelineParameters, and the manifest that they stand for."""

import ast
import os
import sys
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from types import ModuleType
from typing import Any

from lighteval_batch.config.ignored_keys import (
    IgnoredByPipeline,
)
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.parsing.model_args import expand_model_args
from lighteval_batch.config.task_entries import IMPORTED
from lighteval_batch.config.task_files import tasks_location
from lighteval_batch.errors import InputError


class ParallelismManager(Enum):
    """lighteval's choice of a launcher.

    Only SLURM and KUBERNETES change anything: the model's config chooses the backend.
    """

    ACCELERATE = auto()
    VLLM = auto()
    SGLANG = auto()
    OPENAI = auto()
    TGI = auto()
    CUSTOM = auto()
    NONE = auto()
    SLURM = auto()
    KUBERNETES = auto()


_KINDS = {ParallelismManager.SLURM: "slurm", ParallelismManager.KUBERNETES: "kubernetes"}


@dataclass
class PipelineParameters(IgnoredByPipeline):
    """The settings of a `Pipeline` that belong to neither its model nor its outputs."""

    launcher_type: ParallelismManager = ParallelismManager.NONE
    _: KW_ONLY
    custom_tasks_directory: Any = None  # a file, a folder, a module or a module's name
    max_samples: int | None = None
    num_fewshot_seeds: int = 1
    bootstrap_iters: int = 1000
    remove_reasoning_tags: bool = True
    reasoning_tags: str | list[tuple[str, str]] | None = None
    datasets_dir: str | os.PathLike[str] | None = None
    shards: int = 1
    executor: dict[str, Any] = field(default_factory=dict)  # the manifest's keys, but for `kind`
    judge: ModelConfig | None = None
    allow_code_execution: bool = False
    load_responses_from_details_date_id: str | None = None

    def manifest_keys(self, backend: str, model_args: Any, tasks: Any) -> dict[str, Any]:
        if self.load_responses_from_details_date_id:
            raise InputError(
                "Answers cannot be loaded from details, and need not be: leave that option out, "
                "and all that an earlier run answered comes from the cache."
            )
        if not isinstance(self.launcher_type, ParallelismManager):
            raise InputError("launcher_type must be a ParallelismManager, such as its SLURM.")
        executor = {"kind": _KINDS.get(self.launcher_type, "local")} | self.executor
        custom_tasks = self.custom_tasks_directory
        if isinstance(custom_tasks, ModuleType):
            custom_tasks = _module_location(custom_tasks, is_local=executor["kind"] == "local")
        return {
            "bootstrap_iters": self.bootstrap_iters,
            "models": [{"backend": backend, "model_args": self._with_tags(model_args)}],
            "tasks": tasks,
            "max_samples": self.max_samples,
            "num_fewshot_seeds": self.num_fewshot_seeds,
            "custom_tasks": custom_tasks and tasks_location(custom_tasks),
            "datasets_dir": self.datasets_dir,
            "shards": self.shards,
            "executor": executor,
            "judge": self.judge and {"backend": self.judge.BACKEND, "model_args": self.judge},
            "allow_code_execution": self.allow_code_execution,
        }

    def _with_tags(self, model_args: Any) -> Any:
        model_args = expand_model_args(model_args)
        if not isinstance(model_args, dict):
            return model_args
        if not self.remove_reasoning_tags:
            model_args = model_args | {"remove_reasoning_tags": False}
        if self.reasoning_tags is None:
            return model_args
        try:
            tags = self.reasoning_tags
            [pair] = ast.literal_eval(tags) if isinstance(tags, str) else tags
        except (ValueError, SyntaxError, TypeError):
            example = "[('<think>', '</think>')]"
            raise InputError(f"reasoning_tags must list one pair, like {example}.") from None
        return model_args | {"reasoning_tags": pair}


def _module_location(module: ModuleType, *, is_local: bool) -> str:
    """Names a module of tasks: as it stands for a local run, and by its file for a cluster."""
    if is_local:
        sys.modules[module.__name__] = module
        return IMPORTED + module.__name__
    if not (file := getattr(module, "__file__", None)):
        raise InputError(f"A cluster needs the tasks of {module.__name__} in a file.")
    return file
