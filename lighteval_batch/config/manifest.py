"""The manifest: which models run which tasks, and where."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from lighteval_batch.config.baseline import Baseline, LocationOrMapping
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.engine_models import SGLangModelConfig, VLLMModelConfig
from lighteval_batch.config.executors import (
    ExecutorConfig,
    Line,
    LocalExecutorConfig,
    only_keys_of_jobs,
)
from lighteval_batch.config.fields import Config, Location, OneOrMany
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.config.outputs import TABLES, Outputs, Target
from lighteval_batch.config.parsing.model_args import expand_model_args
from lighteval_batch.config.parsing.overrides import apply_override
from lighteval_batch.config.parsing.text import Text, absolute, is_url, located, natural_order
from lighteval_batch.config.parsing.yaml_files import dump_yaml, load_yaml
from lighteval_batch.config.prices import Prices
from lighteval_batch.config.steps import name_at_step
from lighteval_batch.config.stop_early import StopEarly
from lighteval_batch.config.suites import Members, SuiteMember, SuiteName, with_members
from lighteval_batch.config.task_entries import FewShotSeeds, TaskEntry, expand_task_entries
from lighteval_batch.errors import InputError

MAX_SHARDS = 10_000
Shards = Annotated[int, Field(ge=1, le=MAX_SHARDS)]
DEFAULT_CACHE_DIR = "~/.cache/huggingface/lighteval/predictions"
AnyModelConfig = TransformersModelConfig | VLLMModelConfig | SGLangModelConfig | EndpointModelConfig
_MODEL_CONFIGS = {config.BACKEND: config for config in get_args(AnyModelConfig)}


def _config_of_backend(model_args: Any, info: ValidationInfo) -> ModelConfig:
    if "backend" not in info.data:  # it is wrong, and has an error of its own
        return ModelConfig(model_name="unknown")
    config = _MODEL_CONFIGS[info.data["backend"]]
    return config.model_validate(expand_model_args(model_args), context=info.context)


class ModelEntry(Config):
    backend: Literal["transformers", "vllm", "sglang", "endpoint"] = "transformers"
    """The engine that runs the model."""
    model_args: Annotated[
        SerializeAsAny[ModelConfig],
        BeforeValidator(_config_of_backend, json_schema_input_type=str | AnyModelConfig),
    ]
    """`key=value,…`, a mapping, or the path of a model YAML."""
    name: str = ""
    """The model's name in paths and results. Default: `model_name` as typed."""
    revisions: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany] = []
    """Hub branches, tags or commits. Each is a model of its own, named `name@revision`."""
    step: Annotated[NonNegativeInt, Field(lt=10**15)] | None = None
    """Its training step. Entries of one `name` are one curve, and each is named `name@stepN`.
    Default: the step that its name gives."""
    image: Line | None = None
    """On a cluster, in place of `executor.image`."""
    python: Line | None = None
    """On a cluster, in place of `executor.python`."""
    shards: Shards | None = None
    """In place of the manifest's `shards`."""
    executor: Annotated[dict[str, Any], AfterValidator(only_keys_of_jobs)] = {}
    """Keys that replace those of the manifest's `executor`, such as `{memory: 400G}`."""

    @model_validator(mode="before")
    @classmethod
    def _name_as_typed(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not data.get("model_args") or data.get("name"):
            return data
        model_args = expand_model_args(data["model_args"])
        if model_args is None:
            raise InputError(located(data["model_args"], "The model's YAML file is empty."))
        if isinstance(model_args, dict):
            name = model_args.get("model_name")
        else:
            name = getattr(model_args, "model_name", None)
        return data | {"model_args": model_args, "name": name if isinstance(name, str) else ""}

    @model_validator(mode="after")
    def _check_revisions(self) -> Self:
        source = self.model_args.model_name
        if self.revisions and (self.backend == "endpoint" or is_url(source) or source[0] == "/"):
            raise ValueError("revisions needs a model on the Hub. For folders, use a glob")
        if self.revisions and self.model_args.revision != "main":
            raise ValueError("Give either revisions or model_args' revision")
        if self.step is not None and self.is_sweep:
            raise ValueError("step is one checkpoint's. In a sweep, each name gives its own")
        return self

    @property
    def is_sweep(self) -> bool:
        return bool(self.revisions) or self.model_args.is_sweep

    def each_revision(self) -> list[Self]:
        """Returns an entry for each of `revisions`, step2 before step10, or else only itself.

        Each has the name of its results, which holds its revision or its `step`.
        """
        if self.step is not None:
            name = name_at_step(self.name, self.model_args.model_name, self.step)
            return [self.model_copy(update={"name": name, "step": None})]
        return [
            self.model_copy(
                update={
                    "name": f"{self.name}@{revision}",
                    "model_args": self.model_args.model_copy(update={"revision": revision}),
                    "revisions": [],
                }
            )
            for revision in sorted(dict.fromkeys(self.revisions), key=natural_order)
        ] or [self]


class Manifest(Outputs):
    name: Annotated[str, Field(min_length=1)] = "evaluation"
    """Later commands find the run by this name. Default: the file's name."""
    models: Annotated[list[ModelEntry], Field(min_length=1)]
    """Every model runs every task."""
    tasks: Annotated[
        list[TaskEntry],
        BeforeValidator(expand_task_entries, json_schema_input_type=str | list[str | TaskEntry]),
    ] = []
    """`name|shots` specs, comma lists or `.txt` files of them, or mappings with settings. Required
    unless there are `suites`."""
    suites: dict[SuiteName, Members] = {}
    """Weighted means of tasks' scores, by name. Each is a list of [members](#suite-member), whose
    tasks run too."""
    max_samples: PositiveInt | None = None
    """The most samples of each task. Default: all."""
    num_fewshot_seeds: FewShotSeeds = 1
    """Tasks with shots run this many times with other shots, and their scores are averaged."""
    bootstrap_iters: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """Draws for the standard error of a score that is no mean. 0 leaves those errors out."""
    judge: ModelEntry | None = None
    """The model that grades answers, for metrics that need one."""
    baseline: Annotated[Baseline | None, LocationOrMapping] = None
    """Earlier results. A model that does significantly worse fails the run with exit code 4."""
    stop_early: StopEarly | None = None
    """Ends the run once a question is settled, at a stated error rate. Default: every sample."""
    prices: Prices | None = None
    """With these, results and `--dry-run` also give money."""
    allow_code_execution: bool = False
    """Let code tasks run generated programs, in a sandbox."""
    custom_tasks: Annotated[list[Location], OneOrMany] = []
    """YAML or Python files that define tasks, or folders of them."""
    datasets_dir: Location | None = None
    """A local mirror: `<datasets_dir>/<hub id>` is used where it exists, else the Hub."""
    cache_dir: Location | None = None
    """A folder or fsspec URL for answers. Default: `~/.cache/huggingface/lighteval/predictions`."""
    shards: Shards = 1
    """The most jobs for each model. Checkpoints that one engine can serve share their jobs."""
    executor: ExecutorConfig = Field(default_factory=LocalExecutorConfig)
    """Where the shards run. Default: local."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [model.name for model in self.each_revision()]
        is_tracked = any(Target.parse(target).kind not in TABLES for target in self.exports)
        if is_tracked and len(set(names)) < len(names):
            raise ValueError("A tracker keeps scores by name, so give each model a name of its own")
        return self

    @model_validator(mode="after")
    def _check_gate(self) -> Self:
        if self.stop_early and (self.stop_early.goal == "gate") != bool(self.baseline):
            raise ValueError(
                "stop_early: The goal gate needs a baseline, and no other can have one"
            )
        return self

    @model_validator(mode="after")
    def _type_executors(self) -> Self:
        """Checks each model's own keys, and gives them the types that the executor has for them."""
        for model in filter(lambda model: model.executor, self.models_and_judge):
            executor = self.for_model(model).executor
            model.executor = executor.model_dump(mode="json", include=set(model.executor))
        return self

    @model_validator(mode="after")
    def _list_every_task(self) -> Self:
        self.tasks = with_members(self.tasks, self.suite_members)
        if not self.tasks:
            raise ValueError("tasks: Name at least one task, here or in suites")
        return self

    @property
    def suite_members(self) -> list[SuiteMember]:
        return list(chain(*self.suites.values()))

    @property
    def is_race(self) -> bool:
        """Whether its models stop early once the best of them is known."""
        return bool(self.stop_early and self.stop_early.goal == "best")

    @property
    def models_and_judge(self) -> list[ModelEntry]:
        return [*self.models, self.judge] if self.judge else self.models

    def each_revision(self) -> list[ModelEntry]:
        return [entry for model in self.models for entry in model.each_revision()]

    def cache_dir_of(self, model: ModelEntry) -> str:
        return self.cache_dir or model.model_args.cache_dir or absolute(DEFAULT_CACHE_DIR)

    def for_model(self, model: ModelEntry) -> Self:
        """Returns the manifest with a model's own `shards` and `executor` keys in place."""
        executor = self.executor
        if model.executor:
            keys = executor.model_dump(exclude_none=True) | model.executor
            executor = type(executor).parse(keys, f"The executor of {model.name}")
        return self.model_copy(update={"shards": model.shards or self.shards, "executor": executor})

    def gpus_of(self, model: ModelEntry) -> int:
        """Returns the GPUs that a shard asks its scheduler for, even with `device=cpu`."""
        needed, asked = model.model_args.gpus_per_shard, self.for_model(model).executor.gpus
        return asked if needed and asked is not None else needed

    def to_yaml(self) -> str:
        return dump_yaml(self.model_dump(mode="json", exclude_none=True))


def load_manifest(path: Path, overrides: Sequence[str] = ()) -> Manifest:
    """Reads and validates a manifest, after applying the `--set` overrides to it."""
    data = load_yaml(path)
    if isinstance(data, dict):
        outputs = Text.at("outputs", str(path), path.absolute().parent)
        for override in overrides:
            apply_override(data, override)
        data["name"] = data.get("name") or path.stem
        data["output_dir"] = data.get("output_dir") or outputs
    return Manifest.parse(data, str(path))
