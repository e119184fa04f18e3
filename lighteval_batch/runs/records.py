"""The JSON files through which the stages talk."""

import hashlib
import json
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, model_validator

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.fields import ALREADY_RESOLVED
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import EvaluationError
from lighteval_batch.models.model_files import Pins
from lighteval_batch.results.schema import StoppedEarly
from lighteval_batch.samples import SamplingMethod
from lighteval_batch.storage.folder import FORMAT_VERSION, Folder, check_format
from lighteval_batch.tasks.task import Task


class Record(BaseModel):
    """A JSON file with a format version."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())

    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Folder, name: str) -> Self:
        url = folder.url_of(name)
        try:
            data = json.loads(folder.read(name))
            check_format(data["format_version"], url)
            return cls.model_validate(data, context=ALREADY_RESOLVED)
        except (ValueError, KeyError, TypeError) as error:
            raise EvaluationError(f"{url} is damaged. Delete it and run again.") from error

    def write(self, folder: Folder, name: str) -> None:
        folder.write(name, self.model_dump_json().encode())


class Unit(BaseModel):
    """The requests that a worker claims at once: one row group of the plan's Parquet file."""

    task: str
    cost: int  # about the tokens to compute
    requests: int
    positions: int | None = None  # the most that a request takes; unknown in older plans
    round: int = 0  # with `stop_early`, the first round that needs it


class TaskRecord(BaseModel):
    """What a plan records of one task."""

    digest: str
    generation: dict[str, Any] | None  # the effective settings, if the task generates


def task_digest(task: Task, config: ModelConfig) -> str:
    """Hashes all of a task that its requests depend on. It needs no tokenizer."""
    if SamplingMethod.GENERATIVE not in task.methods:
        return task.digest(config)
    parameters = config.generation_parameters
    settings = [task.generation_settings(parameters, chat=chat) for chat in (False, True)]
    return short_hash([task.digest(config), settings])


class Plan(Record):
    """Every request of one model. It depends on neither the cache nor the number of shards."""

    tasks: dict[str, TaskRecord]
    units: list[Unit]


class Question(BaseModel):
    """The score that `stop_early` is to settle, as plan has found it among the tasks."""

    key: str  # in the results
    metric: str
    higher_is_better: bool
    shares: dict[str, dict[str, float]]  # of the score, by task and metric
    seed: int
    sharing: int = 1  # the most of those tasks that have the same rows
    entrants: list[tuple[str, str]] = []  # of a race: each attempt's run id and date
    incumbent: str = ""  # under `watch`, the results of the best checkpoint so far

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


class Decision(Record):
    """The round at which an attempt ends. Unless it has stopped early, that is the plan's last."""

    last_round: int
    stopped: StoppedEarly | None


class AttemptRecord(Record):
    """All that workers and merge need to know of an attempt, beside its plan."""

    start_time: float
    manifest: Manifest  # one model, single tasks, every revision pinned
    pins: Pins
    model_hash: str
    cached_requests: dict[str, int]
    missing_requests: int
    pending_units: list[int]
    lenders: dict[str, list[str]] = {}  # for a task that is not asked, those that ask its requests
    is_judging: bool = False  # it is a round of another attempt, with no results of its own
    # Of its manifest, for a merge job that sees only this attempt and must gate it.
    skipped: list[str] = []
    has_other_models: bool = False
    question: Question | None = None  # only if it may stop early
    cached_by_round: dict[str, list[int]] = {}  # for the question's tasks
    queue_key: str = ""  # equal for attempts that the same workers can answer in turn
    priority: int = 0  # in its queue: the highest first
    code_sources: list[str] = []  # of its manifest: whose remote code its workers may also run
    _digest: str = ""

    @property
    def digest(self) -> str:
        """The hash of its manifest as stored, which holds across releases that have other keys."""
        return self._digest

    def cached_in(self, task: str, rounds: range) -> int:
        """Returns how many of a task's requests of some rounds the cache had."""
        by_round = self.cached_by_round.get(task) or [self.cached_requests.get(task, 0)]
        return sum(by_round[rounds.start : rounds.stop])

    @model_validator(mode="wrap")
    @classmethod
    def _with_digest(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        record, stored = validate(data), data["manifest"]
        if isinstance(stored, Manifest):
            stored = json.loads(stored.model_dump_json())
        if record.code_sources:
            stored = [stored, record.code_sources]
        record._digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
        return record


class Skipped(BaseModel):
    """A checkpoint of a sweep that could not be planned, and so has no attempt."""

    model: str
    reason: str

    def __str__(self) -> str:
        return f"{self.model} was skipped: {self.reason}"

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, data: Any) -> Any:
        """Reads an older pointer, which stored only the sentence."""
        if not isinstance(data, str):
            return data
        model, _, reason = data.partition(" was skipped: ")
        return {"model": model, "reason": reason}


class Pointer(Record):
    """The latest attempt of a manifest: a run id and a date for each model."""

    fingerprint: str
    attempts: list[tuple[str, str]]
    skipped: list[Skipped]
    kept: list[str] = []  # the run ids whose attempts had results before this launch


class WorkerStatus(Record):
    """A worker's report of its progress, which it rewrites whenever it saves."""

    shard: int
    replica: int
    state: Literal["running", "done", "stopped", "failed"] = "running"
    started_at: float = Field(default_factory=time.time)  # both on the worker's own clock
    updated_at: float = 0
    answered: int = 0
    failed_requests: int = 0
    errors: list[str] = []
    device: str = ""
    load_seconds: float = 0
    is_warm: bool = False  # its engine was running already, and only took other weights
    busy_seconds: float = 0  # answering, less the waits for storage
    prompt_tokens: int = 0  # as computed, so what is shared counts once
    generated_tokens: int = 0

    @property
    def rate(self) -> float:
        return self.answered / max(self.updated_at - self.started_at, 1)
