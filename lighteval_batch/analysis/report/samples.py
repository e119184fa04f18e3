"""One task's details from every run, paired by sample, in the form that the page's script reads."""

import contextlib
import heapq
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lighteval_batch.analysis.compare.pairing import Key, sample_keys
from lighteval_batch.errors import InputError, describe
from lighteval_batch.results.reading import Results
from lighteval_batch.samples import as_list

_DOC = "id query fewshot_seed choices gold_index gold_indexes instruction specific"
_RESPONSE = (
    "input text text_post_processed reasonings logprobs finish_reasons truncated_tokens_count"
)
_FIELDS = [
    *(f"doc.{name}" for name in _DOC.split()),
    *(f"model_response.{name}" for name in _RESPONSE.split()),
    "metric",
]
type Answer = dict[str, Any]
type Paragraphs = tuple[str, ...]
_POINTER_BYTES = 8


@dataclass(frozen=True)
class TaskSamples:
    keys: list[Key]  # of all samples, read or not
    questions: dict[Key, tuple[str, Paragraphs, int]]  # id, query and few-shot seed of those read
    answers: list[dict[Key, Answer]]  # for each run
    verdict: tuple[str, int] | None  # the metric that tells right from wrong, and its best value


def chosen(keys: list[Key], count: int) -> list[Key]:
    """By hash, so that the choice is blind to the scores and the same for every run."""
    if len(keys) <= count:
        return keys
    kept = set(heapq.nsmallest(count, keys, key=lambda key: xxh3_64_intdigest(ascii(key).encode())))
    return [key for key in keys if key in kept]


class _Held:
    """Keeps equal texts once, such as shots, and counts the memory of all."""

    def __init__(self) -> None:
        self.size = 0
        self._texts: dict[str, str] = {}

    def text(self, text: str) -> str:
        self.size += _POINTER_BYTES + (0 if text in self._texts else sys.getsizeof(text))
        return self._texts.setdefault(text, text)

    def paragraphs(self, text: str) -> Paragraphs:
        return tuple(map(self.text, text.split("\n\n")))

    def question(self, doc: dict[str, Any]) -> tuple[str, Paragraphs, int]:
        query = self.paragraphs(doc["query"] or "")
        return str(doc.get("id", "")), query, doc.get("fewshot_seed") or 0

    def answer(self, answer: Answer) -> Answer:
        written = (
            text for name in ("texts", "thoughts", "extracted") for text in answer.get(name, ())
        )
        self.size += sum(map(sys.getsizeof, written))
        choices, golds = answer["options"]
        options = [list(map(self.text, choices)), golds]
        return answer | {"prompt": self.paragraphs(answer["prompt"]), "options": options}


def read_samples(runs: list[Results], task: str, limit: int, most_bytes: int) -> TaskSamples:
    """At most `limit` samples, and fewer if their texts would take more than `most_bytes`."""
    files = [run.source(task) for run in runs]
    own_keys = [_keys(file, task) for file in files]
    keys = list(dict.fromkeys(key for own in own_keys for key in own))
    kept = chosen(keys, limit)
    while True:
        wanted, held = set(kept), _Held()
        questions: dict[Key, tuple[str, Paragraphs, int]] = {}
        answers: list[dict[Key, Answer]] = [{} for _ in runs]
        rows = (
            (own, *row)
            for file, file_keys, own in zip(files, own_keys, answers, strict=True)
            for row in _read(file, task, file_keys, wanted, held)
        )
        for own, key, question, answer in rows:
            own[key] = answer
            questions.setdefault(key, question)
            if held.size > most_bytes:
                break
        else:
            return TaskSamples(keys, questions, answers, _verdict(runs, task, answers))
        share_read = sum(map(len, answers)) / sum(key in wanted for own in own_keys for key in own)
        kept = chosen(kept, int(len(kept) * share_read * 0.9))


def _keys(run: Results, task: str) -> list[Key]:
    with _unknown_form_named(run, task):
        return list(sample_keys(run, task)) if task in run.tasks and run.output_folder else []


def _read(
    run: Results, task: str, keys: list[Key], wanted: set[Key], held: _Held
) -> Iterator[tuple[Key, tuple[str, Paragraphs, int], Answer]]:
    if wanted.isdisjoint(keys):
        return
    is_ours, start = "format_version" in run.general, 0
    with _unknown_form_named(run, task):
        for piece in run.details_pieces(
            task, _FIELDS if is_ours else [*_FIELDS, "doc.fewshot_samples"]
        ):
            own, start = keys[start : start + len(piece)], start + len(piece)
            rows = piece.filter(pa.array([key in wanted for key in own])).to_pylist()
            for key, row in zip(filter(wanted.__contains__, own), rows, strict=True):
                yield key, held.question(row["doc"]), held.answer(_answer(row, is_ours))


@contextlib.contextmanager
def _unknown_form_named(run: Results, task: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise InputError(
            f"The details of {task} beside {run.url} have an unknown form: {describe(error)}"
        ) from error


def _answer(row: dict[str, Any], is_ours: bool) -> Answer:
    doc, response = row["doc"], row["model_response"]
    prompt = response.get("input")
    answer = {
        "prompt": _prompt_text(prompt) if prompt else _rebuilt_prompt(doc),
        "isRebuilt": not prompt,
        "options": [
            [_text(choice) for choice in as_list(doc.get("choices"))],
            as_list(doc.get("gold_indexes") or doc.get("gold_index")),
        ],
        "texts": as_list(response.get("text_post_processed") or response.get("text")),
        "thoughts": as_list(response.get("reasonings")) or _removed_text(response),
        "extracted": _extracted(doc.get("specific")),
        "logprobs": [_scalar(value) for value in as_list(response.get("logprobs"))],
        "finishes": as_list(response.get("finish_reasons")),
        # lighteval stores a count here also for prompts that it did not cut.
        "truncated": is_ours and response.get("truncated_tokens_count"),
        "metrics": {
            name: _scalar(value)
            for name, value in (row.get("metric") or {}).items()
            if isinstance(value, int | float)  # the rest are inputs of corpus-level metrics
        },
    }
    return {name: value for name, value in answer.items() if value or name == "prompt"}


def _removed_text(response: dict[str, Any]) -> list[str]:
    """lighteval leaves the thoughts in `text`, and only strips them from its copy."""
    texts = (as_list(response.get(name)) for name in ("text", "text_post_processed"))
    removed = [whole.removesuffix(final) for whole, final in zip(*texts, strict=False)]
    return removed if any(removed) else []


def _prompt_text(prompt: str | list[dict[str, Any]]) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)


def _rebuilt_prompt(doc: dict[str, Any]) -> str:
    """lighteval's transformers backend stores the shots and the query, but not their sum."""
    instruction, parts = doc.get("instruction") or "", []
    for shot in doc.get("fewshot_samples") or []:
        choices, golds = as_list(shot.get("choices")), as_list(shot.get("gold_index"))
        gold = _text(choices[golds[0]]) if golds and 0 <= golds[0] < len(choices) else ""
        parts.append(f"{shot['query'].removeprefix(instruction)} {gold.strip()}")
    return instruction + "\n\n".join([*parts, (doc["query"] or "").removeprefix(instruction)])


def _extracted(specific: Any) -> list[str]:
    if isinstance(specific, str) and "extracted_predictions" in specific:
        specific = json.loads(specific)
    found = specific.get("extracted_predictions") if isinstance(specific, dict) else None
    return [_text(item) for item in as_list(found)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _scalar(value: float | None) -> float | str:
    """JSON has neither NaN nor infinity."""
    return round(value, 4) if value is not None and math.isfinite(value) else str(value)


def _verdict(
    runs: list[Results], task: str, answers: list[dict[Key, Answer]]
) -> tuple[str, int] | None:
    """The first metric that is always 0 or 1, or else the first that stays between them."""
    best = {s.metric: int(s.higher_is_better) for r in runs for s in r.scores if s.task == task}
    scored = [answer.get("metrics", {}) for own in answers for answer in own.values()]
    ranks = {}
    for name in best:
        values = [own[name] for own in scored if isinstance(own.get(name), int | float)]
        if values and 0 <= min(values) <= max(values) <= 1:
            ranks[name] = -len(values), not set(values) <= {0, 1}  # one that all runs have first
    if not ranks:
        return None
    metric = min(ranks, key=ranks.__getitem__)
    return metric, best[metric]
