"""Reads a reply's final answer: as one of some labels, as a few words, or as maths. No parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from lighteval_batch.metrics.commitments import (
    LONGEST_ANSWER,
    closing_brace,
    commitments,
    readings,
)

# Labels

_OPENERS = r"""(?:[\s_`"'$(\[{]|\\[(\[]|\\(?:text|math)\w*\{|(?i:option|choice|letter)\b)*"""
_CLOSERS = r"""(?:[_`"'$)\]}]|\\[)\]])*"""
_REASON = r"(?:because|since|as)\b"
_CLAUSE_END = rf"{_CLOSERS}(?: *(?:[.!;:\u3002\n]|,(?! but)|$)| [-(\u2013\u2014]| {_REASON})"
_LETTER_END = r"(?![A-Za-z0-9]|[_^]\{?\w|[.,]\d|[-'\u2019][A-Za-z])"
_LEAD_IN = r"\b(?i:it is|it's|(?:must|should) be|choose|pick|select|go with|so|thus),? "
# The article and the pronoun, which are no letters of choices.
_ENGLISH = rf"[AI] (?!{_REASON}|(?:is|and|or|was|would|seems|fits|matches)\b)[a-z]|I['\u2019]"
_UNDECIDED = "A or B, or none of them"


@dataclass(frozen=True)
class _LabelPatterns:
    """The places of a label in a text. A pattern's first group is the label."""

    leading: re.Pattern[str]
    undecided: re.Pattern[str]
    closing: re.Pattern[str]
    shouted: re.Pattern[str]
    alone: re.Pattern[str]
    praised: re.Pattern[str]
    opening: re.Pattern[str]
    anywhere: re.Pattern[str]


@lru_cache
def _label_patterns(labels: tuple[str, ...]) -> _LabelPatterns:
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    if are_words := all(len(label) > 1 and label[0].isalpha() for label in labels):
        label = stated = rf"((?i:{names}))(?={_CLAUSE_END})"
    else:
        label = rf"(?!{_ENGLISH})({names}){_LETTER_END}"
        # A small letter counts where it can be no word.
        stated = rf"(?!{_ENGLISH})({names}|(?i:{names})(?=\)|{_CLAUSE_END})){_LETTER_END}"
    free = rf"(?<![A-Za-z0-9\\^])(?<!not )(?<!n't )(?<!not \(){'(?<! or )' * are_words}{label}"
    return _LabelPatterns(
        leading=re.compile(_OPENERS + stated),
        undecided=re.compile(
            rf"{_OPENERS}(?:(?i:none|neither) (?![^\n]*\b{label})|{label}{_CLOSERS}"
            rf"(?:,? or |,? and |, ?|/){_OPENERS}{label}(?:{_CLAUSE_END}|{_CLOSERS} or ))"
        ),
        closing=re.compile(rf"{free}{_CLOSERS}[. ]*$"),
        shouted=re.compile(rf"{free}(?<=[A-Z]{{2}})"),
        alone=re.compile(rf"(?:^|[.!?] |\n|{_LEAD_IN}){_OPENERS}{stated}{_CLOSERS}[.!]?$"),
        praised=re.compile(rf"{free}{_CLOSERS} is (?:the )?(?:correct|right|best|answer)\b"),
        opening=re.compile(rf"^{_OPENERS}{label}(?:\)|{_CLAUSE_END})", re.MULTILINE),
        anywhere=re.compile(free),
    )


def final_label(reply: str, labels: tuple[str, ...], *, anywhere: bool) -> str | None:
    """The letter, or word such as yes, that a reply settles on.

    With `anywhere`, a reply that commits to none gives the last that it mentions.
    """
    patterns = _label_patterns(labels)
    for text in readings(reply):
        text = text.replace("*", "")
        if (found := _committed_label(text, patterns)) == _UNDECIDED:
            return None
        if found := found or _uncommitted_label(text, patterns, anywhere):
            return found if found in labels else {n.lower(): n for n in labels}[found.lower()]
    return None


def _committed_label(text: str, patterns: _LabelPatterns) -> str | None:
    """A word in capitals at the end of a clause is a commitment too, as a judge's verdict is."""
    *_, shouted = None, *patterns.shouted.finditer(text)
    for commitment in commitments(text):
        if shouted and shouted.start() > commitment.start:
            break
        if patterns.undecided.match(commitment.text):
            return _UNDECIDED
        found = patterns.leading.match(commitment.text)
        if not found and (commitment.is_heading or commitment.is_enclosed):
            found = patterns.closing.search(commitment.text.partition("\n")[0])
        if found:
            return found[1]
    return shouted[1] if shouted else None


def _uncommitted_label(text: str, patterns: _LabelPatterns, anywhere: bool) -> str | None:
    if found := patterns.alone.findall(text[-LONGEST_ANSWER:]) or patterns.praised.findall(text):
        return found[-1]
    # A reply that goes through the choices opens with one too.
    if len(set(opening := patterns.opening.findall(text))) == 1:
        return opening[0]
    found = patterns.anywhere.findall(text) if anywhere else []
    return found[-1] if found else None


# Words

_WRAPPED = re.compile(
    r"""\*\*([^*]+)\*\*|\*([^*]+)\*|`([^`]+)`|"([^"]+)"|'(.+)'|\$([^$]+)\$|\\\((.+)\\\)"""
    r"|\\(?:text\w*|math\w+|mbox)\{([^{}]+)\}"
)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|\n")
_ASIDE = re.compile(r",? (?:because|since)\b|, (?:as|which|so|the|not)\b| \(")


def final_words(reply: str) -> list[str]:
    """The ways to read a reply's answer as text, the shortest first.

    There are several since only the gold can tell where a name such as "St. Mary's" ends.
    """
    parts = readings(reply)
    stated = (found.text for part in parts for found in commitments(part) if found.text)
    text = next(stated, None)
    line = text.partition("\n")[0] if text else parts[0].lstrip(",.!: ") or parts[-1]
    line = line.replace("\\{", "{").replace("\\}", "}")
    bold = _BOLD.findall(line)
    sentence = _SENTENCE_END.split(line)[0]
    ways = [*(bold if len(bold) == 1 else ()), _ASIDE.split(sentence)[0], sentence, line]
    return list(dict.fromkeys(map(undressed, ways)))


def undressed(text: str) -> str:
    """Without a closing full stop, and the Markdown, quotes or LaTeX around the whole."""
    text = text.strip().removesuffix(".")
    while wrapped := _WRAPPED.fullmatch(text):
        text = next(filter(None, wrapped.groups())).strip().removesuffix(".")
    # Where a heading's bold ends after the answer, or the answer's began before the heading.
    return text.strip("*").strip().removesuffix(".") if text.count("**") == 1 else text


# Maths

_DELIMITED = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\$[^$\n]+\$(?!\d)", re.DOTALL)
_DELIMITER = re.compile(r"\\?\$|(?<!\\)\\[()\[\]]")
_MARKDOWN = re.compile(r"`|(?<![\w)}])[*_]+(?=[^\s*_])(?!\d+\*\d)|(?<=\S)[*_]+(?![\w({\\*-])")
_PROSE = re.compile(
    r"""(?<![\\\w])(?!(?:pi|sqrt|sin|cos|tan|cot|log|ln|exp)\b|(?:and|or)\ (?:[-\d\\(]|\w\ ?=))
        (?: [^\W\d_]{3} | (?<![-+*/^=(])(?<![-+*/^=]\ )[^\W\d_]{2} | a\ [a-z]{2} | [A-Z]: )
    | [.;](?!\S) | (?<![\\)])!(?=\ [A-Z]|\ *$) | [\n"]
    | (?<=\d)\ \((?![a-z][-+ ]) | [\u2014\u3000-\uffff]
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")


@dataclass(frozen=True)
class FinalMaths:
    """A reply's mathematical answer: a whole expression, or else prose whose last maths it is."""

    text: str
    is_expression: bool


def final_maths(reply: str, question: str = "", *, anywhere: bool = True) -> FinalMaths | None:
    """The maths that a reply settles on. With `anywhere`, failing that, the last that it has."""
    plain = reply.replace("\N{MINUS SIGN}", "-")
    found = (maths for text in readings(plain) for maths in _maths_in(text, question, anywhere))
    return next(found, None)


def _maths_in(text: str, question: str, anywhere: bool) -> Iterator[FinalMaths]:
    """What the text may give as its answer, the surest first."""
    unsure = None
    for commitment in commitments(text):
        if commitment.is_enclosed:
            yield FinalMaths(_DELIMITER.sub("", commitment.text), is_expression=True)
        elif expression := _leading_expression(commitment.text):
            is_step = commitment.is_heading and "=" in expression and "\n" in commitment.text
            if not (is_step and _has_steps(commitment.text)):
                yield FinalMaths(expression, is_expression=True)
            unsure = unsure or text[commitment.start :]
        elif commitment.is_heading and (numbers := set(_NUMBER.findall(commitment.text))):
            if len(numbers) == 1 and not unsure:
                yield _conclusion(commitment.text, question)
            unsure = unsure or text[commitment.start :]
    *earlier, last_line = text.split("\n")
    if _is_expression(last_line) and not (earlier and "=" in last_line):
        yield FinalMaths(_leading_expression(last_line), is_expression=True)
    if unsure or (anywhere and re.search(r"[\d$\\]", text)):
        yield _conclusion(unsure or text, question)


def _has_steps(text: str) -> bool:
    """Whether the lines after the first go on calculating."""
    return "=" in text.partition("\n")[2]


def _leading_expression(text: str) -> str:
    """The whole expression that a text starts with, up to where prose takes over."""
    text = _MARKDOWN.sub("", text.replace("\\$", "")).lstrip("\"'= \N{ALMOST EQUAL TO}")
    masked = _DELIMITED.sub(lambda found: "0" * len(found[0]), text)
    while (start := masked.find("{")) >= 0 and (end := closing_brace(masked, start + 1)):
        masked = masked[:start] + "0" * (end + 1 - start) + masked[end + 1 :]
    prose = _PROSE.search(masked)
    expression = _DELIMITER.sub("", text[: prose.start() if prose else None])
    expression = expression.strip().rstrip(",:/(-\N{EN DASH} ")
    is_whole = not prose or not prose[0][0].isalpha()
    return expression if is_whole or re.search(r"[\d\\]", expression) else ""


def _conclusion(text: str, question: str) -> FinalMaths:
    """What the last sentence with maths concludes, where no words say that it is the answer."""
    *_, sentence = "", *filter(_NUMBER.search, _SENTENCE_END.split(text))
    bold = [found for found in map(_leading_expression, _BOLD.findall(sentence)) if found]
    if bold and not re.match(r"[#* ]*\d+[.)]", sentence):
        return FinalMaths(bold[-1], is_expression=True)
    if not re.search(r"[\\^{]", sentence) and (end := _end_of_result(sentence, question)):
        text = sentence[:end]
    return FinalMaths(_MARKDOWN.sub("", text), is_expression=False)


def _is_expression(line: str) -> bool:
    bare = _DELIMITER.sub("", _MARKDOWN.sub("", line)).strip().removesuffix(".")
    return 0 < len(bare) < LONGEST_ANSWER and _leading_expression(line) == bare


def _end_of_result(sentence: str, question: str) -> int | None:
    """Where "She pays $64 for the 16 glasses" has its result: the rest repeats the question."""
    given = set(_NUMBER.findall(question))
    words = list(re.finditer(r"\S*\d\S*", sentence[:LONGEST_ANSWER]))
    after_equals = [word for word in words if word.end() > sentence.rfind("=")]
    new = [word for word in after_equals if not given.issuperset(_NUMBER.findall(word[0]))]
    is_repeated = new and new[-1] is not words[-1]
    return (
        new[-1].end() if is_repeated and re.match(r",? [a-z]", sentence[new[-1].end() :]) else None
    )
