"""A sample and its shots as plain text or as a conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from lighteval_batch.requests import Turns
from lighteval_batch.samples import Doc, question_of

UNCONDITIONED = "UNCONDITIONED"  # beside the sampling methods: the choices without their question


class Style(NamedTuple):
    """The settings of a model that its prompts depend on."""

    system_prompt: str | None = None
    chat: bool = False


class Prompt(NamedTuple):
    """What a sample asks in one request: a text or a conversation, and any choices to score."""

    content: str | Turns  # a conversation goes through the chat template
    choices: Sequence[str] = ()
    continued: bool = False  # the conversation ends within the model's own turn


def plain_prompt(doc: Doc, system_prompt: str | None) -> str:
    if doc.messages:
        return "\n\n".join(turn["content"] for turn in chat_prompt(doc, system_prompt))
    opening = [part for part in (system_prompt, doc.instruction) if part is not None]
    shots = [
        question_of(shot) + shot.gold_prefix + shot.get_golds()[0].strip()
        for shot in doc.fewshot_samples
    ]
    return "\n\n".join([*opening, *shots, question_of(doc)])


def chat_prompt(doc: Doc, system_prompt: str | None) -> Turns:
    turns = doc.messages or _turns(doc)
    if system_prompt is None or turns[0]["role"] == "system":
        return turns
    return [{"role": "system", "content": system_prompt}, *turns]


def _turns(doc: Doc) -> Turns:
    turns = []
    for shot in doc.fewshot_samples:
        turns.append({"role": "user", "content": question_of(shot)})
        turns.append({"role": "assistant", "content": shot.get_golds()[0]})
    turns.append({"role": "user", "content": question_of(doc)})
    turns[0]["content"] = (doc.instruction or "") + turns[0]["content"]
    return turns
