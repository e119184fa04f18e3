"""Counts the tokens behind an attempt's answers, by task and by the worker that computed them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.thoughts import answer_spans, holds_tag
from lighteval_batch.requests import Answer, Request
from lighteval_batch.results.schema import TaskTokens, TokenCounts
from lighteval_batch.runs.units import PlannedRequest

type Row = tuple[int | None, int | None, int | None, int]  # prompt, generated, thought, generations


class Ledger:
    """The tokens of one model's answers."""

    def __init__(self, config: ModelConfig) -> None:
        self._tags, self._has_tokenizer = config.reasoning_tags, config.has_tokenizer
        self._is_served = config.BACKEND == "endpoint"
        # By task and writer. A request that was met before was computed once, and has no writer.
        self._sums: dict[str, defaultdict[str, list[Row]]] = {}
        self._seen: set[str] = set()
        self._is_counting = False

    def start(self, task_name: str) -> None:
        """Begins a reading of a task's answers. Only the first one counts."""
        self._is_counting = task_name not in self._sums
        self._sums.setdefault(task_name, defaultdict(list))

    def add(
        self,
        task_name: str,
        planned: Sequence[PlannedRequest],
        answers: Sequence[Answer],
        writers: Sequence[str],
    ) -> None:
        if not self._is_counting:
            return
        rows = defaultdict(list)
        for item, answer, writer in zip(planned, answers, writers, strict=True):
            rows["" if item.key in self._seen else writer].append(self._row(item.request, answer))
            self._seen.add(item.key)
        for writer, own in rows.items():
            self._sums[task_name][writer].append(_summed(own))

    def tokens(self, writers: Collection[str], task_name: str | None = None) -> TaskTokens:
        """Sums one task, or all. What these workers wrote was paid for."""
        tasks = [self._sums[task_name]] if task_name else self._sums.values()
        rows = [(writer, row) for sums in tasks for writer, own in sums.items() for row in own]
        return TaskTokens(
            tokens=_counts(row for _, row in rows),
            paid_tokens=_counts(row for writer, row in rows if writer in writers),
        )

    @property
    def tasks(self) -> list[str]:
        return list(self._sums)

    def _row(self, request: Request, answer: Answer) -> Row:
        prompt = answer.billed_prompt
        if prompt is None and self._has_tokenizer:
            prompt = request.prompt_tokens
            if self._is_served:  # each choice is sent with its context
                prompt += len(request.context) * len(request.continuations[1:])
        if not request.decoding:
            return prompt, 0, 0, 0
        generated, thought = answer.billed_generated, answer.thought_tokens
        if generated is None:
            generated = len(answer.tokens) or None
        if thought is None and generated is not None:
            thinking = request.decoding.thinking
            if not (thinking or holds_tag(answer.text, self._tags)):
                thought = 0
            elif not any(b for _, b in answer_spans(answer.text, self._tags, thinking=thinking)):
                thought = generated
        return prompt, generated, thought, 1


def _summed(rows: Iterable[Row]) -> Row:
    """Adds rows up. One unknown count makes its sum unknown."""
    columns = zip((0, 0, 0, 0), *rows, strict=True)
    prompt, generated, thought, generations = (
        None if None in column else sum(filter(None, column)) for column in columns
    )
    return prompt, generated, thought, generations or 0


def _counts(rows: Iterable[Row]) -> TokenCounts:
    prompt, generated, thought, generations = _summed(rows)
    answer = None if generated is None or thought is None else max(generated - thought, 0)
    return TokenCounts(
        prompt=prompt,
        generated=generated,
        thought=thought,
        answer=answer,
        generations=generations,
        mean_answer=answer / generations if generations and answer is not None else None,
    )
