"""A language's words and punctuation, and how they shape a text."""

from collections import UserDict
from importlib.resources import files
from string import ascii_uppercase

import yaml
from pydantic import field_validator

from lighteval_batch.config.fields import Config
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.text.languages import language_code

_DATA = yaml.load((files(__package__) / "literals.yaml").read_bytes(), Loader=yaml.CBaseLoader)
CLOSING_MARKS: str = _DATA["closing_marks"]


class TranslationLiterals(Config):
    language: str

    question_word: str | None = None
    answer: str | None = None
    confirmation_word: str | None = None
    yes: str | None = None
    no: str | None = None
    also: str | None = None
    cause_word: str | None = None
    effect_word: str | None = None
    or_word: str | None = None
    and_word: str | None = None
    true: str | None = None
    false: str | None = None
    neither: str | None = None

    full_stop: str = "."
    comma: str = ","
    question_mark: str = "?"
    exclamation_mark: str = "!"
    colon: str = ":"
    semicolon: str = ";"
    word_space: str = " "
    sentence_space: str = " "
    indices: list[str] = list(ascii_uppercase)

    _as_code = field_validator("language")(lambda language: language_code(language))

    def word(self, key: str) -> str:
        if (word := getattr(self, key)) is None:
            raise InputError(
                f"The language {self.language!r} has no word for {key!r}. In a YAML task, add "
                f"'words: {{{key}: ...}}'. For any task, set lighteval_batch.TRANSLATION_LITERALS"
                f'["{self.language}"].{key} in a Python file under custom_tasks.'
            )
        return word

    def label(self, key: str) -> str:
        """Returns a word as a label, such as `Answer:`."""
        return capitalize(self.word(key)) + self.colon

    def punctuate(self, text: str) -> str:
        """Replaces an ASCII mark at the text's end with this language's."""
        text = text.rstrip()
        marks = {"?": self.question_mark, ".": self.full_stop, ",": self.comma, ":": self.colon}
        return text[:-1] + marks.get(text[-1:], text[-1:])

    def sentence(self, text: str) -> str:
        return capitalize(self.punctuate(text))

    def ends_sentence(self, text: str) -> bool:
        marks = self.full_stop, self.question_mark, self.exclamation_mark
        return text.rstrip().endswith((*marks, self.colon, self.semicolon))


class _Literals(UserDict[str, TranslationLiterals]):
    """The literals by any spelling of a language. One that is not listed has no words."""

    def __getitem__(self, language: str) -> TranslationLiterals:
        code = language_code(language)
        if code not in self.data:
            words = _DATA["model_written"].get(code, {}) | _DATA["lighteval"].get(code, {})
            self.data[code] = TranslationLiterals(language=code, **words)
        return self.data[code]

    def __setitem__(self, language: str, literals: TranslationLiterals) -> None:
        self.data[language_code(language)] = literals


TRANSLATION_LITERALS = _Literals()
type LanguageOrLiterals = str | TranslationLiterals


def literals_of(language: LanguageOrLiterals) -> TranslationLiterals:
    """Looks up a language's literals.

    It is called for each row, so that words which a user adds later reach the built-in tasks.
    """
    return language if isinstance(language, TranslationLiterals) else TRANSLATION_LITERALS[language]


def capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def decapitalize(text: str) -> str:
    return text[:1].lower() + text[1:]
