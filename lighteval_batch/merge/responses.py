"""Puts a sample's answers together as the responses that metrics and details see."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.merge.scoring import Sample
from lighteval_batch.models.thoughts import split_thoughts
from lighteval_batch.requests import Answer, Tokens
from lighteval_batch.runs.units import PlannedRequest
from lighteval_batch.samples import ModelResponse, SamplingMethod
from lighteval_batch.tasks.answer_pattern import AnswerPattern
from lighteval_batch.tasks.prompts import UNCONDITIONED
from lighteval_batch.tasks.task import Task

_DOC_SETTINGS = {
    "generation_size": "max_new_tokens",
    "stop_sequences": "stop",
    "num_samples": "num_samples",
}
UNKNOWN_TOKEN = -1
# A longer list of tokens shares one object for each id, and so takes a fifth of the memory.
_MANY_TOKENS = 256
_SHARED_IDS = 2**19
_POINTER_BYTES, _INTEGER_BYTES = 8, 32


class Answered(NamedTuple):
    """A planned request with its answer from the cache."""

    planned: PlannedRequest
    answer: Answer


def samples_of(
    task: Task, answered: Iterable[Answered], config: ModelConfig, generation: dict[str, Any] | None
) -> Iterator[Sample]:
    """Pairs each of a task's docs with its responses."""
    settings = {name: generation[key] for name, key in _DOC_SETTINGS.items() if generation}
    methods = [method.value for method in task.methods]
    pattern = task.config.extract and AnswerPattern(task.config.extract)
    for doc, groups in zip(task.docs, _by_method(answered, task.places), strict=True):
        responses = {method: build_response(groups[method], config) for method in methods}
        if unconditioned := groups[UNCONDITIONED]:
            logprobs = build_response(unconditioned, config).logprobs
            responses[SamplingMethod.LOGPROBS].unconditioned_logprobs = logprobs
        # A copy: a user's metric may write into `specific`, and the next model has the same docs.
        specific = doc.specific and dict(doc.specific)
        sample = Sample(replace(doc, specific=specific, **settings), responses)
        if pattern and SamplingMethod.GENERATIVE in responses:
            pattern.read(sample.doc, responses[SamplingMethod.GENERATIVE])
        yield sample


def _by_method(
    answered: Iterable[Answered], places: Iterable[int]
) -> Iterator[defaultdict[str, list[Answered]]]:
    """Yields the answers of the sample at each place, by method. An empty text has none."""
    entries = iter(answered)
    entry = next(entries, None)
    for place in places:
        groups = defaultdict[str, list[Answered]](list)
        while entry and entry.planned.sample == place:
            groups[entry.planned.method].append(entry)
            entry = next(entries, None)
        yield groups


def build_response(answered: Sequence[Answered], config: ModelConfig) -> ModelResponse:
    """Builds a response from the answers of one sample and method, in their order."""
    response = ModelResponse()
    if not answered:
        return response
    first, tags = answered[0].planned, config.reasoning_tags
    response.input = first.prompt
    response.input_tokens = _lean(first.request.context) if config.has_tokenizer else []
    final_texts = []
    for item, answer in answered:
        response.truncated_tokens_count = max(
            response.truncated_tokens_count, item.request.truncated
        )
        response.padded_tokens_count = max(response.padded_tokens_count, answer.padding)
        response.logprobs += map(math.fsum, answer.logprobs)
        response.argmax_logits_eq_gold += answer.greedy
        response.output_tokens += [
            tokens.tolist() if config.has_tokenizer else [UNKNOWN_TOKEN] * len(logprobs)
            for tokens, logprobs in zip(item.request.continuations, answer.logprobs, strict=False)
        ]
        if decoding := item.request.decoding:
            final_text, thoughts = split_thoughts(answer.text, tags, thinking=decoding.thinking)
            final_texts.append(final_text if config.remove_reasoning_tags else answer.text)
            response.text.append(answer.text)
            response.reasonings.append(thoughts)
            response.output_tokens.append(_lean(answer.tokens))
            response.finish_reasons.append(answer.finish_reason or "stop")
    response.text_post_processed = final_texts or None
    return response


def _lean(tokens: Tokens | list[int]) -> list[int]:
    if len(tokens) > _MANY_TOKENS:
        tokens = np.asarray(tokens, np.int32)
        if (highest := int(tokens.view(np.uint32).max())) < _SHARED_IDS:  # and none is below 0
            tokens = _integers(highest.bit_length()).take(tokens)
    return tokens if isinstance(tokens, list) else tokens.tolist()


@cache
def _integers(bits: int) -> np.ndarray:
    return np.arange(2**bits).astype(object)


def size_in_memory(sample: Sample) -> int:
    """Estimates the bytes of a sample's responses, with and without their thoughts."""
    size = 0
    for response in sample.responses.values():
        size += len(response.input or "") + 2 * sum(map(len, response.text))
        for count in map(len, (response.input_tokens, *response.output_tokens)):
            size += count * (_POINTER_BYTES + _INTEGER_BYTES * (count <= _MANY_TOKENS))
    return size


def joined(responses: Sequence[ModelResponse]) -> ModelResponse:
    """Joins the responses of a sample that was asked in several ways, for one row of details."""
    if len(responses) == 1:
        return responses[0]
    result = ModelResponse()
    for field in fields(ModelResponse):
        values = [value for response in responses if (value := getattr(response, field.name))]
        if values and isinstance(values[0], list) and field.name != "input_tokens":
            setattr(result, field.name, [item for value in values for item in value])
        elif values:
            setattr(result, field.name, values[0])
    return result
