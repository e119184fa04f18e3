"""How plan and merge grow with samples, tasks and the cache. The answers are made up."""

import contextlib
import json
import random
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.measure import OURS, Measurement, measure
from benchmarks.table import Row
from lighteval_batch.cache import parts
from lighteval_batch.cache.store import TaskCache, model_cache
from lighteval_batch.cache.writer import CacheWriter
from lighteval_batch.requests import Answer, Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from lighteval_batch.storage.folder import Folder

MODEL = "HuggingFaceTB/SmolLM2-135M"
ORIGIN = parts.Origin("0" * 32, "made up", "cpu")
SIZES = 100_000, 1_000_000
TINY_TASKS = 2000
ANSWERS_A_FLUSH = 50_000
OTHER_MODELS, OTHER_TASKS, OTHER_ANSWERS = 10, 100, 10_000
WORDS = "river stone market winter engine garden letter bridge doctor island".split()  # noqa: SIM905
KINDS: dict[str, dict[str, Any]] = {
    "multiple-choice": {"choices": "options"},
    "generative": {"max_new_tokens": 16, "stop": ["\n"]},
}
VOCABULARY = 30_000
BYTES_A_TOKEN = 4
TEXT_A_FLUSH = 6_000_000


@dataclass(frozen=True)
class LongTexts:
    name: str
    questions: int
    answers: int  # to each
    prompt_bytes: int
    answer_bytes: int


LONG_TEXTS = [
    LongTexts("110 questions × 64 answers of 100 KB", 110, 64, 200, 100_000),
    LongTexts("10,000 answers of 30 KB", 10_000, 1, 200, 30_000),
    LongTexts("200 prompts of 510 KB", 200, 1, 510_000, 200),
]


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    for task in "mmlu|5", "mmlu_mcf|5":
        yield from _mmlu(task, datasets_dir, scratch / task.partition("|")[0])
    # Side by side, to halve the wait. Each then has one core of two, which only slows it.
    with ThreadPoolExecutor(len(KINDS)) as pool:
        large = list(pool.map(lambda kind: list(_one_large_task(kind, scratch / kind)), KINDS))
    yield from chain(*large)
    for texts in LONG_TEXTS:
        yield from _long_texts(texts, scratch / "long")
    yield from _tiny_tasks(scratch / "tiny")
    yield _crowded_cache(scratch / "crowded")


def _mmlu(task: str, datasets_dir: Path, folder: Path) -> Iterator[Row]:
    write_manifest(folder, tasks=[task], datasets_dir=str(datasets_dir.resolve()))
    planned, rerun = _plan_then("run", folder)
    yield _seconds(f"Plan all of {task}", planned, goal=10)
    yield _seconds(f"Run all of {task} from a warm cache", rerun, goal=10)


def _one_large_task(kind: str, folder: Path) -> Iterator[Row]:
    measured = []
    for size in SIZES:
        write_tasks(folder, kind, tasks=1, samples=size)
        measured.append(_plan_then("merge", folder))
        shutil.rmtree(folder)
    for stage, small, large in zip(("Plan", "Merge"), *measured, strict=True):
        name = f"{stage} {SIZES[1]:,} {kind} samples"
        yield _seconds(name, large, goal=300, beside=f"{SIZES[0]:,} samples: {small}")
        yield Row("Growth", f"{name}: peak memory", large.peak_bytes / 1e9, "GB", 2, True)


def _long_texts(texts: LongTexts, folder: Path) -> Iterator[Row]:
    answer_long_texts(texts, folder)
    for name, *arguments in ("Merge", "merge", "eval.yaml"), ("Report", "report", "outputs"):
        taken = measure([OURS, *arguments], folder)
        title, beside = f"{name} {texts.name}: peak memory", f"{taken.seconds:.0f} s"
        yield Row("Growth", title, taken.peak_bytes / 1e9, "GB", 1.5, True, beside)
    shutil.rmtree(folder)


def answer_long_texts(texts: LongTexts, folder: Path) -> None:
    """The costliest of each kind: an endpoint's prompts, which have a token for each byte, and
    answers with tokens and log-probabilities. Nothing is asked of the endpoint.
    """
    draws = np.random.default_rng(0)
    letters = draws.integers(ord("a"), ord("z"), (VOCABULARY, BYTES_A_TOKEN), np.uint8)
    letters[:, 0] = ord(" ")

    def made_up(size: int) -> Answer:
        # Arrow takes arrays for lists, and much faster.
        tokens: Any = draws.integers(VOCABULARY, size=size // BYTES_A_TOKEN, dtype=np.int32)
        logprobs: Any = -draws.random(len(tokens), np.float32)
        text = letters.take(tokens, axis=0).tobytes().decode()
        return Answer([logprobs], text=text, tokens=tokens, finish_reason="stop")

    folder.mkdir(parents=True)
    with (folder / "long.jsonl").open("w") as file:
        for _ in range(texts.questions):
            print(json.dumps({"text": made_up(texts.prompt_bytes).text}), file=file)
    task = {"name": "long", "dataset": "long.jsonl", "prompt": "{{ text }}", "gold": "yes"}
    (folder / "long.yaml").write_text(yaml.safe_dump(task | {"max_new_tokens": 32_768}))
    entry = {"task": "long|0", "num_samples": texts.answers, "temperature": 0.7}
    server = {"model_name": "served", "base_url": "http://127.0.0.1:8000/v1"}
    models = [{"backend": "endpoint", "model_args": server}]
    write_manifest(folder, models=models, tasks=[entry], custom_tasks=["long.yaml"])
    _command("plan", folder)
    _fill(folder, lambda *_: made_up(texts.answer_bytes), TEXT_A_FLUSH // texts.answer_bytes)


def _tiny_tasks(folder: Path) -> Iterator[Row]:
    write_tasks(folder, "multiple-choice", tasks=TINY_TASKS, samples=5)
    planned, merged = _plan_then("merge", folder)
    name = f"{TINY_TASKS:,} tasks of 5 rows"
    yield _seconds(f"Plan {name}", planned)
    yield _seconds(f"Merge {name}", merged)
    yield _seconds(f"Run {name} from a warm cache", _command("run", folder))


def _crowded_cache(folder: Path) -> Row:
    write_tasks(folder, "multiple-choice", tasks=1, samples=100)
    _plan_then("run", folder)
    alone = min(_command("run", folder).seconds for _ in range(3))
    caches = [_attempt(folder).model_cache]
    caches += [
        model_cache(str(folder / "cache"), MODEL, f"{n:016}") for n in range(1, OTHER_MODELS)
    ]
    answers = [(f"{n:032}", Answer([[-1.0]], [True])) for n in range(OTHER_ANSWERS)]
    table = parts.to_table(answers, ORIGIN)
    for cache in caches:
        for number in range(OTHER_TASKS):
            TaskCache(cache, f"other{number}|0").add(table)
    crowded = min(_command("run", folder).seconds for _ in range(3))
    name = f"A small warm run beside {OTHER_MODELS * OTHER_TASKS * OTHER_ANSWERS:,} other answers"
    beside = f"{crowded:.2f} s, and {alone:.2f} s without them"
    return Row("Growth", name, crowded / alone, "×", 1.1, True, beside)


def _seconds(name: str, taken: Measurement, goal: float | None = None, beside: str = "") -> Row:
    beside = beside or f"{taken.peak_bytes / 1e9:.2f} GB"
    return Row("Growth", name, taken.seconds, "s", goal, lower_is_better=True, beside=beside)


def _plan_then(command: str, folder: Path) -> tuple[Measurement, Measurement]:
    planned = _command("plan", folder)
    fill_cache(folder)
    return planned, _command(command, folder)


def _command(command: str, folder: Path) -> Measurement:
    return measure([OURS, command, "eval.yaml"], folder)


def write_manifest(folder: Path, **keys: Any) -> None:
    models = [{"model_args": {"model_name": MODEL, "device": "cpu"}}]
    Folder(str(folder)).write(
        "eval.yaml", yaml.safe_dump({"models": models, "cache_dir": "cache", **keys}).encode()
    )


def write_tasks(folder: Path, kind: str, *, tasks: int, samples: int) -> None:
    """Each has its own prompt and data file: questions of 20 words, and four options."""
    (folder / "tasks").mkdir(parents=True)
    draws, names = random.Random(0), [f"task{number}" for number in range(tasks)]
    for name in names:
        with (folder / f"tasks/{name}.jsonl").open("w") as file:
            for _ in range(samples):
                options = [f" {word}" for word in draws.sample(WORDS, 4)]
                question = " ".join(draws.choices(WORDS, k=20))
                row = {"question": question, "options": options, "answer": options[0]}
                print(json.dumps(row), file=file)
        prompt = f"Question of {name}: {{{{ question }}}}?\nAnswer:"
        task = {"name": name, "dataset": f"{name}.jsonl", "prompt": prompt, "gold": "{{ answer }}"}
        (folder / f"tasks/{name}.yaml").write_text(yaml.safe_dump(task | KINDS[kind]))
    write_manifest(folder, tasks=[f"{name}|0" for name in names], custom_tasks=["tasks"])


def fill_cache(folder: Path) -> None:
    _fill(folder, _made_up, ANSWERS_A_FLUSH)


def _fill(folder: Path, answer: Callable[[str, Request], Answer], answers_a_flush: int) -> None:
    attempt, unsaved = _attempt(folder), 0
    writer = CacheWriter(attempt.model_cache)
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        for index, unit in enumerate(attempt.plan.units):
            for item in reader.requests([index]):
                writer.add(unit.task, item.key, answer(item.key, item.request))
            if (unsaved := unsaved + unit.requests) >= answers_a_flush:
                writer.flush(ORIGIN)
                unsaved = 0
    writer.flush(ORIGIN)


def _attempt(folder: Path) -> Attempt:
    [plan] = folder.glob("outputs/runs/*/plan.json")
    return Attempt.at(str(plan.parent))


def _made_up(key: str, request: Request) -> Answer:
    noise = list(bytes.fromhex(key))
    if request.decoding:
        logprobs = [-value / 37 for value in noise[:8]]
        text = f" {WORDS[noise[0] % len(WORDS)]}"
        return Answer([logprobs], text=text, tokens=noise[:8], finish_reason="stop")
    choices = [[-noise[n % 16] / 37] * len(own) for n, own in enumerate(request.continuations)]
    return Answer(choices, greedy=[False] * len(choices))
