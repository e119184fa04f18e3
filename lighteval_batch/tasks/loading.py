"""Reads a manifest's tasks: their rows, the samples among those, and each sample's shots."""

import copy
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count, dropwhile

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.policy.stored_code import refuse_stored_code
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError, describe, suggestion
from lighteval_batch.samples import Doc, SamplingMethod
from lighteval_batch.tasks import checks
from lighteval_batch.tasks.bridges.scoring import BridgedMetric
from lighteval_batch.tasks.data.sources import DataFile, Repository, Sources
from lighteval_batch.tasks.few_shot import ShotPicker
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.seeding import seeded
from lighteval_batch.tasks.task import Task
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

SAMPLE_ORDER_SEED = 42
type Source = DataFile | Repository
type Read = Callable[[LightevalTaskConfig, Source, str], Iterable[Row]]  # a split's rows


def load_tasks(manifest: Manifest, *, to_run: bool = True, rehearse: bool = True) -> list[Task]:
    """Loads every task of a manifest, and checks its rows and metrics.

    `rehearse` runs another package's metrics once, which may download what they need.
    """
    refuse_stored_code(manifest)
    listed_as: defaultdict[str, list[str]] = defaultdict(list)
    selected = select_tasks(
        manifest.tasks, manifest.custom_tasks, manifest.suite_members, listed_as
    )
    sources = Sources(manifest.datasets_dir)
    read = _reader([config for _, config in selected if isinstance(config, LightevalTaskConfig)])
    tasks = []
    for entry, definition in selected:
        limit = entry.max_samples or manifest.max_samples
        seeds = (entry.num_fewshot_seeds or manifest.num_fewshot_seeds) if entry.shots else 1
        try:
            if isinstance(definition, LightevalTaskConfig):
                if definition.refusal:
                    raise InputError(definition.refusal)
                if to_run:
                    checks.check_metrics(
                        definition.metrics,
                        may_run_code=manifest.allow_code_execution,
                        has_judge=bool(manifest.judge),
                    )
                    checks.check_num_samples(definition)
                task = _load(entry, definition, sources, read, limit, seeds)
            else:
                from lighteval_batch.tasks.bridges.lm_eval_task import load_task

                task = load_task(definition, entry, sources, limit, seeds)
            if entry.system_prompt and task.methods == [SamplingMethod.PERPLEXITY]:
                raise InputError("Perplexity takes no system_prompt.")
            for metric in task.config.metrics if rehearse else ():
                if isinstance(metric, BridgedMetric):
                    metric.rehearse_on(task.docs[0])
        except InputError as error:
            raise InputError(f"{entry.key}: {error}") from error
        tasks.append(task)
        task.listed_as = listed_as[task.name]
    return tasks


def _reader(configs: list[LightevalTaskConfig]) -> Read:
    """Returns what reads tasks' rows. It holds a split that several tasks filter, and no other."""
    filters = Counter((config.hf_repo, config.hf_subset) for config in configs if config.hf_filter)

    @lru_cache(maxsize=2)  # the samples' split and the shots'
    def held(source: Source, subset: str | None, split: str, as_typed: bool) -> list[Row]:
        return list(source.rows(subset, split, as_typed=as_typed))

    def read(config: LightevalTaskConfig, source: Source, split: str) -> Iterable[Row]:
        if config.hf_filter and filters[config.hf_repo, config.hf_subset] > 1:
            return map(dict, held(source, config.hf_subset, split, config.cells_as_typed))
        return source.rows(config.hf_subset, split, as_typed=config.cells_as_typed)

    return read


def _load(
    entry: TaskEntry,
    config: LightevalTaskConfig,
    sources: Sources,
    read: Read,
    limit: int | None,
    seeds: int,
) -> Task:
    source = sources.open(config.hf_repo, entry.revision or config.hf_revision)
    rows = list(_read_docs(config, source, read, config.evaluation_splits, shots=False))
    in_order = list(filter(None, rows))
    if not in_order:
        kept = " that its filter keeps" if config.hf_filter else ""
        raise InputError(f"Its dataset has no rows to evaluate{kept}.")
    available, draws = list(in_order), random.Random(SAMPLE_ORDER_SEED)
    draws.shuffle(available)
    docs, methods = available[:limit], config.methods
    for doc in docs:
        doc.task_name, doc.sampling_methods = entry.key, methods
        if doc.messages and entry.system_prompt is not None:
            doc.messages = list(dropwhile(lambda turn: turn["role"] == "system", doc.messages))
    checks.check_docs(docs, config.metrics)
    for column in config.scores_by:
        checks.check_scores_by(docs, column)
    if source.is_users:
        checks.check_golds_filled(docs, config.metrics)
    revisions = {"revision": source.commit}
    if entry.shots:
        if methods == [SamplingMethod.PERPLEXITY]:
            raise InputError(f"Perplexity takes no shots. Write '{entry.name}|0'.")
        shots_source = source
        if config.few_shots_dataset and config.few_shots_dataset != config.hf_repo:
            shots_source = sources.open(config.few_shots_dataset, entry.few_shots_revision)
            revisions["few_shots_revision"] = shots_source.commit
        pool, same_rows = _shots_pool(config, shots_source, source, read, in_order)
        selection = config.few_shots_select or "balanced"
        pickers = [
            ShotPicker(pool, entry.shots, selection, draws, same_rows=same_rows, seed=seed)
            for seed in range(seeds)
        ]
        docs += [replace(doc, fewshot_seed=seed) for seed in range(1, seeds) for doc in docs]
        for doc in docs:
            doc.fewshot_samples = pickers[doc.fewshot_seed].pick(doc)
    checks.check_lengths(docs)
    # By now a YAML task has seen all its rows, and knows whether its golds are ambiguous.
    if check_rows := getattr(config.prompt_function, "check_rows", None):
        check_rows()
    pinned = entry.model_copy(update=revisions)
    config = replace(config, hf_revision=source.commit)
    return Task(pinned, config, docs, len(available), seeds, skipped_rows=len(rows) - len(in_order))


def _shots_pool(
    config: LightevalTaskConfig,
    shots_source: Source,
    source: Source,
    read: Read,
    evaluated: list[Doc],
) -> tuple[list[Doc], bool]:
    """Returns the rows that can be shots, and whether they are the evaluated rows themselves."""
    split = config.shots_split() or ("train" if config.few_shots_dataset else None)
    pool, twins = [], iter(evaluated)
    rows = _read_docs(
        config, shots_source, read, [split] if split else config.evaluation_splits, shots=True
    )
    for doc in filter(None, rows):
        # A row is often both a sample and a shot, and its texts need to be in memory only once.
        if (twin := next(twins, None)) and (twin.query, twin.choices) == (doc.query, doc.choices):
            doc.query, doc.choices = twin.query, copy.copy(twin.choices)
        pool.append(doc)
    for doc in pool:
        checks.check_gold(doc, "few-shot row")
    same_split = (
        isinstance(shots_source, DataFile) or not split or split in config.evaluation_splits
    )
    return pool, shots_source is source and same_split


def _read_docs(
    config: LightevalTaskConfig,
    source: Source,
    read: Read,
    splits: Sequence[str],
    *,
    shots: bool,
) -> Iterator[Doc | None]:
    """Yields the doc of each row that the filter keeps, or None if the prompt function skips it."""
    for split in splits[:1] if isinstance(source, DataFile) else splits:
        rows = read(config, source, split)
        kept = count()  # as in lighteval, a prompt function's `__index` leaves out filtered rows
        with seeded():
            for index, row in enumerate(rows):
                row["__index"], row["__few_shots"] = index, shots
                yield from _docs_of_row(config, row, index, kept)


def _docs_of_row(
    config: LightevalTaskConfig, row: Row, index: int, kept: Iterator[int]
) -> list[Doc | None]:
    try:
        if config.hf_filter:
            if not config.hf_filter(row):
                return []
            # Other tasks may hold the same lists, which a prompt function may shuffle.
            row |= {k: copy.deepcopy(v) for k, v in row.items() if isinstance(v, list | dict)}
        row["__index"] = next(kept)
        doc = config.prompt_function(row, config.name)
    except Exception as error:
        cause = describe(error)
        if isinstance(error, KeyError):
            columns = [column for column in row if not column.startswith("__")]
            cause = f"There is no column {error}. {suggestion(str(error).strip(chr(39)), columns)}"
        raise InputError(f"Row {index} (counted from 0): {cause}") from error
    if doc and not (isinstance(doc, Doc) and isinstance(doc.query, str)):
        raise InputError("Its prompt function must return a lighteval_batch.Doc with a text query.")
    if doc:
        doc.id = str(index)
    return [doc]
