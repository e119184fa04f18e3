"""The five loggers, which have lighteval's names. Each collects one part of the results file."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from itertools import compress
from typing import Any

import numpy as np
from xxhash import xxh64_hexdigest, xxh64_intdigest

from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.metrics.extraction.commitments import declines
from lighteval_batch.metrics.judge import JudgeLLM
from lighteval_batch.metrics.metric import Aggregation, Metric, MetricGrouping
from lighteval_batch.metrics.statistics import BOOTSTRAP_DRAWS, fitted_to, score_and_error
from lighteval_batch.models.chat_format import TEMPLATE_DATE
from lighteval_batch.models.model_files import Pins
from lighteval_batch.results.details import Detail, DetailsTable
from lighteval_batch.results.groups import averages
from lighteval_batch.results.health import unsound_cause
from lighteval_batch.results.schema import (
    Engine,
    General,
    Hashes,
    Judge,
    MetricConfig,
    Scores,
    Summary,
    TaskConfig,
    Totals,
    Worker,
)
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod
from lighteval_batch.storage.folder import FORMAT_VERSION
from lighteval_batch.storage.spool import Spool
from lighteval_batch.tasks.task import Task

_HASHES = tuple(Hashes.model_fields)


class GeneralConfigLogger:
    """Collects `config_general`: the model, and the run that evaluated it."""

    def __init__(self) -> None:
        self.section = General(
            format_version=FORMAT_VERSION, lighteval_sha=version("lighteval-batch"), model_name=""
        )

    def log_model_info(self, model: ModelEntry, pins: Pins, model_hash: str) -> None:
        section = self.section
        section.model_name, section.backend = model.name, model.backend
        section.model_sha = model.model_args.weights_id(pins.weights_sha)
        section.model_size = f"{pins.weights_bytes / 2**20:.2f} MB"
        section.model_dtype, section.model_hash = model.model_args.dtype, model_hash
        section.template_date = TEMPLATE_DATE.date().isoformat()
        section.model_args = model.model_args.model_dump(mode="json")

    def log_outside_answers(self, model_name: str, digest: str) -> None:
        """Describes a model that is known only by its answers, and so equals no model run here."""
        section = self.section
        section.model_name, section.model_hash = model_name, digest
        section.backend = section.model_sha = "outside"

    def log_judge(self, judge: ModelEntry, pins: Pins, model_hash: str) -> None:
        self.section.judge = Judge(
            model_name=judge.name,
            model_sha=judge.model_args.weights_id(pins.weights_sha),
            model_hash=model_hash,
            backend=judge.backend,
        )

    def log_run_info(self, run_id: str, start_time: float, manifest: Manifest) -> None:
        section = self.section
        section.job_id, section.max_samples = run_id, manifest.max_samples
        section.num_fewshot_seeds = manifest.num_fewshot_seeds
        section.start_time, section.end_time = start_time, time.time()
        section.total_evaluation_time_secondes = str(section.end_time - start_time)

    def log_usage(self, workers: list[Worker], usage: Totals) -> None:
        self.section.workers, self.section.usage = workers, usage

    def log_engines(self, engines_and_devices: Iterable[tuple[str, str]]) -> None:
        pairs = sorted(engines_and_devices)
        self.section.engines = [Engine(engine=engine, device=device) for engine, device in pairs]


class DetailsLogger:
    """Collects the samples' details, and their counts and hashes for the summaries."""

    def __init__(self) -> None:
        self.tables: defaultdict[str, DetailsTable] = defaultdict(partial(DetailsTable, Spool()))
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._hashes: defaultdict[str, array[int]] = defaultdict(partial(array, "Q"))

    @property
    def details(self) -> dict[str, list[Detail]]:
        return {name: table.details() for name, table in self.tables.items()}

    def log(
        self, task_name: str, doc: Doc, model_response: ModelResponse, metrics: dict[str, Any]
    ) -> None:
        response = model_response
        self.tables[task_name].add(doc, response, metrics)
        hashed = doc.query, response.input, response.input_tokens, response.output_tokens
        self._hashes[task_name].extend([xxh64_intdigest(str(value).encode()) for value in hashed])
        notes, counts = doc.notes, self._counts[task_name]
        if (answers := notes.extracted_predictions) is None:
            # A metric written for lighteval reports them there.
            answers = (doc.specific or {}).get("extracted_predictions", response.final_text)
        counts["samples"] += 1
        counts["truncated"] += response.truncated_tokens_count > 0
        counts["non_truncated"] += response.truncated_tokens_count == 0
        counts["padded"] += response.padded_tokens_count > 0
        counts["non_padded"] += response.padded_tokens_count == 0
        counts["length_limited"] += response.finish_reasons.count("length")
        lacking = [answer is None or not str(answer).strip() for answer in answers]
        counts["answers"] += len(response.text)
        counts["no_answer"] += sum(lacking)
        counts["refused"] += response.finish_reasons.count("refusal")
        counts["refused"] += sum(map(declines, compress(response.final_text, lacking)))
        ends = zip(lacking, response.finish_reasons, strict=False)
        counts["cut_before_answer"] += list(ends).count((True, "length"))
        counts["timed_out"] += notes.timed_out
        counts["no_verdict"] += notes.no_verdict

    def log_requests(self, task_name: str, **counts: int) -> None:
        """Adds counts that no sample gives. Call it after the task's last sample."""
        self._counts[task_name].update(counts)
        self.tables[task_name].pack()

    def summaries(self, scored: "TaskConfigLogger") -> tuple[dict[str, Summary], Summary]:
        """Returns the summary of each task, and that of all together."""
        tasks, digests, totals = {}, {}, Counter[str]()
        for name, counts in self._counts.items():
            columns = np.reshape(self._hashes[name], (-1, len(_HASHES))).T
            # As lighteval does: the hash of the samples' hashes, sorted and in hexadecimal.
            digests[name] = [_hash(np.sort(row).astype(">u8").tobytes().hex()) for row in columns]
            tasks[name] = _summary(digests[name], counts)
            tasks[name].unsound = _unsound_scores(scored.tasks[name], tasks[name])
            totals.update(counts)
        by_kind = zip(*(digests[name] for name in sorted(digests)), strict=True)
        return tasks, _summary([_hash("".join(kind)) for kind in by_kind], totals)


def _summary(digests: list[str], counts: Counter[str]) -> Summary:
    return Summary.model_validate({"hashes": dict(zip(_HASHES, digests, strict=True)), **counts})


def _unsound_scores(task: Task, summary: Summary) -> dict[str, str]:
    causes = {
        name: unsound_cause(
            summary,
            is_generated=metric.category == SamplingMethod.GENERATIVE,
            is_judged=isinstance(metric.computation, JudgeLLM),
        )
        for metric in task.config.metrics
        for name in metric.names
    }
    return {name: cause for name, cause in causes.items() if cause}


def _hash(text: str) -> str:
    return xxh64_hexdigest(text.encode())


class VersionsLogger:
    """Collects the version of each task, and of the package that defines it."""

    def __init__(self) -> None:
        self.versions: dict[str, int | float | str] = {}

    def log(self, task: Task) -> None:
        self.versions |= {task.name: task.config.version} | task.config.packages


class TaskConfigLogger:
    """Collects `config_tasks`: how each task was asked and scored."""

    def __init__(self) -> None:
        self.tasks_configs: dict[str, TaskConfig] = {}
        self.tasks: dict[str, Task] = {}

    def log(self, task: Task, generation: dict[str, Any] | None) -> None:
        config, settings = task.config, generation or {}
        self.tasks[task.name] = task
        self.tasks_configs[task.name] = TaskConfig(
            name=config.name,
            prompt_function=_name_of(config.prompt_function),
            hf_repo=public_url(config.hf_repo),
            hf_subset=config.hf_subset,
            hf_revision=config.hf_revision,
            hf_filter=config.hf_filter and _name_of(config.hf_filter),
            evaluation_splits=config.evaluation_splits,
            few_shots_split=config.shots_split(),
            few_shots_dataset=config.few_shots_dataset and public_url(config.few_shots_dataset),
            few_shots_select=config.few_shots_select,
            num_fewshots=task.entry.shots,
            num_fewshot_seeds=task.seeds,
            generation_size=settings.get("max_new_tokens"),
            stop_sequence=settings.get("stop"),
            num_samples=settings.get("num_samples"),
            generation_parameters=generation,
            metrics=[_describe_metric(metric) for metric in config.metrics],
            original_num_docs=task.available_docs,
            effective_num_docs=len(task.docs) // task.seeds,
            version=config.version,
        )
        if (groups := task.groups()) is not None:
            self.tasks_configs[task.name].groups = groups
        rare = {
            "system_prompt": task.entry.system_prompt,
            "full_num_docs": task.whole and len(task.whole.docs) // task.seeds,
            "extract": config.extract,
            "parts": {key: len(places) // task.seeds for key, places in task.parts.items()} or None,
        }
        for name, value in rare.items():
            if value is not None:
                setattr(self.tasks_configs[task.name], name, value)


def _describe_metric(metric: Metric) -> MetricConfig:
    return MetricConfig(
        metric_name=metric.metric_name,
        higher_is_better=metric.higher_is_better,
        category=metric.category,
        sample_level_fn=_name_of(metric.sample_level_fn),
        corpus_level_fn=_name_of(metric.corpus_level_fn),
    )


def _name_of(function: object) -> Any:
    if isinstance(function, dict):
        return {name: _name_of(member) for name, member in function.items()}
    function = getattr(function, "func", function)  # a partial's function
    return getattr(function, "__name__", type(function).__name__)


class MetricsLogger:
    """Collects the samples' values, and aggregates them into the scores."""

    def __init__(self, bootstrap_iters: int = BOOTSTRAP_DRAWS) -> None:
        self._draws = bootstrap_iters
        self.metrics_values: defaultdict[str, defaultdict[str, list[Any]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def log(self, task_name: str, metrics: dict[str, Any]) -> None:
        for name, value in metrics.items():
            self.metrics_values[task_name][name].append(value)

    def aggregate(self, scored: TaskConfigLogger) -> dict[str, Scores]:
        """Returns the scores of each task, of each group of tasks, and of all."""
        tasks = {name: self._task_scores(scored.tasks[name]) for name in self.metrics_values}
        parts = {
            key: self._task_scores(task, places)
            for task in scored.tasks.values()
            for key, places in task.parts.items()
        }
        return tasks | parts | averages(tasks, scored.tasks_configs)

    def _task_scores(self, task: Task, part: list[int] | None = None) -> Scores:
        """Returns the scores of a task, or of the samples at some places in it."""
        scores: Scores = {}
        for metric in task.config.metrics:
            for name, aggregation in metric.get_corpus_aggregations().items():
                values = self.metrics_values[task.name][name]
                values = [values[place] for place in part] if part else values
                try:
                    scores |= self._scores(task, metric, name, aggregation, values)
                except Exception as cause:
                    # A part may lack what the whole has, such as a second class.
                    if part or isinstance(cause, OverflowError):
                        scores[name] = math.nan
                        continue
                    raise EvaluationError(
                        f"{task.name}: Aggregating the metric {name} raised {describe(cause)}. "
                        "The model's answers are saved."
                    ) from cause
        return scores

    def _scores(
        self, task: Task, metric: Metric, name: str, aggregation: Aggregation, values: list[Any]
    ) -> Scores:
        aggregation = fitted_to(values, aggregation)
        # A grouping's function may give several scores by name. Those have no errors.
        if isinstance(metric, MetricGrouping) and isinstance(whole := aggregation(values), dict):
            return {key: float(value) for key, value in whole.items()}
        score, error = score_and_error(aggregation, values, task.seeds, self._draws)
        return {name: score} if error is None else {name: score, f"{name}_stderr": error}
