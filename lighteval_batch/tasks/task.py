"""A task as one run uses it: its samples, with their shots."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError, describe, suggestion
from lighteval_batch.samples import Doc, SamplingMethod, as_list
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

    @property
    def name(self) -> str:
        return self.entry.task

    @property
    def methods(self) -> list[SamplingMethod]:
        return _methods(self.config)

    def generation_settings(self, model: GenerationParameters, *, chat: bool) -> dict[str, Any]:
        """Each setting comes from the task entry, else the model config, else the task."""
        size = self.config.generation_size or 0
        defaults = {
            "max_new_tokens": size if size > 0 else None,
            "stop": [] if chat else as_list(self.config.stop_sequence),
            "num_samples": max(as_list(self.config.num_samples), default=1),
            "temperature": 0.0,
            "repetition_penalty": 1.0,
            "seed": 0,
        }
        settings = defaults | self.config.sampling.chosen() | model.chosen() | self.entry.chosen()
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
        scored = SamplingMethod.LOGPROBS in self.methods
        for doc in self.docs:
            texts = [doc.id, doc.query, doc.instruction, *(as_list(doc.choices) if scored else [])]
            for shot in doc.fewshot_samples:
                texts += [shot.query, shot.instruction, shot.get_golds()[0]]
            digest.update(repr([None if text is None else len(text) for text in texts]).encode())
            digest.update("".join(filter(None, texts)).encode())
        return digest.hexdigest()


def load_tasks(manifest: Manifest) -> list[Task]:
    selected = select_tasks(manifest.tasks, manifest.custom_tasks)
    sources = Sources(manifest.datasets_dir)
    tasks = []
    for entry, config in selected:
        try:
            tasks.append(_load(entry, config, sources, entry.max_samples or manifest.max_samples))
        except InputError as error:
            raise InputError(f"{entry.task}: {error}") from error
    return tasks


def _methods(config: LightevalTaskConfig) -> list[SamplingMethod]:
    return sorted({SamplingMethod(metric.category) for metric in config.metrics})


def _load(
    entry: TaskEntry, config: LightevalTaskConfig, sources: Sources, limit: int | None
) -> Task:
    source = sources.open(config.hf_repo, entry.revision or config.hf_revision)
    available = _read_docs(config, source, config.evaluation_splits, shots=False)
    if not available:
        raise InputError("Its dataset has no rows to evaluate.")
    draws = random.Random(SAMPLE_ORDER_SEED)
    draws.shuffle(available)
    docs, methods = available[:limit], _methods(config)
    for doc in docs:
        _check(doc, config, methods)
        doc.task_name, doc.sampling_methods = entry.task, methods
    _check_contest(docs, config)
    if entry.shots:
        if methods == [SamplingMethod.PERPLEXITY]:
            raise InputError(f"Perplexity takes no shots. Write '{entry.name}|0'.")
        pool, same_rows = _shots_pool(config, source, sources)
        selection = config.few_shots_select or "balanced"
        picker = ShotPicker(pool, entry.shots, selection, draws, same_rows=same_rows)
        for doc in docs:
            doc.fewshot_samples = picker.pick(doc)
    pinned = entry.model_copy(update={"revision": source.commit})
    return Task(pinned, replace(config, hf_revision=source.commit), docs, len(available))


def _shots_pool(
    config: LightevalTaskConfig, source: DataFile | Repository, sources: Sources
) -> tuple[list[Doc], bool]:
    """The pool, and whether it is the evaluated rows themselves."""
    own = sources.open(config.few_shots_dataset, None) if config.few_shots_dataset else source
    split = config.shots_split() or ("train" if config.few_shots_dataset else None)
    pool = _read_docs(config, own, [split] if split else config.evaluation_splits, shots=True)
    for doc in pool:
        _check_gold(doc, "few-shot row")
    same_split = isinstance(own, DataFile) or not split or split in config.evaluation_splits
    return pool, own is source and same_split


def _read_docs(
    config: LightevalTaskConfig,
    source: DataFile | Repository,
    splits: Sequence[str],
    *,
    shots: bool,
) -> list[Doc]:
    docs = []
    for split in splits[:1] if isinstance(source, DataFile) else splits:
        rows = source.rows(config.hf_subset, split)
        with _seeded():
            for index, row in enumerate(rows):
                row["__index"], row["__few_shots"] = index, shots
                if doc := _make_doc(config, row, index):
                    doc.id = str(index)
                    docs.append(doc)
    return docs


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


def _check(doc: Doc, config: LightevalTaskConfig, methods: list[SamplingMethod]) -> None:
    if SamplingMethod.LOGPROBS in methods and not (
        doc.choices and all(isinstance(choice, str) and choice for choice in doc.choices)
    ):
        raise InputError(f"Row {doc.id} (counted from 0) needs choices that are non-empty text.")
    if any(metric.needs_gold for metric in config.metrics):
        _check_gold(doc, "row")


def _check_contest(docs: list[Doc], config: LightevalTaskConfig) -> None:
    """A generative task's only choices are its golds, so the likeliest would always be right."""
    ranking = [m for m in config.metrics if m.needs_gold and m.category == SamplingMethod.LOGPROBS]
    if ranking and all(len(doc.choices or []) == len(as_list(doc.gold_index)) for doc in docs):
        raise InputError(
            f"The metric {ranking[0].metric_name} needs wrong choices beside the gold, and no row "
            "has any. Use em, or give the task choices."
        )


def _check_gold(doc: Doc, kind: str) -> None:
    indexes, count = as_list(doc.gold_index), len(doc.choices or [])
    if not indexes or not all(index in range(count) for index in indexes):
        raise InputError(
            f"The {kind} {doc.id} (counted from 0) has no gold: its gold index is "
            f"{doc.gold_index}, and it has {count} choices."
        )
    if not all(isinstance(gold, str) for gold in doc.get_golds()):
        raise InputError(f"The gold of the {kind} {doc.id} (counted from 0) must be text.")
