"""Reads a reply's final answer: as one of some labels, as a few words, or as maths. No parser."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from lighteval_batch.metrics.extraction.commitments import (
    LONGEST_ANSWER,
    closing_brace,
    commitments,
    readings,
)
from lighteval_batch.metrics.extraction.quantities import NUMBER_WORD, number_in

# Labels

_OPENERS = r"""(?:[\s_`"'$(\[{]|\\[(\[]|\\(?:text|math)\w*\{|(?i:option|choice|letter)\b)*"""
_CLOSERS = r"""(?:[_`"'$)\]}]|\\[)\]])*"""
_REASON = r"(?:because|since|as)\b"
_CLAUSE_END = (
    rf"{_CLOSERS}(?: *(?:[.!;:\u3002\n]|,(?! but)|(?<=Yes),|(?<=No),|$)"
    rf"| [-(\u2013\u2014]| {_REASON})"
)
_LETTER_END = r"(?![A-Za-z0-9]|[_^]\{?\w|[.,]\d|[-'\u2019][A-Za-z])"
_LEAD_IN = (
    r"\b(?i:it is|it's|(?:must|should) be|choose|pick|select|prefer|go with|so|thus|matches"
    r"|corresponds to),? "
)
# The article and the pronoun, which are no letters of choices.
_ENGLISH = (
    rf"(?<![Oo]ption )(?<![Cc]hoice )[AI] "
    rf"(?!{_REASON}|(?:is|and|or|was|would|seems|fits|matches)\b)[a-z]|I['\u2019]"
)
_DENIALS = "[Nn]ot", "n't", "t be", " out", "[Uu]nlike", "thing but"
_NOT_DENIED = "".join(rf"(?<!{denial} )(?<!{denial} \()" for denial in _DENIALS)
_NOT_REJECTED = r"(?!\)? is (?:incorrect|wrong|false|out|not)\b)"
_BRACKETED = re.compile(r"^[^.]{0,80} \((?:option )?\w\)\.?$")  # as in "12 metres (B)."
_INSTEAD = "rather than|instead of|as opposed to"
# What follows a label that is a key or ends a question, as in `"correct": false`.
_VALUE = (
    r"""["']? ?[:=?]\s*["']?"""
    r"(?i:(?P<yes>yes|true|1)|no|false|0|not (?:quite|really)|part(?:ial)?ly)"
    r"""(?:["']?(?= *(?:[.!;](?!\d)|[}\n]|,\s*["']|$))"""
    r"|(?P<goes_on>(?<!\d)(?=,| [-(\u2013\u2014])))"
)
# What stands before such a label if it is about more than one detail, unlike in "Year correct: no".
_OF_THE_WHOLE = re.compile(
    r"(?i)(?:^|[^\w ]|answer|response|statement|argument|\b(?:is|it|this|that|overall)|ly)[ _]*\Z"
)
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
    passed_over: re.Pattern[str]
    valued: re.Pattern[str]


@lru_cache
def _label_patterns(labels: tuple[str, ...]) -> _LabelPatterns:
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    if are_words := all(len(label) > 1 and label[0].isalpha() for label in labels):
        label = stated = rf"((?i:{names}))(?!\":)(?={_CLAUSE_END}| (?:it|s?he|they|there|the) )"
    else:
        label = rf"(?!{_ENGLISH})({names}){_LETTER_END}"
        # A small letter counts where it can be no word.
        stated = rf"(?!{_ENGLISH})({names}|(?i:{names})(?=\)|{_CLAUSE_END})){_LETTER_END}"
    # To look for the label first makes the search faster.
    free = rf"(?=(?i:{names}))(?<![A-Za-z0-9\\^/\u00b0])(?<![Vv]itamin )"
    free += rf"{_NOT_DENIED}{'(?<! or )' if are_words else ''}{label}{_NOT_REJECTED}"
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
        alone=re.compile(
            rf"(?:^|[.!?] |\n|{_LEAD_IN}){_OPENERS}{stated}{_CLOSERS}"
            rf"(?:[.!]?|,? {_REASON}[^.\n]*\.)$"
        ),
        praised=re.compile(rf"{free}{_CLOSERS} is (?:the )?(?:correct|right|best|answer)\b"),
        opening=re.compile(
            rf"^{_OPENERS}(?:{label}{_NOT_REJECTED}(?:\)|{_CLAUSE_END}))", re.MULTILINE
        ),
        anywhere=re.compile(free),
        passed_over=re.compile(
            rf",? (?:over|{_INSTEAD}|(?<=prefer \w )to) {_OPENERS}{label}{_CLOSERS}"
            rf"(?:(?:, \w)*,? (?:or|and) {_OPENERS}{label}{_CLOSERS}(?={_CLAUSE_END}))?"
        ),
        valued=re.compile(
            rf"(?<![A-Za-z/])(?<! or )(?:is)?((?i:{names}))(?:ness)?\)?{_VALUE}"
            if are_words
            else rf"(?<!\w)({names})\)?{_VALUE}"
        ),
    )


def final_label(
    reply: str,
    labels: tuple[str, ...],
    *,
    anywhere: bool,
    otherwise: Callable[[], str | None] = lambda: None,
) -> str | None:
    """Returns the letter, or word such as yes, that a reply settles on.

    A reply that commits to none gives that of `otherwise`, or with `anywhere` the last it mentions.
    """
    for stated, mentioned in _labels_read(reply, labels):
        if stated == _UNDECIDED:
            return None
        if found := stated or otherwise() or (mentioned if anywhere else None):
            return _as_listed(found, labels)
    return None


@lru_cache  # many replies are only a letter
def _labels_read(reply: str, labels: tuple[str, ...]) -> list[tuple[str | None, str | None]]:
    """Returns, for each reading, the label that it states, or else the last that it mentions."""
    patterns = _label_patterns(labels)
    read: list[tuple[str | None, str | None]] = []
    for text in readings(reply):
        bold = set(patterns.bold.findall(text))
        text = patterns.passed_over.sub("", by_value(_plain(text), labels))
        # In the middle of a sentence, a capital A is no article.
        text = text.replace("answer is A ", "answer is (A) ")
        stated = _committed_label(text, patterns) or _uncommitted_label(text, bold, patterns)
        mentions = [] if stated else patterns.anywhere.findall(text)
        read.append((stated, mentions[-1] if mentions else None))
    return read


def by_value(text: str, labels: tuple[str, ...]) -> str:
    """Replaces each word that has a value, as in "Correct: no", with the verdict that it means.

    The first two labels are opposites.
    """

    def verdict(found: re.Match[str]) -> str:
        place = labels.index(_as_listed(found[1], labels))
        is_a_label = found[0].rstrip("\"'").lower().endswith(labels)  # as in "not True: False"
        if is_a_label or (place and found["goes_on"] is not None):  # "Incorrect: no, it is 4"
            return found[0]
        is_of_whole = _OF_THE_WHOLE.search(text[max(found.start() - 20, 0) : found.start()])
        if not is_of_whole or (place > 1 and not found["yes"]):
            return ""
        meant = labels[place if found["yes"] else 1 - place]
        # Capitals outrank what an explanation says.
        is_firm = found[1].isupper() or text[found.end(1)] in "\"'"
        return f"\nVerdict: {meant if is_firm else meant.lower()}\n"

    are_opposites = len(labels) > 1 and len(labels[0]) > 1 and labels[0] != "yes"
    return _label_patterns(labels).valued.sub(verdict, text) if are_opposites else text


def labels_in(text: str, labels: tuple[str, ...]) -> set[str]:
    """Returns the labels that a text mentions and does not deny."""
    mentions = _label_patterns(labels).anywhere.findall(_plain(text))
    return {_as_listed(found, labels) for found in mentions}


def _plain(text: str) -> str:
    return text.replace("*", "").replace("not valid", "invalid")


def _as_listed(found: str, labels: tuple[str, ...]) -> str:
    return found if found in labels else {label.lower(): label for label in labels}[found.lower()]


def _committed_label(text: str, patterns: _LabelPatterns) -> str | None:
    """Returns the label that a text last commits to.

    A word in capitals at the end of a clause is a commitment too, as a judge's verdict is.
    """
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


def _uncommitted_label(text: str, bold: set[str], patterns: _LabelPatterns) -> str | None:
    if found := patterns.alone.findall(text[-LONGEST_ANSWER:]) or patterns.praised.findall(text):
        return found[-1]
    # One alone, as "B: No", is an option with its text.
    valued = {found[1]: found["yes"] for found in patterns.valued.finditer(text)}
    if len(valued) > 1 and len(affirmed := list(filter(valued.get, valued))) == 1:
        return affirmed[0]
    if len(bold) == 1:
        return bold.pop()
    # A reply that goes through the choices opens with one too.
    opening = set(patterns.opening.findall(text))
    return opening.pop() if len(opening) == 1 else None


# Words

_WRAPPED = re.compile(
    r"""\*\*([^*]+)\*\*|\*([^*]+)\*|`([^`]+)`|"([^"]+)"|'(.+)'|\$([^$]+)\$|\\\((.+)\\\)"""
    r"|\\(?:text\w*|math\w+|mbox)\{([^{}]+)\}"
)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|\n")
_ASIDE = re.compile(
    r",? (?:because|since)\b|, (?:as|which|so|not|one of)\b|, the (?!.*(?:,| or ))| \(| ?\u2014"
)


def final_words(reply: str) -> list[str]:
    """Returns the ways to read a reply's answer as text, the shortest first.

    There are several since only the gold can tell where a name such as "St. Mary's" ends.
    """
    line = stated_line(reply)
    sentence = _SENTENCE_END.split(line)[0]
    clause = _ASIDE.split(sentence)[0]
    bold = _BOLD.findall(line)
    is_denied = len(bold) != 1 or re.search(r"(?:not|n't) \*\*", line)
    bare = re.sub(r"^It(?:'s| is| was) (?!not )|(?<=\d) [a-z]+s\.?$", "", undressed(clause))
    ways = [*(() if is_denied else bold), clause, bare, sentence, line]
    return list(dict.fromkeys(map(undressed, ways)))


def stated_line(reply: str) -> str:
    """Returns the line of a reply's last commitment, from its answer on, or else the reply."""
    parts = readings(reply)
    stated = (found.text for part in parts for found in commitments(part) if found.text)
    text = next(stated, None)
    line = text.partition("\n")[0] if text else parts[0].lstrip(",.!: ") or parts[-1]
    if text and line.endswith("}") and "{" not in line and '":' in reply:  # the end of JSON
        line = line.removesuffix("}")
    return line.replace("\\{", "{").replace("\\}", "}")


def final_list(reply: str) -> str:
    """Returns a reply's closing items: the lines of a list, code, or what follows a colon."""
    text = readings(reply)[0][-LONGEST_ANSWER:]
    lead, colon, tail = text.rpartition(":")
    if colon and lead[-1:].isdigit():  # a numbered step
        return ""
    *_, code = None, *re.findall(r"`([^`\n]+)`", tail)
    return code or undressed(re.sub(r"(?m)^(?:\d+\.|-) ", "", tail))


def undressed(text: str) -> str:
    """Strips a closing full stop, and the Markdown, quotes or LaTeX around the whole text."""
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
    | [.;](?!\S) | (?<![\\)])!(?=\ [A-Z]|\ *$) | [\n"] | ,\ '
    | ,\ i\.e\. | (?<=\d)\ \((?![a-z][-+ ]) | [\u2014\u3000-\uffff]
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "\u4e07": 4, "\u4ebf": 8}
_SHORT_SCALES = {"k": 3, "K": 3, "M": 6}  # only of money: $70k
# Prose that has a mathematical meaning, and that meaning.
_SPELT_OUT: list[tuple[re.Pattern[str], Any]] = [
    (
        re.compile(
            r"(?=[\u2212\u2011nm])(?:\W|(?:(?<=answer is )|(?<=: ))(?:negative|minus) (?=\d))"
        ),
        "-",
    ),
    (re.compile(r"(?=[{,\\U])(?:(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3}(?!\d))|\bUS(?=\$))"), ""),
    (
        re.compile(rf"(\d(?<![\d,.]\d)\d*(?:\.\d+)?) ?({'|'.join(_SCALES)})(?![a-z\d])"),
        lambda found: f"{Decimal(found[1]).scaleb(_SCALES[found[2]]):f}",
    ),
    (
        re.compile(r"\$(\d+(?:\.\d+)?)([kKM])(?=[.*]*(?:$| [a-z]{2}))", re.MULTILINE),
        lambda found: f"${Decimal(found[1]).scaleb(_SHORT_SCALES[found[2]]):f}",
    ),
    (
        re.compile(rf"(\*\*|nswer(?: is|:) )({NUMBER_WORD})(?=\*\*|\.?$)", re.MULTILINE),
        lambda found: f"{found[1]}{number_in(found[2])}",
    ),
    (
        re.compile(
            rf"( total of| is(?= [\w-]+\.?\Z)) ({NUMBER_WORD})"
            r"(?! hundred| thousand|\D*\d)"
        ),
        lambda found: f"{found[1]} {number_in(found[2])}",
    ),
    (re.compile(r" (?<=\d )(?:\((?:in )?|in )base[ -](\d+)\)?(?=[.*]*(?:\n|$))"), r"_{\1}"),
    (re.compile(rf"(?<=[\d*]),? (?:(?:and )?not|{_INSTEAD}) \$?\d[\d,]*(?:\.\d+)?"), ""),
]
# What follows a conclusion, and adds no answer to it.
AFTERWORD = re.compile(
    r"\n\n[*_#( ]*(?:Note|Check|Verification|Explanation"
    r"|Here's (?:why|how|(?:the|a) breakdown)|Let me know|Would you)\b"
)
# A last sentence that only checks the result.
_CHECK = re.compile(
    r"(?i)[*_( ]*(?:(?:let me|let's|to) )?(?:double-|sanity |quick )?"
    r"(?:check|verify)(?: this| it)?\**[:,]"
)
# A reply that opens with its answer in bold, on a line of its own.
_HEADLINE = re.compile(
    r"\*\*(\$?-?\d[\d,]*(?:\.\d+)?)(?: [a-z]+){0,2}\.?\*\*\.?\n\n(?!.*\*\*)", re.S
)
# The words that lead to a number in a phrase, as in "after the first 2 days".
_PREPOSITION = re.compile(
    r" (?:after|before|from|for|over|in|within|during|across|among|between|at|on|by|with|per|every"
    r"|using|than)(?: (?:the|a|all|of|each|his|her|their|its|these|those|just|only|about|first"
    r"|last|next|day|week|year|age|course|period|span|rate|\w+ing)){0,4} \Z"
)
_EQUATED = re.compile(r"(?:\b(?:is|are|was|were|be|equals|total of)|=) \Z")
_SHARE = re.compile(r"(?<![\d/.,])(\d+) (?:out )?of (?:the|his|her|their) \d+(?=\D*$)")


@dataclass(frozen=True)
class FinalMaths:
    """A reply's mathematical answer: a whole expression, or else prose whose last maths it is."""

    text: str
    is_expression: bool
    # What tells a unit from a variable, where the text ends in a letter.
    gold: str = ""
    question: str = ""


def final_maths(reply: str, question: str = "", *, anywhere: bool = True) -> FinalMaths | None:
    """Returns the maths that a reply settles on, or with `anywhere`, else the last that it has."""
    texts = readings(_spelt_out(reply))
    return next((maths for text in texts for maths in _maths_in(text, question, anywhere)), None)


def commits_to_maths(reply: str) -> bool:
    """Tells whether a reply has a commitment whose first sentence holds maths."""
    return any(
        found.is_enclosed
        or _leading_expression(found.text)
        or _NUMBER.search(_SENTENCE_END.split(found.text)[0])
        for found in commitments(readings(_spelt_out(reply))[0])
    )


def _spelt_out(reply: str) -> str:
    for form, meaning in _SPELT_OUT:
        reply = form.sub(meaning, reply)
    return reply


def _maths_in(text: str, question: str, anywhere: bool) -> Iterator[FinalMaths]:
    """Yields what the text may give as its answer, the surest first."""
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
    if (afterword := AFTERWORD.search(text)) and _concludes(text[: afterword.start()]):
        text = text[: afterword.start()]
    if headline := _HEADLINE.match(text):
        yield FinalMaths(headline[1].removeprefix("$"), is_expression=True)
    text = _without_check(text)
    *earlier, last_line = text.split("\n")
    is_working = "=" in last_line and (earlier or (last_line[0].isdigit() and " and " in last_line))
    if not is_working and is_expression(last_line):
        yield FinalMaths(_leading_expression(last_line), is_expression=True)
    is_stressed = text.endswith(".") and any(map(_NUMBER.search, _BOLD.findall(last_line)))
    if unsure or is_stressed or (anywhere and re.search(r"[\d$\\]", text)):
        yield _conclusion(unsure or text, question)


def _without_check(text: str) -> str:
    last = _SENTENCE_END.split(text[-LONGEST_ANSWER:])[-1]
    before = text.removesuffix(last).rstrip()
    return before if _CHECK.match(last) and _concludes(before) else text


def _boxed(content: str, question: str) -> FinalMaths:
    """Reads a box's content, which may hold words too, as in `18 dollars`."""
    words = re.fullmatch(r"\\text\w*\{([^{}]*\d[^{}]*)\}", content)
    if words or re.fullmatch(r"[\d,.$\\-]+(?: (?!and|or|pi)[a-z]{3,})+\.?", content):
        inner = (words[1] if words else content).replace("\\$", "")
        if not (content := _leading_expression(inner)):
            return _conclusion(inner, question)
    return FinalMaths(_DELIMITER.sub("", content).removesuffix("."), is_expression=True)


def _result_in(line: str, start: str) -> FinalMaths:
    """Reads the answer in a line whose opening expression may only begin its working."""
    sentence = _SENTENCE_END.split(line)[0]
    bold = [found for found in map(_leading_expression, _BOLD.findall(sentence)) if found]
    result = re.fullmatch(r"[^(),=]*[a-z]{3}[^(),=]*= (.+)", sentence)
    if not (_NUMBER.fullmatch(start) and sentence.startswith((start, f"${start}"))):
        return FinalMaths(start, is_expression=True)
    later = bold[0] if bold else _leading_expression(result[1]) if result else ""
    return FinalMaths(later or start, is_expression=True)


def _concludes(text: str) -> bool:
    return bool(_NUMBER.search(text.rpartition("\n")[2]))


def _has_steps(text: str) -> bool:
    """Tells whether the lines after the first go on calculating."""
    return "=" in text.partition("\n")[2]


def _leading_expression(text: str) -> str:
    """Returns the whole expression that a text starts with, up to where prose takes over."""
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
    """Reads what the last sentence with maths concludes, where nothing marks the answer."""
    *_, sentence = "", *filter(_NUMBER.search, _SENTENCE_END.split(text))
    bold = [found for found in map(_leading_expression, _BOLD.findall(sentence)) if found]
    if bold and not re.match(r"[#* ]*\d+[.)]", sentence):
        return FinalMaths(bold[-1], is_expression=True)
    if end := _end_of_result(sentence, question):
        sentence = text = sentence[:end]
    if share := _SHARE.search(sentence):
        text = sentence[: share.end(1)]
    return FinalMaths(_MARKDOWN.sub("", text), is_expression=False)


def is_expression(line: str) -> bool:
    bare = _DELIMITER.sub("", _MARKDOWN.sub("", line)).strip().removesuffix(".")
    return 0 < len(bare) < LONGEST_ANSWER and _leading_expression(line) == bare


def _end_of_result(sentence: str, question: str) -> int | None:
    """Finds the end of the number that a sentence asserts, if others follow it.

    In "She pays $64 for the 16 glasses" that is the 64, unless the question gave it.
    """
    words = list(re.finditer(r"\S*\d\S*", sentence[:LONGEST_ANSWER]))
    numbers = [word for word in words if word.end() > sentence.rfind("=")]
    if len(numbers) < 2:
        return None
    given = set(_NUMBER.findall(question))
    new = [word for word in numbers if not given.issuperset(_NUMBER.findall(word[0]))]
    main = len(numbers) - 1
    while main and _trails(sentence, numbers[main - 1], numbers[main]):
        main -= 1
    result, *trailing = numbers[main:]
    if not trailing and re.search(r"[\\^{]", sentence):  # its numbers may be parts of a formula
        return None
    if not (trailing and _EQUATED.search(sentence, 0, result.start())):
        rivals = [word for word in numbers[main:] if word in new] or new[-1:] or [result]
        result = max(rivals, key=lambda word: _is_asked_for(word, question))
    is_followed = re.match(r",? (?:[^\W\d]{2}|[a-z(])", sentence[result.end() :])
    return result.end() if is_followed and result is not words[-1] else None


def _trails(sentence: str, earlier: re.Match[str], number: re.Match[str]) -> bool:
    """Tells whether a number stands in a phrase or brackets that hang on the number before it."""
    between = sentence[earlier.end() : number.start()]
    if re.fullmatch(r"(?: [a-z]+){0,2} (?:and|x|\u00d7) ", between):  # "for 2 days and 3 nights"
        lead = sentence[: earlier.start()]
        return earlier[0].startswith("(") or bool(_PREPOSITION.search(lead))
    if number[0].startswith("("):
        return bool(re.fullmatch(r"(?: [a-z]+)+ ", between) or re.match(r"\(\d+$", number[0]))
    is_new_clause = earlier[0].endswith(",") or re.search(r"[,;:]| (?:and|so|but|then) ", between)
    return not is_new_clause and bool(_PREPOSITION.search(between))


def _is_asked_for(number: re.Match[str], question: str) -> bool:
    """Tells whether a number has the unit that "how many" names, or is money, for "how much"."""
    asked = _SENTENCE_END.split(question.rpartition("?")[0].lower())[-1]
    if units := re.findall(r"how many (?:more |total )?(\w{3})", asked):
        return number.string.startswith(units[-1], number.end() + 1)
    return bool(re.search(r"how much|cost|price", asked) and re.match(r"\\?\$[^$]*$", number[0]))
