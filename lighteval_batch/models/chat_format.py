"""How a model's chats are written: its thoughts' markers, where its answer stands, and its roles.

All is found by rendering sample chats with its own template, so no model is named here.
"""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from lighteval_batch.config.models import THINK_TAGS, ModelConfig
from lighteval_batch.models.thoughts import Tags
from lighteval_batch.requests import Turns, common_prefix

# What a template takes for today, or its prompts would change every day.
TEMPLATE_DATE = datetime(2026, 1, 1)

_SYSTEM, _QUESTION, _THOUGHT, _ANSWER = "SystemText", "QuestionText", "ThoughtText", "AnswerText"
_ASKED = [{"role": "user", "content": _QUESTION}]
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_CLOSING_TAG = re.compile(r"(?i)<[/]([\w:]*(?:think|thought|reason)[\w:]*)>|\[/(think)\]")

_FINAL = re.compile(r"(?i)\[(?:begin|start)[ _]((?:final[ _])?(?:response|answer))\]")
_SWITCH = re.compile(r"\b\w*(?:think|reason)\w*")


class Thoughts(NamedTuple):
    """How a model that thinks marks a thought."""

    tags: Tags
    ending: str  # the closing tag with the white space around it, as the template writes it
    after_answer: str = ""  # a marker that is no part of the answer


class ChatFormat:
    """One tokenizer's chat template, with the variables that the model's config gives it."""

    def __init__(self, tokenizer: Any, config: ModelConfig) -> None:
        self._tokenizer, self._config = tokenizer, config
        has_template = tokenizer.chat_template is not None
        self.is_used = has_template and config.override_chat_template is not False

    def render(self, conversations: list[Turns], *, continued: bool = False) -> list[str]:
        if any(chat[0]["role"] == "system" for chat in conversations) and not self._has_system_role:
            conversations = list(map(_without_system_turn, conversations))
        return self._apply(
            conversations, add_generation_prompt=not continued, continue_final_message=continued
        )

    @cached_property
    def thoughts(self) -> Thoughts | None:
        """How the model marks its thoughts, or None if it does not think."""
        if (tags := self._config.reasoning_tags) != THINK_TAGS:
            return Thoughts(tags, tags[1])
        if not self.is_used:
            return None
        rendered = next(self._rendered_thoughts(), None)
        return rendered or self._instructed_thoughts() or self._named_thoughts()

    @cached_property
    def lead(self) -> str:
        """What a model that can think writes before an answer for which it does not."""
        if not self.thoughts:
            return ""
        prompt = self._sample(_ASKED, add_generation_prompt=True)
        answered = self._sample([*_ASKED, {"role": "assistant", "content": _ANSWER}])
        before, found, _ = answered.partition(_ANSWER)
        lead = before.removeprefix(prompt) if found and before.startswith(prompt) else ""
        return lead if lead.strip() else ""

    def at_answer(self, prompt: str) -> str:
        """Continues a chat prompt to where the answer stands, past an empty thought."""
        if not self.thoughts or prompt.rstrip().endswith(self.thoughts.tags[1]):
            return prompt
        opening = self.thoughts.tags[0]
        if prompt.rstrip().endswith(opening):
            return prompt + self.thoughts.ending
        if not self.lead and self._is_told_to_think:
            return prompt + opening + self.thoughts.ending
        is_whole = opening in self.lead or not self.lead.strip().startswith(self.thoughts.tags[1])
        return prompt + self.lead if is_whole else prompt

    @cached_property
    def _is_told_to_think(self) -> bool:
        """Whether a variable or a system prompt turns thinking on, or only a variable ends it."""
        assert self.thoughts
        opening, closing = self.thoughts.tags
        if self._config.chat_template_kwargs.get("enable_thinking") is True:
            return True
        if opening in self._sample(_ASKED, add_generation_prompt=True):
            return True
        switches = ({name: False} for name in set(_SWITCH.findall(self._template)))
        prompts = (self._sample(_ASKED, add_generation_prompt=True, **off) for off in switches)
        return any(prompt.rstrip().endswith(closing) for prompt in prompts)

    @cached_property
    def _has_system_role(self) -> bool:
        """Whether the template shows a system turn. One without the role refuses or drops it."""
        return _SYSTEM in self._sample([{"role": "system", "content": _SYSTEM}, *_ASKED])

    def _rendered_thoughts(self) -> Iterator[Thoughts]:
        """Finds the markers by rendering a thought, in each way that templates expect one."""
        fields = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], _THOUGHT)
        blocks = [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _ANSWER}]
        parts = [{"type": "thoughts", "text": _THOUGHT}, {"type": "response", "text": _ANSWER}]
        call = {"type": "function", "id": "a" * 9, "function": {"name": "f", "arguments": {}}}
        turns: list[dict[str, Any]] = [
            fields | {"content": _ANSWER},
            {"content": blocks},
            {"content": {"blocks": parts}},
            fields | {"content": "", "tool_calls": [call]},
        ]
        for turn in turns:
            text = self._sample([*_ASKED, turn | {"role": "assistant"}])
            before, found, after = text.partition(_QUESTION)[2].partition(_THOUGHT)
            first = _MARKER.match(after.lstrip())
            if not (found and first and _MARKER.search(before)) or "'type'" in before:
                continue
            ending = after.partition(_ANSWER)[0] if _ANSWER in after else first[0]
            if (tags := _pair_of(first[0])) and before.rstrip().endswith(tags[0]):
                yield Thoughts(tags, ending)
            else:
                yield Thoughts((self._opening(before, ending), ending.strip()), ending)

    def _opening(self, before: str, ending: str) -> str:
        """Returns the end of what comes before a thought, without the start of every turn."""
        earlier = [*_ASKED, {"role": "assistant", "content": _ANSWER}, *_ASKED]
        past, prompt = (
            text.partition(_QUESTION)[2]
            for text in (self._sample(earlier), self._sample(_ASKED, add_generation_prompt=True))
        )
        shared = len(common_prefix([before, past, prompt]))
        if shared == len(prompt) and _MARKER.search(before, shared):
            return before[shared:].strip()
        markers = list(_MARKER.finditer(before))
        first = next((marker for marker in markers if marker.end() > shared), markers[-1])
        # A marker that also starts the answer is not enough.
        longer = [before[m.start() :].strip() for m in markers[markers.index(first) :: -1]]
        return next((opening for opening in longer if opening not in ending), longer[0])

    def _instructed_thoughts(self) -> Thoughts | None:
        """Finds the markers in the template's instructions to the model.

        If the template asks for a marker before the answer, a prompt's end opens a thought.
        """
        prompt = self._sample(_ASKED, add_generation_prompt=True)
        instructions, _, start = prompt.partition(_QUESTION)
        if not (start.strip() and (marker := _FINAL.search(instructions))):
            return None
        after = re.search(rf"(?i)\[end[ _]{marker[1]}\]", instructions)
        opening = start.strip().splitlines()[-1]
        return Thoughts((opening, marker[0]), f"{marker[0]}\n", after[0] if after else "")

    def _named_thoughts(self) -> Thoughts | None:
        """Finds the tags that the template or the tokenizer names, where it writes no thoughts."""
        tokens = (token.content for token in self._tokenizer.added_tokens_decoder.values())
        named = " ".join([str(self._tokenizer.chat_template), *tokens])
        if THINK_TAGS[0] in named:
            return Thoughts(THINK_TAGS, f"\n{THINK_TAGS[1]}\n\n")
        pairs = (_pair_of(closing[0]) for closing in _CLOSING_TAG.finditer(named))
        return next((Thoughts(tags, tags[1]) for tags in pairs if tags and tags[0] in named), None)

    def _sample(self, turns: list[Any], **options: bool) -> str:
        """Renders a sample chat, or gives an empty text if the template refuses it."""
        with contextlib.suppress(Exception):
            return self._apply(turns, **options)
        return ""

    def _apply(self, chats: list[Any], **options: bool) -> Any:
        return self._fill(_in_blocks(chats) if self._needs_blocks else chats, **options)

    @cached_property
    def _needs_blocks(self) -> bool:
        """Whether content must be a list of blocks, as templates for images may want."""

        def shows_question(turns: list[Any]) -> bool:
            with contextlib.suppress(Exception):
                return _QUESTION in self._fill(turns)
            return False

        return not shows_question(_ASKED) and shows_question(_in_blocks(_ASKED))

    def _fill(self, chats: list[Any], **options: bool) -> Any:
        variables = self._config.chat_template_kwargs | {"chat_template": self._template}
        return self._tokenizer.apply_chat_template(chats, tokenize=False, **variables | options)

    @cached_property
    def _template(self) -> str:
        """The template with the date written in, since transformers passes it no function."""
        chosen = map(self._config.chat_template_kwargs.get, ["chat_template", "tools"])
        template = self._tokenizer.get_chat_template(*chosen)
        return _TODAY.sub(
            lambda call: call[1] + TEMPLATE_DATE.strftime(call[2]) + call[1], template
        )


def _pair_of(closing: str) -> Tags | None:
    return (closing.replace("/", "", 1), closing) if closing[1] == "/" else None


def _in_blocks(item: Any) -> Any:
    """Returns a turn, a chat or several chats, with each text as a block."""
    if isinstance(item, list):
        return list(map(_in_blocks, item))
    text = item["content"]
    return item | {"content": [{"type": "text", "text": text}]} if isinstance(text, str) else item


def _without_system_turn(turns: Turns) -> Turns:
    if turns[0]["role"] != "system" or len(turns) < 2:
        return turns
    system, first, *rest = turns
    return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
