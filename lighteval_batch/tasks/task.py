"""A task as one run uses it: its samples, with their shots."""

import contextlib
import copy
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.stored_code import refuse_stored_code
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError, describe, suggestion
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks import checks
from lighteval_batch.tasks.few_shot import ShotPicker
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.sources import DataFile, Repository, Sources
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

SAMPLE_ORDER_SEED = 42
PROMPT_FUNCTION_SEED = 1234


@dataclass
class Task:
    entry: TaskEntry  # with the dataset's commit as its revision
    config: LightevalTaskConfig
    docs: list[Doc]
    available_docs: int
    seeds: int = 1  # `docs` holds every sample once for each, a seed after the other

    @property
    def name(self) -> str:
        return self.entry.task

    @property
    def methods(self) -> list[SamplingMethod]:
        return _methods(self.config)

    @property
    def needs_unconditioned(self) -> bool:
        return any(metric.computation.needs_unconditioned for metric in self.config.metrics)

    def generation_settings(self, model: GenerationParameters, *, chat: bool) -> dict[str, Any]:
        """Each setting comes from the task entry, else the model config, else the task."""
        size = self.config.generation_size or 0
        neediest = max(self.config.metrics, key=lambda metric: metric.computation.num_samples())
        needed = neediest.computation.num_samples()
        defaults = {
            "max_new_tokens": size if size > 0 else None,
            "stop": [] if chat else as_list(self.config.stop_sequence),
            "num_samples": max([needed, *as_list(self.config.num_samples)]),
            "temperature": 0.0,
            "repetition_penalty": 1.0,
            "seed": 0,
        }
        settings = defaults | self.config.sampling.chosen() | model.chosen() | self.entry.chosen()
        if settings["num_samples"] < needed:
            raise InputError(
                f"{self.name}: The metric {neediest.names[0]} needs {needed} samples of each row, "
                f"and num_samples is {settings['num_samples']}."
            )
        if settings["num_samples"] != 1 and not settings["temperature"]:
            raise InputError(
                f"{self.name}: {settings['num_samples']} samples at temperature 0 would all be "
                "the same. Set a temperature above 0."
            )
        return settings

    @cached_property
    def prompts_digest(self) -> str:
        """Covers every text that a request is built from, and no metric or gold."""
        digest = xxhash.xxh3_128(repr(self.methods).encode())
        scored, unconditioned = SamplingMethod.LOGPROBS in self.methods, self.needs_unconditioned
        for doc in self.docs:
            texts = [doc.id, doc.query, doc.instruction, *(as_list(doc.choices) if scored else [])]
            texts += [doc.unconditioned_query] if unconditioned else []
            texts += [text for turn in doc.messages or () for text in turn.values()]
            for shot in doc.fewshot_samples:
                texts += [shot.query, shot.instruction, shot.get_golds()[0]]
                texts += [] if shot.gold_prefix == " " else [shot.gold_prefix]
            digest.update(repr([None if text is None else len(text) for text in texts]).encode())
            digest.update("".join(filter(None, texts)).encode())
        return digest.hexdigest()


def load_tasks(manifest: Manifest, *, to_run: bool = True) -> list[Task]:
    refuse_stored_code(manifest)
    selected = select_tasks(manifest.tasks, manifest.custom_tasks)
    sources = Sources(manifest.datasets_dir)
    tasks = []
    for entry, config in selected:
        try:
            if to_run:
                checks.check_metrics(config.metrics, manifest)
                checks.check_num_samples(config)
            tasks.append(_load(entry, config, sources, manifest))
        except InputError as error:
            raise InputError(f"{entry.task}: {error}") from error
    return tasks


def _methods(config: LightevalTaskConfig) -> list[SamplingMethod]:
    return sorted({SamplingMethod(metric.category) for metric in config.metrics})


def _load(
    entry: TaskEntry, config: LightevalTaskConfig, sources: Sources, manifest: Manifest
) -> Task:
    source = sources.open(config.hf_repo, entry.revision or config.hf_revision)
    in_order = list(_read_docs(config, source, config.evaluation_splits, shots=False))
    if not in_order:
        raise InputError("Its dataset has no rows to evaluate.")
    available, draws = list(in_order), random.Random(SAMPLE_ORDER_SEED)
    draws.shuffle(available)
    docs, methods = available[: entry.max_samples or manifest.max_samples], _methods(config)
    for doc in docs:
        doc.task_name, doc.sampling_methods = entry.task, methods
    checks.check_docs(docs, config.metrics)
    if source.is_own:
        checks.check_golds_filled(docs, config.metrics)
    seeds = (entry.num_fewshot_seeds or manifest.num_fewshot_seeds) if entry.shots else 1
    revisions = {"revision": source.commit}
    if entry.shots:
        if methods == [SamplingMethod.PERPLEXITY]:
            raise InputError(f"Perplexity takes no shots. Write '{entry.name}|0'.")
        shots_source = source
        if config.few_shots_dataset and config.few_shots_dataset != config.hf_repo:
            shots_source = sources.open(config.few_shots_dataset, entry.few_shots_revision)
            revisions["few_shots_revision"] = shots_source.commit
        pool, same_rows = _shots_pool(config, shots_source, source, in_order)
        selection = config.few_shots_select or "balanced"
        pickers = [
            ShotPicker(pool, entry.shots, selection, draws, same_rows=same_rows, seed=seed)
            for seed in range(seeds)
        ]
        docs += [replace(doc, fewshot_seed=seed) for seed in range(1, seeds) for doc in docs]
        for doc in docs:
            doc.fewshot_samples = pickers[doc.fewshot_seed].pick(doc)
    checks.check_lengths(docs)
    pinned = entry.model_copy(update=revisions)
    return Task(pinned, replace(config, hf_revision=source.commit), docs, len(available), seeds)


def _shots_pool(
    config: LightevalTaskConfig,
    own: DataFile | Repository,
    source: DataFile | Repository,
    evaluated: list[Doc],
) -> tuple[list[Doc], bool]:
    """The pool, and whether it is the evaluated rows themselves."""
    split = config.shots_split() or ("train" if config.few_shots_dataset else None)
    pool, twins = [], iter(evaluated)
    for doc in _read_docs(config, own, [split] if split else config.evaluation_splits, shots=True):
        # A row is often both a sample and a shot, and its texts need to be in memory only once.
        if (twin := next(twins, None)) and (twin.query, twin.choices) == (doc.query, doc.choices):
            doc.query, doc.choices = twin.query, copy.copy(twin.choices)
        pool.append(doc)
    for doc in pool:
        checks.check_gold(doc, "few-shot row")
    same_split = isinstance(own, DataFile) or not split or split in config.evaluation_splits
    return pool, own is source and same_split


def _read_docs(
    config: LightevalTaskConfig,
    source: DataFile | Repository,
    splits: Sequence[str],
    *,
    shots: bool,
) -> Iterator[Doc]:
    for split in splits[:1] if isinstance(source, DataFile) else splits:
        rows = source.rows(config.hf_subset, split, as_typed=config.cells_as_typed)
        with _seeded():
            for index, row in enumerate(rows):
                row["__index"], row["__few_shots"] = index, shots
                if doc := _make_doc(config, row, index):
                    doc.id = str(index)
                    yield doc


def _make_doc(config: LightevalTaskConfig, row: Row, index: int) -> Doc | None:
    try:
        if config.hf_filter and not config.hf_filter(row):
            return None
        doc = config.prompt_function(row, config.name)
    except Exception as error:
        cause = describe(error)
        if isinstance(error, KeyError):
            columns = [column for column in row if not column.startswith("__")]
            cause = f"There is no column {error}. {suggestion(str(error).strip(chr(39)), columns)}"
        raise InputError(f"Row {index} (counted from 0): {cause}") from error
    if doc and not (isinstance(doc, Doc) and isinstance(doc.query, str)):
        raise InputError("Its prompt function must return a lighteval_batch.Doc with a text query.")
    return doc


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """A prompt function that shuffles choices gives the same prompts whatever ran before it."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(PROMPT_FUNCTION_SEED)
    np.random.seed(PROMPT_FUNCTION_SEED)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
