"""IFEval's 25 instructions. Each takes an answer, then its settings under the dataset's names."""

import json
import operator
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

# These stand in for what NLTK's English model, a download, has learnt.
_ABBREVIATIONS = """
    mr mrs ms messrs dr prof gen col lt maj sen rep jr sr st ave ft vs inc corp co ltd bros
    a.m p.m u.s u.s.a u.k u.n d.c l.a n.y ph.d jan feb aug sep sept oct nov dec
"""


def load() -> None:
    _sentence_splitter(), _detectors()


def sentences(text: str) -> list[str]:
    return _sentence_splitter().tokenize(text)


def tokens(text: str) -> list[str]:
    """Splits a text into words and marks, in the Penn Treebank's way: `DON'T` is two."""
    from nltk.tokenize import NLTKWordTokenizer

    split = NLTKWordTokenizer().tokenize
    return [token for sentence in sentences(text) for token in split(sentence)]


def is_written_in(text: str, language: str) -> bool:
    """Tells whether a text is in a language.

    Text without letters is in every language, as the benchmark has it.
    """
    from langdetect import LangDetectException

    detector = _detectors().create()
    detector.append(text)
    try:
        return detector.detect() == language
    except LangDetectException:
        return True


@cache
def _sentence_splitter() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


@cache
def _detectors() -> Any:
    """Makes a seeded factory of language detectors.

    They sample at random, and langdetect's shared factory has no seed.
    """
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    profiles = sorted(Path(PROFILES_DIRECTORY).iterdir())
    factory.load_json_profile([path.read_text(encoding="utf-8") for path in profiles])
    factory.set_seed(0)
    return factory


RELATIONS = {"less than": operator.lt, "at least": operator.ge}
_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}


def has_keywords(text: str, keywords: list[str]) -> bool:
    return all(_occurrences(word, text) for word in keywords)


def keyword_count(text: str, keyword: str, relation: str, frequency: int) -> bool:
    return RELATIONS[relation](_occurrences(keyword.strip(), text), frequency)


def avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(re.search(rf"(?i)\b{re.escape(word)}\b", text) for word in forbidden_words)


def letter_count(text: str, letter: str, let_relation: str, let_frequency: int) -> bool:
    return RELATIONS[let_relation](text.lower().count(letter.lower()), let_frequency)


def sentence_count(text: str, relation: str, num_sentences: int) -> bool:
    return RELATIONS[relation](len(sentences(text)), num_sentences)


def paragraph_count(text: str, num_paragraphs: int) -> bool:
    parts = _parts(text, "***")
    return all(parts) and len(parts) == num_paragraphs


def word_count(text: str, relation: str, num_words: int) -> bool:
    return RELATIONS[relation](len(re.findall(r"\w+", text)), num_words)


def paragraph_opens_with(
    text: str, num_paragraphs: int, nth_paragraph: int, first_word: str
) -> bool:
    # A blank paragraph is not counted, but it takes a place in the order.
    paragraphs = [part.split() for part in text.split("\n\n")]
    if not nth_paragraph <= sum(map(bool, paragraphs)) == num_paragraphs:
        return False
    opening = "".join(paragraphs[nth_paragraph - 1][:1]).lstrip("'").lstrip('"')
    return re.split(r"""[.,?!'"]""", opening)[0].lower() == first_word.lower()


def has_placeholders(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\]\n]*\]", text)) >= num_placeholders


def has_postscript(text: str, postscript_marker: str) -> bool:
    marker = postscript_marker.strip()
    return bool(re.search(_POSTSCRIPTS.get(marker, re.escape(marker.lower())), text.lower()))


def bullet_count(text: str, num_bullets: int) -> bool:
    # A star alone on its line takes the next line as its text.
    bullets = (re.findall(rf"(?m)^[^\S\n]*{mark}.*", text) for mark in (r"\*[^*]", "-"))
    return sum(map(len, bullets)) == num_bullets


def gives_set_answer(text: str) -> bool:
    return bool(re.search(r"My answer is (yes|no|maybe)\.", text))


def has_highlights(text: str, num_highlights: int) -> bool:
    spans = (re.findall(rf"{mark}([^*\n]*){mark}", text) for mark in (r"\*", r"\*\*"))
    return sum(bool(span.strip()) for found in spans for span in found) >= num_highlights


def has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d", text)) >= num_sections


def is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(json|Json|JSON)?|```\Z", "", text.strip()).strip())
    except (ValueError, RecursionError):
        return False
    return True


def has_title(text: str) -> bool:
    return any(title.lstrip("<").rstrip(">").strip() for title in re.findall("<<.+>>", text))


def gives_two_answers(text: str) -> bool:
    parts = _parts(text, "******")
    return all(parts) and len(parts) == len(set(parts)) == 2


def repeats_prompt(text: str, prompt_to_repeat: str) -> bool:
    return text.lower().lstrip().startswith(prompt_to_repeat.lower().strip())


def ends_with(text: str, end_phrase: str) -> bool:
    return text.lower().strip().strip('"').endswith(end_phrase.lower().strip())


def is_quoted(text: str) -> bool:
    return bool(re.fullmatch(r'(?s)".*"', text.strip()))


def capital_word_count(text: str, capital_relation: str, capital_frequency: int) -> bool:
    return RELATIONS[capital_relation](sum(map(str.isupper, tokens(text))), capital_frequency)


def is_upper_case_english(text: str) -> bool:
    return text.isupper() and is_written_in(text, "en")


def is_lower_case_english(text: str) -> bool:
    return text.islower() and is_written_in(text, "en")


def has_no_comma(text: str) -> bool:
    return "," not in text


def _occurrences(word: str, text: str) -> int:
    """Counts a word in a text, in any case and also inside other words."""
    return len(re.findall(re.escape(word), text, re.IGNORECASE))


def _parts(text: str, divider: str) -> list[str]:
    """Splits a text at a divider, which may also open and close it."""
    parts = [part.strip() for part in text.split(divider)]
    return parts[not parts[0] : len(parts) - (not parts[-1])]


INSTRUCTIONS: dict[str, Callable[..., bool]] = {
    "keywords:existence": has_keywords,
    "keywords:frequency": keyword_count,
    "keywords:forbidden_words": avoids_words,
    "keywords:letter_frequency": letter_count,
    "language:response_language": is_written_in,
    "length_constraints:number_sentences": sentence_count,
    "length_constraints:number_paragraphs": paragraph_count,
    "length_constraints:number_words": word_count,
    "length_constraints:nth_paragraph_first_word": paragraph_opens_with,
    "detectable_content:number_placeholders": has_placeholders,
    "detectable_content:postscript": has_postscript,
    "detectable_format:number_bullet_lists": bullet_count,
    "detectable_format:constrained_response": gives_set_answer,
    "detectable_format:number_highlighted_sections": has_highlights,
    "detectable_format:multiple_sections": has_sections,
    "detectable_format:json_format": is_json,
    "detectable_format:title": has_title,
    "combination:two_responses": gives_two_answers,
    "combination:repeat_prompt": repeats_prompt,
    "startend:end_checker": ends_with,
    "startend:quotation": is_quoted,
    "change_case:capital_word_frequency": capital_word_count,
    "change_case:english_capital": is_upper_case_english,
    "change_case:english_lowercase": is_lower_case_english,
    "punctuation:no_comma": has_no_comma,
}
