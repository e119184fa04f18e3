"""Reads a reply's final answer: as one of some labels, as a few words, or as maths. No parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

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
_LEAD_IN = (
    r"\b(?i:it is|it's|(?:must|should) be|choose|pick|select|go with|so|thus|matches"
    r"|corresponds to),? "
)
# The article and the pronoun, which are no letters of choices.
_ENGLISH = (
    rf"(?<![Oo]ption )(?<![Cc]hoice )[AI] "
    rf"(?!{_REASON}|(?:is|and|or|was|would|seems|fits|matches)\b)[a-z]|I['\u2019]"
)
_BRACKETED = re.compile(r"^[^.]{0,80} \((?:option )?\w\)\.?$")  # as in "12 metres (B)."
_UNDECIDED = "A or B, or none of them"


@dataclass(frozen=True)
class _LabelPatterns:
    """The places of a label in a text. A pattern's first group is the label."""

    leading: re.Pattern[str]
    bold: re.Pattern[str]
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
        label = stated = rf"((?i:{names}))(?={_CLAUSE_END}| (?:it|s?he|they|there|the) )"
    else:
        label = rf"(?!{_ENGLISH})({names}){_LETTER_END}"
        # A small letter counts where it can be no word.
        stated = rf"(?!{_ENGLISH})({names}|(?i:{names})(?=\)|{_CLAUSE_END})){_LETTER_END}"
    free = r"(?<![A-Za-z0-9\\^/\u00b0])(?<![Vv]itamin )"
    free += rf"(?<!not )(?<!n't )(?<!not \(){'(?<! or )' * are_words}{label}"
    return _LabelPatterns(
        leading=re.compile(_OPENERS + stated),
        bold=re.compile(
            rf"(?<!not )\*\*{_OPENERS}({names}|(?i:{names})(?<=\w\w))(?:[.):] |\)?\.?\*\*)"
        ),
        undecided=re.compile(
            rf"{_OPENERS}(?:(?i:none|neither) (?![^\n]*\b{label})|{label}{_CLOSERS}"
            rf"(?:,? or |,? and |, ?|/){_OPENERS}{label}"
            rf"(?:{_CLAUSE_END}|{_CLOSERS} (?:or|depending) ))"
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
        bold = set(patterns.bold.findall(text))
        # In the middle of a sentence, a capital A is no article.
        text = re.sub(r"(?<=answer is )A(?= [a-z])", "(A)", text.replace("*", ""))
        if (found := _committed_label(text, patterns)) == _UNDECIDED:
            return None
        if found := found or _uncommitted_label(text, bold, patterns, anywhere):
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
        line = commitment.text.partition("\n")[0]
        if not found and (
            commitment.is_heading or commitment.is_enclosed or _BRACKETED.search(line)
        ):
            found = patterns.closing.search(line)
        if found:
            return found[1]
    return shouted[1] if shouted else None


def _uncommitted_label(
    text: str, bold: set[str], patterns: _LabelPatterns, anywhere: bool
) -> str | None:
    if found := patterns.alone.findall(text[-LONGEST_ANSWER:]) or patterns.praised.findall(text):
        return found[-1]
    if len(bold) == 1:
        return bold.pop()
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
_ASIDE = re.compile(r",? (?:because|since)\b|, (?:as|which|so|the|not|one of)\b| \(| ?\u2014")


def final_words(reply: str) -> list[str]:
    """The ways to read a reply's answer as text, the shortest first.

    There are several since only the gold can tell where a name such as "St. Mary's" ends.
    """
    parts = readings(reply)
    stated = (found.text for part in parts for found in commitments(part) if found.text)
    text = next(stated, None)
    line = text.partition("\n")[0] if text else parts[0].lstrip(",.!: ") or parts[-1]
    line = line.replace("\\{", "{").replace("\\}", "}")
    sentence = _SENTENCE_END.split(line)[0]
    clause = _ASIDE.split(sentence)[0]
    bold = _BOLD.findall(line)
    is_denied = len(bold) != 1 or re.search(r"(?:not|n't) \*\*", line)
    bare = re.sub(r"^It(?:'s| is| was) (?!not )|(?<=\d) [a-z]+s\.?$", "", undressed(clause))
    ways = [*(() if is_denied else bold), clause, bare, sentence, line]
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
_MARKDOWN = re.compile(r"`|(?<![\w)}*])[*_]+(?=[^\s*_])(?!\d+\*\d)|(?<=\S)[*_]+(?![\w({\\*-])")
_PROSE = re.compile(
    r"""(?<![\\\w])(?!(?:pi|sqrt|(?:arc)?(?:sin|cos|tan|cot)|log|ln|exp|inf(?:inity)?)\b
                     |(?:and|or)\ (?:[-\d\\(]|\w\ ?=))
        (?: [^\W\d_]{3}(?<![\u00b2\u00b3\u00b9\u2070-\u2089])
          | (?<![-+*/^=(])(?<![-+*/^=]\ )[^\W\d_]{2}(?<![\u00b2\u00b3\u00b9\u2070-\u2089])
          | a\ [a-z]{2} | [A-Z]: )
    | [.;](?!\S) | (?<![\\)])!(?=\ [A-Z]|\ *$) | [\n"]
    | ,\ i\.e\. | (?<=\d)\ \((?![a-z][-+ ]) | [\u2014\u3000-\uffff]
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "\u4e07": 4, "\u4ebf": 8}
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
# Prose that has a mathematical meaning, and that meaning.
_SPELT_OUT: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(r"[\u2212\u2011]|(?:(?<=answer is )|(?<=: ))(?:negative|minus) (?=\d)"), "-"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3}(?!\d))|\bUS(?=\$)"), ""),
    (
        re.compile(rf"(?<![\d,.])(\d+(?:\.\d+)?) ?({'|'.join(_SCALES)})(?![a-z\d])"),
        lambda found: f"{Decimal(found[1]).scaleb(_SCALES[found[2]]):f}",
    ),
    (
        re.compile(
            rf"(\*\*|[Aa]nswer(?: is|:) )({_NUMBER_WORDS.replace(' ', '|')})(?=\*\*|\.?$)",
            re.MULTILINE,
        ),
        lambda found: f"{found[1]}{_NUMBER_WORDS.split().index(found[2])}",
    ),
    (re.compile(r"(?<=[\d*]),? (?:and )?not \$?\d[\d,]*(?:\.\d+)?"), ""),
]
# What follows a conclusion, and adds no answer to it.
_AFTERWORD = re.compile(
    r"\n\n[*_#( ]*(?:Note|Check|Verification|Explanation"
    r"|Here's (?:why|how)|Let me know|Would you)\b"
)


@dataclass(frozen=True)
class FinalMaths:
    """A reply's mathematical answer: a whole expression, or else prose whose last maths it is."""

    text: str
    is_expression: bool


def final_maths(reply: str, question: str = "", *, anywhere: bool = True) -> FinalMaths | None:
    """The maths that a reply settles on. With `anywhere`, failing that, the last that it has."""
    plain = reply
    for form, meaning in _SPELT_OUT:
        plain = form.sub(meaning, plain)
    found = (maths for text in readings(plain) for maths in _maths_in(text, question, anywhere))
    return next(found, None)


def _maths_in(text: str, question: str, anywhere: bool) -> Iterator[FinalMaths]:
    """What the text may give as its answer, the surest first."""
    unsure = None
    for commitment in commitments(text):
        line = commitment.text.partition("\n")[0]
        if commitment.is_enclosed:
            yield _boxed(commitment.text, question)
        elif re.match(r"not \$?\d", line):
            anywhere = False
        elif commitment.is_heading and re.match(r"\**1[.)] .*\n+\**2[.)] ", commitment.text):
            unsure = unsure or text[commitment.start :]  # the steps of its working
        elif expression := _leading_expression(commitment.text):
            is_step = commitment.is_heading and "=" in expression and "\n" in commitment.text
            if not (is_step and _has_steps(commitment.text)):
                yield _result_in(line, expression)
            unsure = unsure or text[commitment.start :]
        elif commitment.is_heading and (numbers := set(_NUMBER.findall(commitment.text))):
            if len(numbers) == 1 and not unsure:
                yield _conclusion(commitment.text, question)
            unsure = unsure or text[commitment.start :]
    if (afterword := _AFTERWORD.search(text)) and _concludes(text[: afterword.start()]):
        text = text[: afterword.start()]
    *earlier, last_line = text.split("\n")
    if _is_expression(last_line) and not (earlier and "=" in last_line):
        yield FinalMaths(_leading_expression(last_line), is_expression=True)
    is_stressed = text.endswith(".") and any(map(_NUMBER.search, _BOLD.findall(last_line)))
    if unsure or is_stressed or (anywhere and re.search(r"[\d$\\]", text)):
        yield _conclusion(unsure or text, question)


def _boxed(content: str, question: str) -> FinalMaths:
    """A box may hold words too, as in `18 dollars`."""
    words = re.fullmatch(r"\\text\w*\{([^{}]*\d[^{}]*)\}", content)
    if words or re.fullmatch(r"[\d,.$\\-]+(?: (?!and|or|pi)[a-z]{3,})+\.?", content):
        inner = (words[1] if words else content).replace("\\$", "")
        if not (content := _leading_expression(inner)):
            return _conclusion(inner, question)
    return FinalMaths(_DELIMITER.sub("", content).removesuffix("."), is_expression=True)


def _result_in(line: str, start: str) -> FinalMaths:
    """The answer in a line that starts with an expression, which may only begin its working."""
    sentence = _SENTENCE_END.split(line)[0]
    bold = [own for own in map(_leading_expression, _BOLD.findall(sentence)) if own]
    result = re.fullmatch(r"[^(),=]*[a-z]{3}[^(),=]*= (.+)", sentence)
    if not (_NUMBER.fullmatch(start) and sentence.startswith((start, f"${start}"))):
        return FinalMaths(start, is_expression=True)
    later = bold[0] if bold else _leading_expression(result[1]) if result else ""
    return FinalMaths(later or start, is_expression=True)


def _concludes(text: str) -> bool:
    return bool(_NUMBER.search(text.rpartition("\n")[2]))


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
    if "{" not in expression:  # the end of a JSON object
        expression = expression.removesuffix("}")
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
