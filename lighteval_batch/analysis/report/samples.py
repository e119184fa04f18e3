"""One task's details from every run, paired by sample, in the form that the page's script reads."""

import contextlib
import heapq
import json
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from lighteval_batch.errors import InputError, describe
from lighteval_batch.results.details import Detail
from lighteval_batch.results.reading import Key, Results
from lighteval_batch.samples import Doc, ModelResponse, as_list

_DOC = "id query fewshot_seed choices gold_index gold_indexes instruction specific"
_RESPONSE = (
    "input text text_post_processed reasonings logprobs finish_reasons truncated_tokens_count"
)
_FIELDS = [
    *(f"doc.{name}" for name in _DOC.split()),
    *(f"model_response.{name}" for name in _RESPONSE.split()),
    "metric",
]
type Card = dict[str, Any]  # one run's response to one sample, as sample_card.js shows it
type Paragraphs = tuple[str, ...]
type Rows = Iterable[tuple[Key, dict[str, Any]]]  # as they are stored
_POINTER_BYTES = 8


@dataclass(frozen=True)
class TaskSamples:
    """The samples of one task that were read, with each run's card for them."""

    keys: list[Key]  # of all samples, read or not
    questions: dict[Key, tuple[str, Paragraphs, int]]  # id, query and few-shot seed of those read
    cards: list[dict[Key, Card]]  # for each run
    verdict: tuple[str, int] | None  # the metric that tells right from wrong, and its best value


def chosen(keys: list[Key], count: int) -> list[Key]:
    """Chooses `count` keys by hash, so that the choice is blind to scores and always the same."""
    if len(keys) <= count:
        return keys
    kept = set(heapq.nsmallest(count, keys, key=lambda key: xxh3_64_intdigest(ascii(key).encode())))
    return [key for key in keys if key in kept]


class _Held:
    """Keeps equal texts once, such as shots, and counts the memory of all."""

    def __init__(self) -> None:
        self.size = 0
        self._texts: dict[str, str] = {}
        self._split: dict[int, Paragraphs] = {}  # by hash: most runs have the same prompts

    def text(self, text: str) -> str:
        self.size += _POINTER_BYTES + (0 if text in self._texts else sys.getsizeof(text))
        return self._texts.setdefault(text, text)

    def paragraphs(self, text: str) -> Paragraphs:
        if (digest := xxh3_128_intdigest(text.encode())) not in self._split:
            self._split[digest] = tuple(map(self.text, text.split("\n\n")))
        return self._split[digest]

    def question(self, doc: Doc) -> tuple[str, Paragraphs, int]:
        return doc.id, self.paragraphs(doc.query), doc.fewshot_seed

    def card(self, card: Card) -> Card:
        written = (
            text for name in ("texts", "thoughts", "extracted") for text in card.get(name, ())
        )
        self.size += sum(map(sys.getsizeof, written))
        choices, golds = card["options"]
        options = [list(map(self.text, choices)), golds]
        return card | {"prompt": self.paragraphs(card["prompt"]), "options": options}


def read_samples(runs: list[Results], task: str, limit: int, most_bytes: int) -> TaskSamples:
    """Reads at most `limit` samples, and fewer if their texts would pass `most_bytes`."""
    files = [run.source(task) for run in runs]
    fitted = 0  # rows, before the memory was spent
    # Most tasks fit whole, and then their keys need no pass of their own.
    if all((file.content.summary(task).samples or 0) <= limit for file in files):
        whole = _Cards(runs, task, (_all_rows(file, task) for file in files))
        if whole.read(limit, most_bytes):
            return whole.samples(list(whole.questions))
        fitted = sum(map(len, whole.cards))
        del whole
    keys_by_run = [_keys(file, task) for file in files]
    keys = list(dict.fromkeys(key for key in chain(*keys_by_run)))
    kept = chosen(keys, limit)
    if fitted and len(keys) <= limit:
        kept = _fewer(kept, fitted, keys_by_run)
    while True:
        rows = map(partial(_rows_among, task=task, wanted=set(kept)), files, keys_by_run)
        if (part := _Cards(runs, task, rows)).read(limit, most_bytes):
            return part.samples(keys)
        kept = _fewer(kept, sum(map(len, part.cards)), keys_by_run)


def _fewer(kept: list[Key], fitted: int, keys_by_run: list[list[Key]]) -> list[Key]:
    """Returns as many of the keys as should fit, given how many of their rows did."""
    wanted = set(kept)
    share = fitted / sum(key in wanted for key in chain(*keys_by_run))
    return chosen(kept, int(len(kept) * share * 0.9))


class _Cards:
    """One try at holding some rows of every run as cards."""

    def __init__(self, runs: list[Results], task: str, rows: Iterable[Rows]) -> None:
        self._runs, self._task, self._rows = runs, task, rows
        self.questions: dict[Key, tuple[str, Paragraphs, int]] = {}
        self.cards: list[dict[Key, Card]] = [{} for _ in runs]

    def read(self, limit: int, most_bytes: int) -> bool:
        """Reads the rows, and tells whether they kept within both limits."""
        held = _Held()
        for run, rows, cards in zip(self._runs, self._rows, self.cards, strict=True):
            file = run.source(self._task)
            with _unknown_form_named(file, self._task):
                for key, stored in rows:
                    row = Detail.of(stored)
                    if key not in self.questions:
                        self.questions[key] = held.question(row.doc)
                    cards[key] = held.card(_card(row, file.is_lightevals))
                    if held.size > most_bytes or len(self.questions) > limit:
                        return False
        return True

    def samples(self, keys: list[Key]) -> TaskSamples:
        verdict = _verdict(self._runs, self._task, self.cards)
        return TaskSamples(keys, self.questions, self.cards, verdict)


def _has_details(run: Results, task: str) -> bool:
    return task in run.tasks and bool(run.output_folder)


def _fields_of(run: Results) -> list[str]:
    return [*_FIELDS, "doc.fewshot_samples"] if run.is_lightevals else _FIELDS


def _keys(run: Results, task: str) -> list[Key]:
    with _unknown_form_named(run, task):
        return list(run.sample_keys(task)) if _has_details(run, task) else []


def _all_rows(run: Results, task: str) -> Rows:
    return run.keyed_rows(task, _fields_of(run)) if _has_details(run, task) else ()


def _rows_among(run: Results, keys: list[Key], *, task: str, wanted: set[Key]) -> Rows:
    """Yields the wanted rows, given every row's key. The others never become objects."""
    if wanted.isdisjoint(keys):
        return
    start = 0
    for piece in run.details_pieces(task, _fields_of(run)):
        in_piece, start = keys[start : start + len(piece)], start + len(piece)
        rows = piece.filter(pa.array([key in wanted for key in in_piece])).to_pylist()
        yield from zip(filter(wanted.__contains__, in_piece), rows, strict=True)


@contextlib.contextmanager
def _unknown_form_named(run: Results, task: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise InputError(
            f"The details of {task} beside {run.url} have an unknown form: {describe(error)}"
        ) from error


def _card(row: Detail, is_lightevals: bool) -> Card:
    doc, response = row.doc, row.model_response
    noted = doc.specific if isinstance(doc.specific, dict) else {}
    card = {
        "prompt": _prompt_text(response.input) if response.input else _rebuilt_prompt(doc),
        "isRebuilt": not response.input,
        "options": [list(map(_text, as_list(doc.choices))), as_list(doc.gold_index)],
        "texts": as_list(response.text_post_processed or response.text),
        "thoughts": as_list(response.reasonings) or _removed_text(response),
        "extracted": list(map(_text, as_list(noted.get("extracted_predictions")))),
        "logprobs": list(map(_scalar, as_list(response.logprobs))),
        "finishes": as_list(response.finish_reasons),
        # lighteval stores a count here also for prompts that it did not cut.
        "truncated": not is_lightevals and response.truncated_tokens_count,
        "metrics": {
            name: _scalar(value)
            for name, value in row.metric.items()
            if isinstance(value, int | float)  # the rest are inputs of corpus-level metrics
        },
    }
    return {name: value for name, value in card.items() if value or name == "prompt"}


def _removed_text(response: ModelResponse) -> list[str]:
    """Returns the thoughts that lighteval leaves in `text`, and strips only from its copy."""
    texts = as_list(response.text), as_list(response.text_post_processed)
    removed = [whole.removesuffix(final) for whole, final in zip(*texts, strict=False)]
    return removed if any(removed) else []


def _prompt_text(prompt: str | list[dict[str, Any]]) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)


def _rebuilt_prompt(doc: Doc) -> str:
    """Joins the shots and the query, since lighteval's transformers backend stores no prompt."""
    instruction, parts = doc.instruction or "", []
    for shot in doc.fewshot_samples:
        choices, golds = as_list(shot.choices), as_list(shot.gold_index)
        gold = _text(choices[golds[0]]) if golds and 0 <= golds[0] < len(choices) else ""
        parts.append(f"{shot.query.removeprefix(instruction)} {gold.strip()}")
    return instruction + "\n\n".join([*parts, doc.query.removeprefix(instruction)])


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _scalar(value: float | None) -> float | str:
    """Rounds a number. NaN and infinity become text, since JSON has neither."""
    return round(value, 4) if value is not None and math.isfinite(value) else str(value)


def _verdict(
    runs: list[Results], task: str, cards: list[dict[Key, Card]]
) -> tuple[str, int] | None:
    """Picks the metric that tells right from wrong: always 0 or 1, or else between them."""
    best = {s.metric: int(s.higher_is_better) for r in runs for s in r.scores if s.task == task}
    scored = [card.get("metrics", {}) for of_run in cards for card in of_run.values()]
    ranks = {}
    for name in best:
        values = [scores[name] for scores in scored if isinstance(scores.get(name), int | float)]
        if values and 0 <= min(values) <= max(values) <= 1:
            ranks[name] = -len(values), not set(values) <= {0, 1}  # one that all runs have first
    if not ranks:
        return None
    metric = min(ranks, key=ranks.__getitem__)
    return metric, best[metric]
