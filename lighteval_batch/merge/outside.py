"""Generations that were made elsewhere: the prompts to ask, and a file's rows matched to samples.

Nothing here touches the prediction cache, so such an answer can never pass for a model's.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, override

import numpy as np
import xxhash
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, ValidationError

from lighteval_batch.config.generation import GenerationParameters
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import InputError, some, suggestion
from lighteval_batch.merge.responses import Answered, samples_of
from lighteval_batch.merge.scoring import Sample
from lighteval_batch.models.completion import text_answer
from lighteval_batch.requests import Decoding, Request, Turns
from lighteval_batch.runs.units import PlannedRequest
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks.data.cells import is_blank, is_null
from lighteval_batch.tasks.data.files import is_data_file, read_rows
from lighteval_batch.tasks.task import Task

_GENERATIVE = SamplingMethod.GENERATIVE
# As OpenAI, Anthropic, Gemini, vLLM and TGI spell them.
_FINISH_REASONS = {
    **dict.fromkeys(["stop", "end_turn", "stop_sequence", "eos_token"], "stop"),
    **dict.fromkeys(["length", "max_tokens"], "length"),
    **dict.fromkeys(["refusal", "content_filter", "safety"], "refusal"),
}
_MISPLACED = "With a prompt that lacks the question"
_ADVICE = {
    "Missing": "Each needs an answer, which may be empty.",
    "Extra": "A row is a sample's index in its split, from 0, within any max_samples.",
    "Duplicate": "Several answers to one sample go in one list.",
    _MISPLACED: "Check the rows. If it was worded otherwise, drop the column.",
}


class Key(NamedTuple):
    """What tells one sample from all others."""

    task: str
    row: int
    variant: int | None  # where a row is asked again: for another few-shot seed, or split

    def __str__(self) -> str:
        variant = "" if self.variant is None else f" variant {self.variant}"
        return f"{self.task} row {self.row}{variant}"


def _finish_reason(value: Any) -> Any:
    return _FINISH_REASONS.get(str(value).strip().lower(), value)


_FinishReason = Annotated[Literal["stop", "length", "refusal"], BeforeValidator(_finish_reason)]


class _Entry(BaseModel):
    """A file's answers to one sample. Other columns are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    place: str  # for messages
    task: str | None = None
    row: NonNegativeInt
    variant: NonNegativeInt | None = None
    text: Annotated[list[str], BeforeValidator(as_list)]
    finish_reason: Annotated[list[_FinishReason], BeforeValidator(as_list)] = []
    prompt: str | Turns | None = None


class _WithoutTokenizer(ModelConfig):
    @property
    @override
    def has_tokenizer(self) -> bool:
        return False


def prompts_to_ask(tasks: list[Task], config: ModelConfig) -> Iterator[dict[str, Any]]:
    """Yields each sample's key, prompt and settings, in the order of the rows."""
    for task in tasks:
        _check_generative(task)
    for task in tasks:
        style = task.style(config, uses_chat=config.asks_for_chat)
        settings = _settings(task, chat=style.chat)
        shown = {name: settings[name] for name in ("max_new_tokens", "stop", "num_samples")}
        prompts = task.prompts(slice(None), _GENERATIVE, style)
        for key, [prompt] in sorted(zip(_keys(task), prompts, strict=True)):
            labels = {name: value for name, value in key._asdict().items() if value is not None}
            yield labels | {"prompt": prompt.content} | shown


class OutsideAnswers:
    """The answers in some files, of which each sample of the tasks must have exactly one entry."""

    def __init__(
        self, urls: Sequence[str], columns: Mapping[str, str], tasks: list[Task], model: ModelConfig
    ) -> None:
        """`columns` gives a file's own name for some of an entry's fields."""
        for task in tasks:
            _check_generative(task)
        self._config = _WithoutTokenizer(
            model_name=model.model_name,
            reasoning_tags=model.reasoning_tags,
            remove_reasoning_tags=model.remove_reasoning_tags,
        )
        entries = (entry for url in urls for entry in _entries(url, columns))
        self._entries = _matched(entries, tasks)
        self.counts: dict[str, dict[str, int]] = {}
        for task in tasks:
            wanted = self.generation(task)["num_samples"]
            for key in _keys(task):
                _check_count(self._entries[key], key, wanted)
            self.counts[task.name] = {"requests": wanted * len(task.docs), "cached_requests": 0}

    @property
    def digest(self) -> str:
        """A hash of the answers, whatever the order and format of their files."""
        digest = xxhash.xxh3_64()
        for key, entry in sorted(self._entries.items()):
            digest.update(json.dumps([key, entry.text, entry.finish_reason]).encode())
        return digest.hexdigest()

    def generation(self, task: Task) -> dict[str, Any]:
        """Returns the settings that scoring applies. How the answers were drawn is not known."""
        settings = _settings(task, chat=True)
        return {"max_new_tokens": None} | {name: settings[name] for name in ("stop", "num_samples")}

    def samples(self, task: Task) -> Iterator[Sample]:
        return samples_of(task, self._answered(task), self._config, self.generation(task))

    def _answered(self, task: Task) -> Iterator[Answered]:
        tags, stop = self._config.reasoning_tags, tuple(self.generation(task)["stop"])
        for index, key in enumerate(_keys(task)):
            entry = self._entries[key]
            prompt = entry.prompt
            if isinstance(prompt, list):
                prompt = json.dumps(prompt, ensure_ascii=False)
            decoding = Decoding(0, stop=stop, thinking=(prompt or "").rstrip().endswith(tags[0]))
            request = Request(np.empty(0, np.int32), decoding=decoding)
            reasons = entry.finish_reason or ["stop"] * len(entry.text)
            for order, (text, reason) in enumerate(zip(entry.text, reasons, strict=True)):
                answer = text_answer(text, decoding, tags, ended=reason != "length")
                if reason == "refusal":
                    answer.text, answer.finish_reason = "", "refusal"  # as from an endpoint
                labels = index, str(key.row), _GENERATIVE.value, order, prompt
                yield Answered(PlannedRequest("", *labels, request), answer)


def _check_generative(task: Task) -> None:
    if task.methods != [_GENERATIVE]:
        raise InputError(
            f"{task.name} needs a model's log-probabilities, and a generation has none. "
            "Leave the task out, or give its entry only metrics of a generated text."
        )


def _settings(task: Task, *, chat: bool) -> dict[str, Any]:
    # At temperature 0, a task would refuse to have several answers.
    return task.generation_settings(GenerationParameters(temperature=1), chat=chat)


def _keys(task: Task) -> list[Key]:
    """Returns the key of each of a task's docs."""
    totals, seen = Counter(doc.id for doc in task.docs), Counter[str]()
    keys = []
    for doc in task.docs:
        keys.append(Key(task.name, int(doc.id), seen[doc.id] if totals[doc.id] > 1 else None))
        seen[doc.id] += 1
    return keys


def _entries(url: str, columns: Mapping[str, str]) -> Iterator[_Entry]:
    name = public_url(url)
    if not is_data_file(url):
        raise InputError(f"{name} must be a .jsonl or .parquet file, or another data file.")
    sources = {field: columns.get(field, field) for field in _Entry.model_fields}
    for number, typed in enumerate(read_rows(url), 1):
        place = f"entry {number} of {name}"
        row = {column.casefold(): cell for column, cell in typed.items()} | typed
        cells = {
            field: cell
            for field, column in sources.items()
            if not (is_null if field == "text" else is_blank)(cell := row.get(column))
        }
        # An API gives no text with a refusal, nor where a thought used up the tokens.
        ending = _finish_reason(cells.get("finish_reason"))
        if sources["text"] in row and ending in ("refusal", "length"):
            cells.setdefault("text", "")
        try:
            yield _Entry.model_validate(cells | {"place": place})
        except ValidationError as error:
            problem = error.errors()[0]
            column = sources[field := str(problem["loc"][0])]
            if column not in row:
                cause = f"There is no column {column!r}, only {some(list(typed), 20)}. "
                cause += f"Name the right one with --{field}-column."
            elif problem["type"] == "missing":
                cause = f"Its {column} is null." + ' An empty answer is "".' * (field == "text")
            else:
                cause = f"{column}: {problem['msg']}, not {repr(problem['input'])[:60]}."
            raise InputError(f"In {place}: {cause}") from None


def _matched(entries: Iterator[_Entry], tasks: list[Task]) -> dict[Key, _Entry]:
    """Returns each sample's entry, or raises an InputError that names all that do not match."""
    docs = {key: doc for task in tasks for key, doc in zip(_keys(task), task.docs, strict=True)}
    names = _task_names(tasks)
    found: dict[Key, _Entry] = {}
    faults: defaultdict[str, list[str]] = defaultdict(list)
    for entry in entries:
        key = Key(_task_of(entry, names), entry.row, entry.variant)
        if key.variant == 0 and key not in docs:
            key = key._replace(variant=None)
        if key.variant is None and key._replace(variant=0) in docs:
            raise InputError(
                f"In {entry.place}: {key} is asked several times, for few-shot seeds or splits. "
                "Add the column 'variant', as 'lighteval-batch prompts' gives it."
            )
        if key not in docs:
            faults["Extra"].append(f"{key} ({entry.place})")
        elif (first := found.setdefault(key, entry)) is not entry:
            faults["Duplicate"].append(f"{key} ({first.place}, and {entry.place})")
        elif entry.prompt and not _asks(entry.prompt, docs[key]):
            faults[_MISPLACED].append(f"{key} ({entry.place})")
    if missing := sorted(docs.keys() - found.keys()):
        faults["Missing"] = list(map(str, missing))
    if faults:
        lines = [
            f"{kind} ({len(named):,}): {some(named, 10)}. {_ADVICE[kind]}"
            for kind, named in faults.items()
        ]
        advice = "Nothing was scored. 'lighteval-batch prompts' lists the samples."
        raise InputError("\n".join(["The answers do not match the samples.", *lines, advice]))
    return found


def _task_names(tasks: list[Task]) -> dict[str, str]:
    """Returns each task by its name, and without the shots where that fits no other."""
    short = Counter(task.name.partition("|")[0] for task in tasks)
    names = {name: task.name for task in tasks if short[name := task.name.partition("|")[0]] == 1}
    return names | {task.name: task.name for task in tasks}


def _task_of(entry: _Entry, names: dict[str, str]) -> str:
    if entry.task is None:
        if len(tasks := set(names.values())) > 1:
            raise InputError(f"In {entry.place}: There are several tasks, so it needs a 'task'.")
        return tasks.pop()
    if name := names.get(entry.task.strip()):
        return name
    hint = suggestion(entry.task, set(names.values()))
    raise InputError(f"In {entry.place}: The manifest has no task {entry.task!r}. {hint}")


def _asks(prompt: str | Turns, doc: Doc) -> bool:
    """Tells whether a prompt holds a sample's question, white space aside."""
    text = prompt if isinstance(prompt, str) else "".join(t.get("content", "") for t in prompt)
    question = doc.messages[-1]["content"] if doc.messages else doc.query
    question = question.removeprefix(doc.instruction or "")
    return "".join(question.split()) in "".join(text.split())


def _check_count(entry: _Entry, key: Key, wanted: int) -> None:
    if len(entry.text) != wanted:
        raise InputError(
            f"In {entry.place}: For {key}, num_samples is {wanted}, and it has {len(entry.text)}. "
            "Give that many answers in a list, or set num_samples in the task's entry."
        )
    if len(entry.finish_reason) not in (0, wanted):
        raise InputError(f"In {entry.place}: It needs a finish_reason for each answer, or none.")
