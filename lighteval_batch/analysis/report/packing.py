"""Compresses each task's samples by itself, so that the page unpacks only what is looked at."""

import base64
import gzip
import json
from dataclasses import dataclass
from typing import Any

from lighteval_batch.analysis.report.samples import (
    Card,
    Paragraphs,
    TaskSamples,
    chosen,
    read_samples,
)
from lighteval_batch.results.reading import Key, Results

MAX_SAMPLES_A_TASK = 20_000
# A model that repeats itself compresses very well, and the browser must still hold its text.
MAX_UNPACKED_BYTES = 100_000_000
BUDGETS_HELD = 4  # of packed tasks whose share is not yet known


@dataclass(frozen=True)
class PackedTask:
    """A task's samples as the page holds them. `kept` of `total` fitted in."""

    name: str
    total: int
    kept: int
    blob: str  # JSON, gzip, base64


def pack_tasks(runs: list[Results], budget: int) -> list[PackedTask]:
    """Packs all tasks in `budget` bytes. Small ones stay whole, and the rest share equally."""
    names = sorted({task for run in runs for task in run.tasks})
    sizes, whole, room = {}, {}, BUDGETS_HELD * budget
    for name in names:
        task = _pack(runs, name, budget)
        sizes[name] = len(task.blob)
        if sizes[name] <= room:
            whole[name], room = task, room - sizes[name]
    packed = {}
    for index, name in enumerate(sorted(names, key=sizes.__getitem__)):
        share = budget // (len(names) - index)
        # Read again to be cut: holding every task's samples until now would take gigabytes.
        is_ready = name in whole and sizes[name] <= share
        packed[name] = whole[name] if is_ready else _pack(runs, name, share)
        budget -= len(packed[name].blob)
    return [packed[name] for name in names]


def _pack(runs: list[Results], task: str, budget: int) -> PackedTask:
    samples = read_samples(runs, task, MAX_SAMPLES_A_TASK, MAX_UNPACKED_BYTES)
    keys = [key for key in samples.keys if key in samples.questions]
    while True:
        content = json.dumps(_content(samples, keys), separators=(",", ":")).encode()
        blob = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
        room = min(budget / len(blob), MAX_UNPACKED_BYTES / len(content))
        if room >= 1 or not keys:
            return PackedTask(task, len(samples.keys), len(keys), blob)
        keys = chosen(keys, int(len(keys) * room * 0.95))


class _Shared:
    """Keeps once what runs and samples have in common, such as the shots of their prompts."""

    def __init__(self) -> None:
        self.paragraphs: dict[str, int] = {}
        self.texts: list[list[int]] = []
        self.options: dict[tuple[tuple[Any, ...], ...], int] = {}
        self._places: dict[Paragraphs, int] = {}

    def text(self, text: Paragraphs) -> int:
        if text not in self._places:
            self._places[text] = len(self.texts)
            known = self.paragraphs
            self.texts.append([known.setdefault(part, len(known)) for part in text])
        return self._places[text]

    def card(self, card: Card) -> Card:
        options = self.options.setdefault(tuple(map(tuple, card["options"])), len(self.options))
        return card | {"prompt": self.text(card["prompt"]), "options": options}


def _content(samples: TaskSamples, keys: list[Key]) -> dict[str, Any]:
    shared, questions = _Shared(), (samples.questions[key] for key in keys)
    return {
        "verdict": samples.verdict,
        "samples": [(id_, shared.text(query), seed) for id_, query, seed in questions],
        "answers": [
            [shared.card(cards[key]) if key in cards else None for key in keys]
            for cards in samples.cards
        ],
        "paragraphs": list(shared.paragraphs),
        "texts": shared.texts,
        "options": list(shared.options),
    }
