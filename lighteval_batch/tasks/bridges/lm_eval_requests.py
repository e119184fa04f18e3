"""Has lm-eval build a task's requests, and puts them in the planner's terms."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.models.utils import normalize_gen_kwargs

from lighteval_batch.config.generation import Sampling, TaskSampling
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Turns
from lighteval_batch.samples import SamplingMethod, as_list
from lighteval_batch.tasks.bridges import refusing
from lighteval_batch.tasks.prompts import Prompt, Style
from lighteval_batch.tasks.seeding import seeded

type Instances = list[Any]  # lm-eval's requests of one sample
METHODS = {
    "generate_until": SamplingMethod.GENERATIVE,
    "loglikelihood": SamplingMethod.LOGPROBS,
    "loglikelihood_rolling": SamplingMethod.PERPLEXITY,
}
SEEDS = DEFAULT_RANDOM_SEED, DEFAULT_OTHER_SEED
_CHAT = "\0chat"  # starts a conversation that lm-eval passes on as if it were rendered


def build_instances(
    task: Any, rows: Any, count: int, shots: int, seed: int, style: Style
) -> Iterator[Instances]:
    task.set_fewshot_seed(DEFAULT_OTHER_SEED + seed)
    chat = {"apply_chat_template": style.chat, "chat_template": _unrendered if style.chat else None}
    guard = _OtherRows(task) if shots and hasattr(task, "sampler") else None
    with seeded(*SEEDS):
        for index, row in enumerate(islice(rows, count)):
            if guard:
                guard.row = dict(row)
            with refusing(f"Row {index} (counted from 0)"):
                context = task.fewshot_context(
                    row,
                    num_fewshot=shots,
                    system_instruction=style.system_prompt,
                    fewshot_as_multiturn=True,
                    gen_prefix=task.doc_to_prefix(row),
                    **chat,
                )
                labels = task.config.task, index, task.config.repeats
                yield as_list(task.construct_requests(row, context, metadata=labels, **chat))


class _OtherRows:
    """lm-eval can draw a sample as its own shot. The pool's first other row takes that place."""

    def __init__(self, task: Any) -> None:
        self._sampler, self.row = task.sampler, dict[str, Any]()
        task.sampler.sample = self._sample

    def _sample(self, *arguments: Any, **keywords: Any) -> list[Any]:
        shots = type(self._sampler).sample(self._sampler, *arguments, **keywords)
        spare = (row for row in self._sampler.df if row != self.row and row not in shots)
        others = [next(spare, None) if shot == self.row else shot for shot in shots]
        if None in others:
            raise InputError(f"It asks for {len(shots)} shots, and fewer other rows can be shots.")
        return others


def _unrendered(turns: Turns, add_generation_prompt: bool = True) -> str:
    return _CHAT + json.dumps([turns, not add_generation_prompt])


def prompts_of(instances: Instances, method: str, style: Style) -> list[Prompt]:
    """Choices that follow one context are one prompt."""
    arguments = [own.args for own in instances if METHODS[own.request_type] == method]
    if method == SamplingMethod.PERPLEXITY:
        return [Prompt(text) for (text,) in arguments]
    if method == SamplingMethod.GENERATIVE:
        return [_prompt(context, (), style) for context, _ in arguments]
    by_context = groupby(arguments, lambda pair: pair[0])
    return [_prompt(context, [end for _, end in own], style) for context, own in by_context]


def _prompt(context: str, choices: Sequence[str], style: Style) -> Prompt:
    if not all(isinstance(text, str) for text in (context, *choices)):
        raise InputError("One of its prompts or choices is not text.")
    if not (style.chat and context):
        return Prompt(context, choices)
    if not context.startswith(_CHAT):
        raise InputError("Its class writes its own prompts, so it cannot take a chat template.")
    turns, continued = json.loads(context.removeprefix(_CHAT))
    return Prompt(turns, choices, continued)


def sampling_of(instances: Sequence[Any]) -> TaskSampling:
    generative = [own for own in instances if own.request_type == "generate_until"]
    if not generative:
        return TaskSampling()
    first = generative[0]
    if any(own.args[1] != first.args[1] for own in generative):
        raise InputError("Its generation settings differ from row to row.")
    return sampling_from(first.args[1])


def sampling_from(generation_kwargs: dict[str, Any]) -> TaskSampling:
    with refusing("Its generation_kwargs cannot be read"):
        settings = dict(normalize_gen_kwargs(generation_kwargs))
    settings["max_new_tokens"] = settings.pop("max_gen_toks")
    stops = [stop for stop in settings.pop("until") if stop]
    if settings.pop("num_beams", 1) > 1:
        raise InputError("It needs beam search, which is not supported.")
    if not settings.pop("do_sample"):
        settings["temperature"] = 0.0
    if unknown := sorted(settings.keys() - Sampling.model_fields.keys()):
        raise InputError(f"Its generation setting {unknown[0]} is not supported.")
    return TaskSampling.parse(settings | {"stop": stops}, "Its YAML")
