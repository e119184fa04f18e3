"""The results file, as its writer and all its readers see it. The layout is lighteval's.

Fields are in the order in which they are written. One with a default may be absent: lighteval
writes fewer. `SkipValidation` marks what is only passed on, so that no odd value costs a file.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SkipValidation,
)

from lighteval_batch.samples import as_list

# A task's or an average's scores by metric, each with its `{metric}_stderr`. None is undefined.
type Scores = dict[str, float | None]
type Part = tuple[str, str]  # of a suite: a task and its metric
_MayBeNull = BeforeValidator(lambda section: section or {})


class Section(BaseModel):
    """A part of the file. It keeps the keys that it does not know."""

    model_config = ConfigDict(extra="allow", defer_build=True, validate_by_name=True)

    def as_dict(self) -> dict[str, Any]:
        """Returns the keys that were read or set, and no defaults."""
        return self.model_dump(exclude_unset=True, by_alias=True, warnings=False)


class Worker(Section):
    """One start of one worker, as it last reported before the merge."""

    shard: int
    replica: int
    is_judge: bool = False
    state: str  # done, stopped, failed, or running if it was killed or had not yet ended
    start_time: float  # Unix time, on its own clock
    end_time: float
    load_seconds: float
    busy_seconds: float
    device: str  # empty if it never loaded the model
    gpus: int | float  # its share of its job's


class TokenCounts(Section):
    """The tokens of some requests. None is unknown."""

    prompt: int | None
    generated: int | None  # thoughts and answers
    thought: int | None
    answer: int | None
    generations: int
    mean_answer: float | None


class TaskTokens(Section):
    """The tokens behind a score, and those of them that the cache did not have."""

    tokens: TokenCounts
    paid_tokens: TokenCounts


class Spending(TaskTokens):
    """What one model took: the evaluated one, or the judge."""

    worker_hours: float
    gpu_hours: float
    cost: float | None
    tasks: dict[str, TaskTokens]


class Totals(Section):
    """What the run took, with its judge and the attempts that it resumed, and what was saved."""

    gpus_per_worker: int | float
    worker_hours: float
    gpu_hours: float
    saved_worker_hours: float | None  # an estimate, and None without a recorded rate
    saved_gpu_hours: float | None
    unreadable_workers: int  # reports that are missing from the workers and the hours
    resumed_attempts: int = 0
    cost: float | None = None
    currency: str | None = None
    model: Spending | None = None
    judge: Spending | None = None


class Judge(Section):
    """The model that judged the answers."""

    model_name: str
    model_sha: str | None
    model_hash: str
    backend: str


class Engine(Section):
    """A library's version and a device that gave some of the answers."""

    engine: str
    device: str


class StoppedEarly(Section):
    """Where and why a run ended before its last sample. Its scores of `tasks` are estimates."""

    goal: str  # precision, gate or best
    score: str  # the key in the results of the task, average or suite that was settled
    metric: str
    samples: int  # that were asked, of all of `tasks`
    of: int
    interval: tuple[float, float]  # that holds the full run's score
    confidence: float
    tasks: list[str]  # those that were cut short
    # Of a gate: passed or failed. Of a race: best, beaten, or close (within the margin).
    verdict: str | None = None


class General(Section):
    """The model, and the run that evaluated it."""

    format_version: int | None = None  # None in lighteval's files
    lighteval_sha: SkipValidation[str] = ""  # this package's version
    model_name: str
    model_sha: str | None = None  # identifies the weights
    model_size: SkipValidation[str] = ""
    model_dtype: SkipValidation[str | None] = None
    model_hash: str | None = None  # of the weights and every setting that changes an answer
    backend: SkipValidation[str] = ""
    template_date: SkipValidation[str] = ""  # what a chat template takes for today
    model_args: SkipValidation[dict[str, Any]] = Field(default={}, alias="model_config")
    judge: Judge | None = None
    job_id: SkipValidation[str] = ""  # the run's id
    num_fewshot_seeds: SkipValidation[int] = 1
    max_samples: SkipValidation[int | None] = None
    start_time: float | None = None  # Unix time
    end_time: float | None = None
    total_evaluation_time_secondes: SkipValidation[str] = ""
    workers: list[Worker] = []
    usage: Totals | None = None
    engines: list[Engine] = []
    stopped_early: StoppedEarly | None = None  # absent from a full run's
    attempt_date: str | None = None  # only where an attempt's answers were scored anew


class MetricConfig(Section):
    """One metric of a task. A grouping has a list of names, and may have settings by name."""

    metric_name: SkipValidation[str | list[str]] = ""
    higher_is_better: SkipValidation[bool | dict[str, bool]]
    category: SkipValidation[str] = ""
    sample_level_fn: SkipValidation[str] = ""
    corpus_level_fn: SkipValidation[str | dict[str, str]] = ""

    @property
    def directions(self) -> dict[str, bool]:
        """Whether higher is better, for each of its scores."""
        if isinstance(self.higher_is_better, dict):
            return self.higher_is_better
        return dict.fromkeys(as_list(self.metric_name), bool(self.higher_is_better))


class TaskConfig(Section):
    """How a task was asked and scored. Functions are given by their names."""

    name: SkipValidation[str] = ""
    prompt_function: SkipValidation[str] = ""
    hf_repo: SkipValidation[str] = ""
    hf_subset: SkipValidation[str | None] = None
    hf_revision: SkipValidation[str | None] = None
    hf_filter: SkipValidation[str | None] = None
    evaluation_splits: SkipValidation[Sequence[str]] = ()
    few_shots_split: SkipValidation[str | None] = None
    few_shots_dataset: SkipValidation[str | None] = None
    few_shots_select: SkipValidation[str | None] = None
    num_fewshots: SkipValidation[int] = 0
    num_fewshot_seeds: SkipValidation[int] = 1
    generation_size: SkipValidation[int | None] = None
    stop_sequence: SkipValidation[list[str] | None] = None
    num_samples: SkipValidation[int | None] = None
    generation_parameters: SkipValidation[dict[str, Any] | None] = None  # those that took effect
    metrics: list[MetricConfig]
    original_num_docs: SkipValidation[int] = 0  # the rows that the task has
    effective_num_docs: SkipValidation[int] = 0  # those that were scored
    full_num_docs: int | None = None  # only if it stopped early: those that a full run scores
    version: SkipValidation[int | float | str | None] = None
    # Of an lm-eval task: for each group and metric, whether its tasks weigh by their size.
    groups: dict[str, dict[str, bool]] | None = None
    system_prompt: SkipValidation[str | None] = None  # its entry's, in place of the model's
    extract: SkipValidation[str | None] = None
    parts: dict[str, int] = {}  # the keys of its scores by a column, each with its samples


class MemberConfig(Section):
    """One member of a suite: a task, or a group that counts as one."""

    name: str
    metric: str
    weight: PositiveFloat
    tasks: Annotated[dict[str, PositiveInt], Field(min_length=1)]  # with their weights within it


class SuiteConfig(Section):
    """What a suite's score is the weighted mean of."""

    higher_is_better: bool
    members: Annotated[list[MemberConfig], Field(min_length=1)]
    shared_rows: list[list[str]] = []  # in each list's tasks, a row's id is the same question

    @property
    def shares(self) -> dict[Part, float]:
        """Each score's share of the whole. One that is in several members has all their shares."""
        shares: defaultdict[Part, float] = defaultdict(float)
        total = sum(member.weight for member in self.members)
        for member in self.members:
            size = sum(member.tasks.values())
            for task, weight in member.tasks.items():
                shares[task, member.metric] += member.weight / total * weight / size
        return dict(shares)

    @property
    def families(self) -> list[list[Part]]:
        """Its scores, grouped so that no two groups share a row."""
        first = {task: tasks[0] for tasks in self.shared_rows for task in tasks}
        families = defaultdict(list)
        for task, metric in self.shares:
            families[first.get(task, task)].append((task, metric))
        return list(families.values())


class Hashes(Section):
    """Digests over all samples, which show whether two runs asked and answered the same."""

    hash_examples: str = ""  # of the queries
    hash_full_prompts: str = ""
    hash_input_tokens: str = ""
    hash_cont_tokens: str = ""  # of the output tokens


class Summary(Section):
    """The counts of one task, or of all together."""

    hashes: Hashes | None = None
    samples: int | None = None
    truncated: int = 0  # samples whose prompt was shortened
    non_truncated: int = 0
    padded: int = 0
    non_padded: int = 0
    length_limited: int = 0  # answers that ran out of tokens
    refused: int = 0  # answers that an endpoint refused
    answers: int = 0  # generated texts
    no_answer: int = 0  # those that were empty, or held nothing to extract
    cut_before_answer: int = 0  # those of them that ran out of tokens
    timed_out: int = 0  # answers that a metric could not score in time
    no_verdict: int = 0  # replies of a judge that held no verdict
    requests: int = 0
    cached_requests: int = 0  # those answered before the attempt, or for another task
    prompt_tokens: int = 0  # absent if the model has no tokenizer
    budget_fitted: int = 0  # answers whose budget was lowered to an endpoint's limit
    skipped_rows: int = 0  # rows for which the prompt function returned None
    unsound: dict[str, str] = {}  # by metric: what its score measures in place of the model


class ResultsFile(Section):
    """One model's results. A task's key is `task|shots`."""

    config_general: General
    results: dict[str, Scores]  # of each task, `group:_average|shots`, `all` and `suite:name`
    versions: SkipValidation[dict[str, int | float | str]] = {}  # of tasks and their packages
    config_tasks: dict[str, TaskConfig]
    config_suites: dict[str, SuiteConfig] = {}
    summary_tasks: Annotated[dict[str, Summary], _MayBeNull] = {}
    summary_general: Annotated[Summary, _MayBeNull] = Field(default_factory=Summary)

    @property
    def tasks(self) -> dict[str, TaskConfig]:
        """The config of each task that has scores."""
        return {task: config for task, config in self.config_tasks.items() if task in self.results}

    def summary(self, task: str) -> Summary:
        """Returns a task's counts, which are empty for an average or if the file has none."""
        return self.summary_tasks.get(task) or Summary()
