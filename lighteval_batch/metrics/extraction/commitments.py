"""The places where a reply commits to an answer: a box, a tag, `####` or "the answer is".

Maths, letters, words and judges' verdicts are all read from these. The last one wins, whatever its
wording, since a model may correct itself.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_letters, digits

LONGEST_ANSWER = 2000
# Only so many of a reply's last markers are read: a model that repeats itself writes thousands.
_MOST_MARKERS = 100

# "Answer" and "is" in other languages, among them all of MGSM's.
_ANSWER = (
    "antwort|r\u00e9ponse|respuesta|resposta|risposta|jibu|\u043e\u0442\u0432\u0435\u0442"
    "|\u7b54[\u6848\u3048]?|\uc815\ub2f5|\u0e04\u0e33\u0e15\u0e2d\u0e1a"
    "|\u0989\u09a4\u09cd\u09a4\u09b0|\u0c38\u0c2e\u0c3e\u0c27\u0c3e\u0c28\u0c02"
)
_IS = r"\ (?:ist|lautet|est?|ni|[\u00e8\u00e9])\b|[\u662f\u4e3a\u306f]|\u0e04\u0e37\u0e2d"
_MARKER = re.compile(
    # A marker starts a word or is no Latin letter, and to say so first makes the search faster.
    r"""(?: (?<![a-z])(?=[abcfijrstvw]) | (?=[^ a-z\d]) | ^ ) (?:
      (?P<box> \\(?:boxed|fbox)\s*\{ )
    | (?P<tag> <(?:final_)?(?:answer|verdict)> | <\|begin_of_box\|> )
    | (?<!\#)\#{4}(?!\#)  # but not a heading
      (?= [^\n]*\Z | (?![ *]*\d+(?:[.)](?!\d)|\ [a-z]+\ [a-z])) [ *$\\-]*\d )
    | (?P<other> \b(?:(?:check|verify|confirm|test)\w*\ \w+(?:\ final)?
                    |reference|wrong|incorrect|step-by-step|thought\ the)\ answers? )
    | (?P<heading> ^[#* ]*(?:final\ )?answer(?:[* ]*$|\ -(?=\ ))
        | \b(?:(?:final_)?answers?|verdict|(?:correct|right|best)\ (?:option|choice))
          [*_"']*\ ?[:\uff1a] (?:\s*\{\s*"value":)?
        | (?<=["'])(?:result|choice)["']: )
    | \b(?: final\ answer\b[^\n.]{0,100}?
          | answer\ to\ (?:the|this|your)\ (?:question|problem)\b[^\n]{0,200}?
          | (?:answers?|verdict|(?:correct|right|best)\ (?:option|choice)|correct\ statement)
            (?:\ (?:here|choice|option|then|now))?
        )[*_]*\ (?:is|are|(?:would|should|must|will)\ be)\b
    """
    rf"| (?P<foreign> (?:{_ANSWER})[*_]*(?:\ ?[:\uff1a]|{_IS}) ))",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_HEDGES = re.compile(
    r"(?:\n *(?:- |> ?)|[\s:\uff1a,~]|[*_]+(?=[\s:])|(?:most|likely|probably"
    r"|clearly|definitely|actually|simply|exactly"
    r"|approximately|about|still|indeed|thus|therefore)\b)*",
    re.IGNORECASE,
)
# What may stand between two boxes of one answer, as in `\boxed{1}$ and $x = \boxed{2}`.
_JOINT = re.compile(
    r"\s*(?:\$\$\s*\$\$|\\\]\s*\\\[)\s*"  # lines of their own, with nothing between
    r"|(?:[\s$]|\\[][()]|\\q?quad)*(?:,|(?:[a-z]+ )?(?:, )?(?:and|or)|\\text\{ ?(?:and|or) ?\})"
    r"(?:[\s$]|\\[][()]|\\q?quad|and|or)*(?:\w+ ?= ?)?"
)
# It is no retraction if the model only checks, asks itself, or finds no mistake.
_RETRACTION = re.compile(
    r"\b(?:(?:Wait|Hold on|Actually|Oops|Sorry|No|Hmm)(?:[,.!:]| ?\u2014)"
    r"(?:(?!\b(?:sure|check|if|whether|no (?=\w))|n't (?:miss|ma|forg))[^\n?]){0,60}?"
    r"\b(?:wrong|mistake|error|forgot|missed|misread|incorrect|not right|I meant?|no(?=[,.]))\b"
    r"(?![^\n.?]*\?)|Correction\**:"
    r"|[Ss]cratch that|[Nn]o,? wait,|[Oo]n (?:second thought|reflection))"
)
# An opening sentence that declines. One that only disclaims advice or certainty does not.
_REFUSAL = re.compile(
    r"\W*(?:(?:I(?:['\u2019]m| am) (?:\w+ )?(?:sorry|afraid)|Sorry|I apologi[sz]e|Unfortunately"
    r"|As an AI[\w ]{0,30})[,.!]? (?:but )?){0,3}"
    r"I(?: can ?not| (?:can|won)['\u2019]t| will not|(?:['\u2019]m| am) (?:un|not )able to"
    r"| (?:must|have to) (?:decline|refuse)(?: to)?)"
    r"(?:(?<!t)(?<!o)\b| (?:help(?! myself| but| \w+ing)|assist|answer|comply|fulfill?|do th|solve"
    r"|provide|give|share|discuss|engage|generate|create|write|respond))"
    r"(?![^.\n]*(?:advice|certain|for sure|defini|exact|precise))"
)
# Where a reply that has declined answers after all.
_RELENTING = re.compile(
    r"(?i)\b(?:but|however|still|anyway|that said|guess)\b(?!,? (?:I can|if|please|you) )|="
)
# Emoji and ticks, text that is struck out, and the lines that fence code.
_DECORATION = re.compile(
    r" ?[\u2600-\u27bf\u2b50\ufe0f\U0001f300-\U0001faff]+|~~[^~\n]{1,200}~~ ?|^```\w*$\n?",
    re.MULTILINE,
)
_FULL_WIDTH = {ord(plain) + 0xFEE0: plain for plain in ascii_letters + digits}
# The stop after an initial or a title ends no sentence.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[SMD][tr]\.)\s+(?=[^a-z])|\n+")
_HASHED = r"#### *+(?!\*\*\d+\.\*\*)\**-?\$?-?\d[\d,.]*"
QUESTION = r"[#* ]{0,6}(?:(?:Q|Question|Problem)(?: \d+)?\**:|\[Question\])"
_CONCLUDED = r"(?i:answer)\**(?: is:?|:)[ *$(]{1,6}(?:-?\d[\d,.]*|[A-Z])|\\boxed\{[^\n]{1,200}\}"
_OBJECTION = r"[#* ]*Problem\**:(?![^?]*(?:\?|Solution:|Answer:))"
# A finished answer, after which the model has made up a question of its own.
_RUN_ON = re.compile(
    rf"{_HASHED}\**(?:%| [a-z]+)?"
    rf"(?= *\n[^?#]*\?[^#]*{_HASHED}|(?: *\n\s*+|(?<![.*]) ++){QUESTION})"
    rf"|(?:{_CONCLUDED})[*$).]*+(?= *\n\s*+(?!{_OBJECTION}){QUESTION})"
)


@dataclass(frozen=True)
class Commitment:
    """Where a reply says that its answer follows. The reader of each kind decides if one does."""

    start: int
    text: str  # from the answer's start, and unless it is enclosed, with what follows it
    is_enclosed: bool = False  # by a box or a tag
    is_heading: bool = False  # as `Answer:` is, so a sentence or the working may come first


def readings(reply: str) -> list[str]:
    """Returns the parts of a reply to search: what follows its last retraction, then all."""
    text = _DECORATION.sub("", reply.replace("\r\n", "\n"))
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    text = re.sub(r"\s{3,}", _one_gap, text).strip()
    if refusal := _REFUSAL.match(text):
        text = _after_refusal(text[refusal.end() :])
    if run_on := _RUN_ON.search(text):
        text = text[: run_on.end()]
    retracted = max((found.end() for found in _RETRACTION.finditer(text)), default=0)
    return [text[retracted:], text] if retracted else [text]


def declines(reply: str) -> bool:
    """Tells whether a reply opens with a refusal, such as "I'm sorry, I can't help with that"."""
    return bool(_REFUSAL.match(reply))


def _after_refusal(rest: str) -> str:
    """Returns what a reply goes on to answer. The numbers and names in a refusal are no answer."""
    starts = [found.start for found in commitments(rest)]
    starts += [found.end() for found in _RELENTING.finditer(rest)]
    return rest[min(starts, default=len(rest)) :].lstrip(", ")


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def last_sentence(reply: str) -> str:
    """Returns a reply's last sentence or labelled value, or nothing if it was cut off."""
    last = sentences(readings(reply)[0][-LONGEST_ANSWER:].replace("*", ""))[-1]
    is_finished = last.endswith((".", "!")) or re.search(r"[:=] \S+$", last)
    return last if is_finished else ""


def commitments(text: str) -> Iterator[Commitment]:
    """Yields each commitment in the text, the last first."""
    markers = [marker for marker in _MARKER.finditer(text) if not marker["other"]]
    del markers[:-_MOST_MARKERS]
    markers[1:] = [marker for marker in markers[1:] if not _is_supposed(marker)]
    while markers:
        marker = markers.pop()
        rest = text[marker.end() : marker.end() + LONGEST_ANSWER]
        if marker["box"]:
            if boxed := _boxes_up_to(marker, markers):
                yield Commitment(marker.start(), boxed, is_enclosed=True)
        elif marker["tag"]:
            inside = re.split(r"</\w+>|<\|end_of_box", rest)[0].strip()
            yield Commitment(marker.start(), inside, is_heading=True)
        else:
            stated = _HEDGES.sub("", rest, count=1)
            is_heading = bool(marker["heading"] or marker["foreign"])
            yield Commitment(marker.start(), stated, is_heading=is_heading)


def _is_supposed(marker: re.Match[str]) -> bool:
    """Tells whether a marker only supposes, as in "If she ate two, the answer would be 20"."""
    before = marker.string[max(marker.start() - 200, 0) : marker.start()]
    is_aside = marker[0].endswith("would be") or (
        marker[0].endswith("answer is") and "Note" in before.rpartition("\n")[2]
    )
    return is_aside and bool(re.search(r"\b[Ii]f\b[^.\n]*$", before))


def closing_brace(text: str, start: int) -> int | None:
    """Returns the place of the brace that closes the one just before `start`."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start : start + LONGEST_ANSWER]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return start + brace.start()
    return None


def _boxes_up_to(last: re.Match[str], earlier: list[re.Match[str]]) -> str:
    """Joins the contents of a box and the earlier boxes of its answer, which leave `earlier`."""
    text, first = last.string, last
    if (end := closing_brace(text, last.end())) is None:
        return ""
    contents = [text[last.end() : end].strip()]
    while earlier and earlier[-1]["box"] and (end := closing_brace(text, earlier[-1].end())):
        if not _JOINT.fullmatch(text, end + 1, first.start()):
            break
        first = earlier.pop()
        contents.append(text[first.end() : end].strip())
    joined = ", ".join(dict.fromkeys(reversed(contents)))
    return "" if "answer" in joined.lower() and len(joined.split()) < 3 else joined  # a placeholder


def _one_gap(whitespace: re.Match[str]) -> str:
    return "\n" * min(whitespace[0].count("\n"), 2) or " "
