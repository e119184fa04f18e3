"""An answer's sentences, words and language, found with no downloaded data."""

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
    """Words and marks, in the Penn Treebank's way: `DON'T` is two."""
    from nltk.tokenize import NLTKWordTokenizer

    split = NLTKWordTokenizer().tokenize
    return [token for sentence in sentences(text) for token in split(sentence)]


def is_written_in(text: str, language: str) -> bool:
    """Text without letters is in every language, as the benchmark has it."""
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
    """A factory of our own: the detector samples at random, and its shared one has no seed."""
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    profiles = sorted(Path(PROFILES_DIRECTORY).iterdir())
    factory.load_json_profile([path.read_text(encoding="utf-8") for path in profiles])
    factory.set_seed(0)
    return factory
