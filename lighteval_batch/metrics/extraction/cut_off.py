"""Tells whether a reply that ran out of tokens had answered by then, or was still working."""

import re
from collections.abc import Callable

from lighteval_batch.metrics.extraction.commitments import QUESTION, sentences
from lighteval_batch.metrics.extraction.final_answer import AFTERWORD, is_expression
from lighteval_batch.samples import ModelResponse

_NEW_SUBJECT = re.compile(rf"\n\s*{QUESTION}|{AFTERWORD.pattern}")
# As in "18 dollars" or "B Paris", but not the first of numbered steps.
_OPENING_ANSWER = re.compile(
    r"(?!\W*1[.)])[*$-]*\d[\d,./]*%?(?: [a-z]+){0,2}\**(?=\.?\n|\.?\Z|\. |,? because)"
    r"|[A-Z](?= [A-Z]|\n)"
)
_MAY_ANSWER = re.compile(r"\d|\b[B-H]\b|\bA\b(?! [a-z])|(?i:\b(?:yes|no|true|false)[.,])")
_CONCLUDES = re.compile(r"(?:So|Therefore|Thus|Hence)\b|.*\*\*\$?\d")
_GOES_ON = re.compile(r"(?i)=|\b(?:next|then|now|let(?! me know)|step|need|wait|but|we|finally)\b")


def readable_texts(response: ModelResponse, commits: Callable[[str], bool]) -> list[str]:
    """Returns a response's texts. One that was cut off and does not commit loses its working."""
    if response.extracted is not None:  # the task's own pattern has found the answers
        return response.extracted
    cut = {place for place, reason in enumerate(response.finish_reasons) if reason == "length"}
    return [
        _finished_part(text.strip()) if place in cut and not commits(text) else text
        for place, text in enumerate(response.final_text)
    ]


def _finished_part(reply: str) -> str:
    """Returns a reply up to where it began to ramble, or nothing if it never got that far."""
    if subject := _NEW_SUBJECT.search(reply):
        return reply[: subject.start()]
    first_line, _, rest = reply.partition("\n")
    if "=" not in first_line + rest.lstrip().partition("\n")[0]:
        if is_expression(first_line):
            return first_line
        if opening := _OPENING_ANSWER.match(reply):
            return opening[0]
    *whole, unfinished = sentences(reply)
    if whole and whole[-1] in whole[:-1]:  # it goes round in circles
        return "\n".join(dict.fromkeys(whole))
    telling = [place for place, sentence in enumerate(whole) if _MAY_ANSWER.search(sentence)]
    if not telling or _GOES_ON.search(" ".join([*whole[telling[-1] + 1 :], unfinished])):
        return ""
    last = telling[-1]
    is_followed_by_talk = last + 1 < len(whole) and not _MAY_ANSWER.search(unfinished)
    return whole[last] if is_followed_by_talk or _CONCLUDES.match(whole[last]) else ""
