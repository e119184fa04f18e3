"""Reads the answer of a reply that commits to none in so many words, from its sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from lighteval_batch.metrics.extraction.commitments import LONGEST_ANSWER, last_sentence, sentences
from lighteval_batch.metrics.extraction.final_answer import (
    final_label,
    final_words,
    labels_in,
    stated_line,
    undressed,
)
from lighteval_batch.metrics.extraction.quantities import NUMBER_WORD, number_in

_OPTION = re.compile(r"^(?:Options: )? ?\(?([A-Z])[.):] (.+)", re.MULTILINE)
_YES_OR_NO, _TRUE_OR_FALSE = ("yes", "no"), ("true", "false")
_SYNONYMS: dict[tuple[str, ...], tuple[str, ...]] = {
    _YES_OR_NO: _TRUE_OR_FALSE,
    _TRUE_OR_FALSE: _YES_OR_NO,
}
_NEGATIONS = {"not", "never", "cannot"}
_FILLERS = "so therefore thus hence indeed do does did will it is the"


def settled_label(
    reply: str, labels: tuple[str, ...], prompt: str, *, anywhere: bool
) -> str | None:
    """Returns the label that a reply commits to, concludes with, or spells the option of."""
    return final_label(
        reply, labels, anywhere=anywhere, otherwise=lambda: _concluded(reply, labels, prompt)
    )


def _concluded(reply: str, labels: tuple[str, ...], prompt: str) -> str | None:
    sentence, stated = _ending(reply)
    if stated in (synonyms := _SYNONYMS.get(labels, ())):
        return labels[synonyms.index(stated)]
    options = {label: undressed(text).casefold() for label, text in _OPTION.findall(prompt)}
    named = [label for label in labels if options.get(label) == stated]
    # A capital on its own may be a variable.
    if not sentence:
        return named[0] if len(named) == 1 else None
    named = named or [
        label
        for label in labels_in(sentence, labels)
        if len(label) > 1 or f"({label})" in sentence or f"ption {label}" in sentence
    ]
    named = named or [label for label in labels if _ends_with(sentence, options.get(label))]
    if len(named) == 1:
        return named[0]
    return _echoed(sentence, prompt) if labels == _YES_OR_NO and not named else None


@lru_cache  # short replies repeat
def _ending(reply: str) -> tuple[str, str]:
    """Returns a reply's last sentence, and its answer as text."""
    return last_sentence(reply), final_words(reply)[0].casefold()


def _ends_with(sentence: str, option: str | None) -> bool:
    """Tells whether a sentence ends with an option, as "So Eve finished last" does, undenied."""
    lead, found, rest = undressed(sentence).casefold().rpartition(option or "\0")
    is_at_the_end = bool(found) and not rest and not lead[-1:].isalnum()
    return is_at_the_end and set(_stems(lead)) <= set(_stems(_FILLERS))


def _echoed(sentence: str, prompt: str) -> str | None:
    """Reads yes or no from a sentence that repeats the question as a statement or a denial."""
    question = _stems(re.split(r"[.\n]", prompt.rpartition("?")[0])[-1])
    said = _stems(sentence.rpartition(", so ")[2])
    if not said or said[-1:] != question[-1:] or _NEGATIONS.intersection(question):
        return None
    if set(said) - set(_stems(_FILLERS)) - _NEGATIONS - set(question):
        return None
    return "no" if _NEGATIONS.intersection(said) else "yes"


def _stems(text: str) -> list[str]:
    plain = text.casefold().replace("\u2019", "'").replace("n't", " not")
    return [word.removesuffix("s") for word in re.findall(r"\w+", plain)]


_TOKEN = re.compile(
    rf"(?P<spelt>{NUMBER_WORD})|(?:(?<![\w)])-)?\d+(?:[.,]\d+)*|n['\u2019]t\b|[,;/&\u3001\uff0c]"
    r"|[\u3040-\u9fff]|(?:(?!n['\u2019]t\b)[^\W\d_\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0963])+"
)
_ASIDE = re.compile(
    r",? (?:because|since|although|whereas|while)\b|, (?:which|who|where|not|as|due)\b| ?\u2014"
    r"|, an? (?!.*(?:,| or ))"
)
_PREMISE = re.compile(r"^(?:Since|Because|Although|While) .*?, ")
_BRACKETS = re.compile(r"\([^()]*\)")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ARTICLES = _set("a an the")
_JOINTS = _set(", ; / & and und y et \u0438 \u548c \u3001 \uff0c")
_DOUBTS = _set(
    "not n't never neither nor or either could might maybe perhaps whether nicht oder no "
    "\u043d\u0435 \u0438\u043b\u0438 \u4e0d \u6216"
)
_AGAINST = _set("not n't than unlike")  # right before a gold, whatever the question says
_SCALES = _set("hundred thousand million billion")
_CONCLUDING = _set("so therefore thus hence")
_INTERJECTIONS = _set("sure certainly okay ok well of course great good question")
_COPULAS = _set("is are was were")
_PLACES = _set("where city town")
# Words that name nothing: grammar, the frame of an answer, and "is" in other languages.
_PLAIN = (_ARTICLES | _JOINTS | _CONCLUDING | _INTERJECTIONS) | _set(
    """
    i it its s he she they his her their this that these those there you we who which what when
    is are was were be been has have had do does did would will in on at by to for from with as
    according based passage text answer correct believe think known called named name now only
    about total than after during
    ist sind war es son fue era est este là \u044d\u0442\u043e \u662f \u4e3a \u0939\u0948
    """
)
# Words that may stand beside a name or a year and leave it the same answer.
_TITLES = _set("sir dr mr mrs president king queen mount lake river")
_MONTHS = _set(
    "january february march april may june july august september october november december"
)
_MOST_NEW_WORDS = 3  # beside a gold that is no name or number, so that its rivals cannot be told


@dataclass(frozen=True)
class _Word:
    text: str  # in small letters, and a number in digits
    kind: str  # name, year, number or word


def gives(reply: str, golds: Sequence[Sequence[str]], prompt: str) -> bool:
    """Tells whether the reply answers with a gold. A gold is one span, or several in any order."""
    question = [word.text for word in _words(_question_in(prompt))]
    line = stated_line(reply)[:LONGEST_ANSWER]
    plain = _answering_clause(_BRACKETS.sub("", line), question)
    for gold in golds:
        words = _answering_clause(line, question) if "(" in "".join(gold) else plain
        if any(_is_the_answer(words, *place, question) for place in _places_of(gold, words)):
            return True
    return False


def _question_in(prompt: str) -> str:
    """Returns a prompt's last line, or the one before if the last only asks for the answer."""
    *earlier, last = prompt.strip().split("\n")
    return earlier[-1] if earlier and last.endswith((":", "\uff1a")) else last


@lru_cache(maxsize=1024)
def _words(text: str) -> list[_Word]:
    return [word for word in map(_word, _TOKEN.finditer(text)) if word.text not in _ARTICLES]


def _word(token: re.Match[str]) -> _Word:
    text = token[0]
    if token["spelt"]:
        return _Word(str(number_in(text)), "number")
    if text[-1].isdecimal():
        return _Word(text.replace(",", ""), "year" if len(text) == 4 and text < "21" else "number")
    return _Word(text.casefold().replace("\u2019", "'"), "name" if text[0].isupper() else "word")


def _answering_clause(line: str, question: list[str]) -> list[_Word]:
    """Returns the clause about the question, of the sentence that concludes or else the first."""
    told = [
        part for part in sentences(line) if {word.text for word in _words(part)} - _INTERJECTIONS
    ]
    if not told:
        return []
    sentence = told[-1] if _words(told[-1])[0].text in _CONCLUDING else told[0]
    if sentence.endswith(("?", "\uff1f")):
        return []
    parts = (part.rpartition("=")[2] for part in _PREMISE.sub("", sentence).split(", but "))
    clauses = (_words(_ASIDE.split(part)[0]) for part in parts)
    return max(clauses, key=lambda words: sum(word.text in question for word in words))


def _places_of(gold: Sequence[str], words: list[_Word]) -> Iterator[tuple[int, int]]:
    places = [place for place, word in enumerate(words) if word.text not in _JOINTS]
    expected = [word.text for span in gold for word in _words(span) if word.text not in _JOINTS]
    for first in range(len(places) - len(expected) + 1 if expected else 0):
        window = places[first : first + len(expected)]
        given = [words[place].text for place in window]
        if given == expected or (len(gold) > 1 and sorted(given) == sorted(expected)):
            yield window[0], window[-1] + 1


def _is_the_answer(words: list[_Word], start: int, end: int, question: list[str]) -> bool:
    before, span, after = words[:start], words[start:end], words[end:]
    around = {word.text for word in before + after}
    is_offered = all(word.text in question for word in span)
    if (is_offered and "or" not in question) or all(word.text in _PLAIN for word in span):
        return False
    if "or" in around or (around & _DOUBTS).difference(question):
        return False
    if (before and before[-1].text in _AGAINST) or (after and after[0].text in _SCALES):
        return False
    stems = {word[:4] for word in question}

    def is_new(word: _Word) -> bool:
        is_first = word is words[0]
        if word.text in _PLAIN and (word.kind != "name" or is_first or word.text == "i"):
            return False
        if word.text in _TITLES or (is_first and _opens_with_no_name(words)):
            return False
        if is_offered and _is_an_option(word, question):
            return True
        return word.text[:4] not in stems if word.kind == "word" else word.text not in question

    new = list(map(is_new, words))
    if not is_offered and _describes_what_follows(before, new):
        new[:start] = [False] * start
    is_in_a_description = before and before[-1].text in ("of", "in") and len(after) == 2
    if is_in_a_description and after[0].text in _COPULAS and new[-1] and after[1].kind != "word":
        return False  # as in "The river of Paris is the Seine"
    if kinds := {word.kind for word in span} - {"word"}:
        rivals = [place for place in range(start) if new[place] and words[place].kind in kinds]
        if not all(_is_a_nationality(words, place) for place in rivals):
            return False
    elif sum(new[:start] + new[end:]) > _MOST_NEW_WORDS or (is_offered and any(new[:start])):
        return False
    if len(after) == 2 and after[0].text == "," and _PLACES.intersection(question):
        return after[1].kind == "name"  # as in "Paris, France"
    if kinds == {"year"} and any(word.text in _MONTHS for word in before[-3:]):
        new[:start] = [False] * start  # the rest of its date
    return not _has_company(words, new, start, end, kinds)


def _describes_what_follows(before: list[_Word], new: list[bool]) -> bool:
    """Tells whether words are a description and its verb, as "the capital of France is" is.

    The names in a description are no answers of their own.
    """
    texts = [word.text for word in before]
    verbs = [place for place, text in enumerate(texts) if text in _COPULAS]
    if not verbs or not _TITLES.issuperset(texts[verbs[0] + 1 :]):
        return False
    return before[0].kind == "word" or not new[0] or "s" in texts  # "France's capital"


def _opens_with_no_name(words: list[_Word]) -> bool:
    """Tells whether the first word is no name, as in "Historically," or "Founded in"."""
    first, second, *_ = (*(word.text for word in words), "")
    is_adverb = first.endswith("ly") and second == ","
    return is_adverb or (first.endswith("ed") and second in ("in", "on", "by", "for", "after"))


def _is_an_option(word: _Word, question: list[str]) -> bool:
    """Tells whether a word stands beside the question's "or". A name may be several words long."""
    place, reach = question.index("or"), 2 if word.kind == "name" else 1
    return word.text in question[max(place - reach, 0) : place + reach + 1]


def _is_a_nationality(words: list[_Word], place: int) -> bool:
    """Tells whether a capitalized word is an adjective, as in "the English novelist"."""
    is_adjective = words[place].text.endswith(("ish", "an", "ese", "ch"))
    following = words[place + 1]
    return is_adjective and following.kind == "word" and following.text not in _PLAIN


def _has_company(
    words: list[_Word], new: list[bool], start: int, end: int, kinds: set[str]
) -> bool:
    """Tells whether new words make the span part of a longer name, or of a list."""
    neighbours = [place for place in (start - 1, end) if 0 <= place < len(words) and new[place]]
    # Beside a name or a number, a plain word is its verb or its unit.
    if any(not kinds or words[place].kind != "word" for place in neighbours):
        return True
    is_subject = end < len(words) and words[end].text not in _JOINTS
    for place, word in enumerate(words[:-1]):
        if word.text not in _JOINTS:
            continue
        if place == start - 1 and new[place - 1] and not (word.text == "," and is_subject):
            return True
        if place >= end and new[place + 1] and (place == end or words[place + 1].kind in kinds):
            return True
    return False
