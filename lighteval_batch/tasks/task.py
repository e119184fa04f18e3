"""A task as one run uses it: its samples, with their shots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import xxhash

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.parsing.text import natural_order
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.gold_bits import gold_text, spaced_gold
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks.data.cells import labels_of
from lighteval_batch.tasks.prompts import UNCONDITIONED, Prompt, Style, chat_prompt, plain_prompt
from lighteval_batch.tasks.task_config import LightevalTaskConfig

# The keys of the averages that a task counts in. For each metric there, whether by its size.
type Groups = dict[str, dict[str, bool]]


@dataclass
class Task:
    """A loaded task: its entry in the manifest, its definition, and the samples to ask."""

    entry: TaskEntry  # with the dataset's commit as its revision
    config: LightevalTaskConfig
    docs: list[Doc]
    available_docs: int
    seeds: int = 1  # `docs` holds every sample once for each, a seed after the other
    skipped_rows: int = field(default=0, kw_only=True)  # by the prompt function
    listed_as: Sequence[str] = field(default=(), kw_only=True)  # the entries that stand for it
    whole: "Task | None" = field(default=None, kw_only=True)  # if it has only some samples of that
    tokenizes_jointly: ClassVar[bool] = False  # a prompt with its choice, and not each alone

    @property
    def name(self) -> str:
        return self.entry.key

    @property
    def methods(self) -> list[SamplingMethod]:
        return self.config.methods

    @property
    def needs_unconditioned(self) -> bool:
        return any(metric.computation.needs_unconditioned for metric in self.config.metrics)

    @property
    def answer_budget(self) -> int | None:
        """The tokens that its definition allows an answer."""
        budget = self.config.sampling.max_new_tokens or self.config.generation_size or 0
        return budget if budget > 0 else None

    @cached_property
    def places(self) -> Sequence[int]:
        """Where its samples are in the plan, which has all of them."""
        return range(len(self.docs))

    def only(self, places: Sequence[int]) -> Self:
        """Returns the task with only these samples, which every seed must have, to score them."""
        if len(places) == len(self.docs):
            return self
        part = replace(self, docs=[self.docs[place] for place in places], whole=self)
        part.places = places
        return part

    def groups(self) -> Groups | None:
        """Returns the averages that it counts in, or None where its name says which those are."""
        return None

    @cached_property
    def parts(self) -> dict[str, list[int]]:
        """The places in `docs` of each value of `scores_by`, by that part's key in the results."""
        parts: dict[str, list[int]] = {}
        for column in self.config.scores_by:
            places = defaultdict(list)
            for place, doc in enumerate(self.docs):
                for label in labels_of((doc.specific or {})[column]):
                    places[label].append(place)
            for label in sorted(places, key=natural_order):
                parts[part_key(self.name, column, label)] = places[label]
        return parts

    def style(self, model: ModelConfig, *, uses_chat: bool) -> Style:
        own = self.entry.system_prompt
        return Style(model.system_prompt if own is None else own or None, uses_chat)

    def prompts(self, samples: slice, method: str, style: Style) -> list[list[Prompt]]:
        """Returns the prompts of each of these samples, for one sampling method."""
        return [[_prompt(doc, method, style)] for doc in self.docs[samples]]

    def generation_settings(self, model: GenerationParameters, *, chat: bool) -> dict[str, Any]:
        """Returns the settings with which a model generates this task's answers.

        Each setting comes from the task entry, else the model config, else the task.
        """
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

    def digest(self, model: ModelConfig) -> str:
        """Hashes every text that a request is built from, and no metric or unscored gold."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        digest = xxhash.xxh3_128(repr(self.methods).encode())
        if self.entry.system_prompt is not None:  # a model's is in the model hash
            digest.update(repr(self.entry.system_prompt).encode())
        scored, unconditioned = SamplingMethod.LOGPROBS in self.methods, self.needs_unconditioned
        scores_gold = SamplingMethod.SCORED_GOLD in self.methods
        shots = {id(shot): shot for doc in self.docs for shot in doc.fewshot_samples}
        shot_texts = {key: _texts_of_shot(shot) for key, shot in shots.items()}
        for doc in self.docs:
            texts = [doc.id, doc.query, doc.instruction, *(as_list(doc.choices) if scored else [])]
            texts += [doc.unconditioned_query] if unconditioned else []
            texts += [gold_text(doc), doc.gold_prefix] if scores_gold else []
            texts += [text for turn in doc.messages or () for text in turn.values()]
            for shot in doc.fewshot_samples:
                texts += shot_texts[id(shot)]
            digest.update(repr([None if text is None else len(text) for text in texts]).encode())
            digest.update("".join(filter(None, texts)).encode())
        return digest.hexdigest()


def part_key(task: str, column: str, label: str) -> str:
    """Returns the key in the results of a task's scores on the rows with one value of a column."""
    name, _, shots = task.rpartition("|")
    return f"{name}[{column}={label}]|{shots}"


def _texts_of_shot(shot: Doc) -> list[str | None]:
    prefix = [] if shot.gold_prefix == " " else [shot.gold_prefix]
    return [shot.query, shot.instruction, shot.get_golds()[0], *prefix]


def _prompt(doc: Doc, method: str, style: Style) -> Prompt:
    if method == SamplingMethod.PERPLEXITY:
        return Prompt(doc.query)
    if method == UNCONDITIONED:
        return Prompt(doc.unconditioned_query or "", doc.choices or ())
    content = (chat_prompt if style.chat else plain_prompt)(doc, style.system_prompt)
    if method == SamplingMethod.SCORED_GOLD:
        return Prompt(content, [gold_text(doc) if style.chat else spaced_gold(doc)])
    return Prompt(content, (doc.choices or ()) if method == SamplingMethod.LOGPROBS else ())
