"""Thoughts in generated text: they are kept out of scores, and no stop string fires in them."""

from collections.abc import Sequence

type Tags = tuple[str, str]


def answer_spans(text: str, tags: Tags, *, thinking: bool) -> list[tuple[int, int]]:
    """Returns the stretches outside thoughts. A thought that is never closed runs to the end."""
    opening, closing = tags
    first_close, first_open = text.find(closing), text.find(opening)
    # A closing tag that comes first shows that the prompt had opened a thought.
    thinking = thinking or (first_close >= 0 and not 0 <= first_open < first_close)
    spans: list[tuple[int, int]] = []
    position = 0
    while True:
        if thinking:
            if (close := text.find(closing, position)) < 0:
                return spans
            position = close + len(closing)
        if (start := text.find(opening, position)) < 0:
            return [*spans, (position, len(text))]
        spans.append((position, start))
        position, thinking = start + len(opening), True


def holds_tag(text: str, tags: Tags) -> bool:
    return any(tag in text for tag in tags)


def ends_in_thought(text: str, tags: Tags, *, thinking: bool) -> bool:
    spans = answer_spans(text, tags, thinking=thinking)
    return not spans or spans[-1][1] < len(text)


def split_thoughts(text: str, tags: Tags, *, thinking: bool) -> tuple[str, str | None]:
    """Splits a text into its answer and its thoughts."""
    spans = answer_spans(text, tags, thinking=thinking)
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    thoughts = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    answer = "".join(text[start:end] for start, end in spans)
    return answer, thoughts.replace(tags[0], "").replace(tags[1], "") if thoughts else None


def first_stop(text: str, stops: Sequence[str], tags: Tags, *, thinking: bool) -> int | None:
    """Returns where the earliest stop string starts. Whitespace after a thought stops nothing."""
    for start, end in answer_spans(text, tags, thinking=thinking):
        if start:
            start = end - len(text[start:end].lstrip())
        if found := [index for stop in stops if (index := text.find(stop, start, end)) >= 0]:
            return min(found)
    return None
