"""The last number in an answer against the gold's, however a language writes numbers."""

import re
from statistics import fmean

from lighteval_batch.metrics.extraction.commitments import readings
from lighteval_batch.metrics.extraction.cut_off import readable_texts
from lighteval_batch.metrics.extraction.final_answer import commits_to_maths, final_maths
from lighteval_batch.metrics.metric import SampleLevelMetric
from lighteval_batch.metrics.text.exact_match import TextComparison
from lighteval_batch.samples import Doc, ModelResponse, Notes, SamplingMethod

_NUMBER = re.compile(
    r"""((?<![\d)])-[$€£¥]?)?
    ( [1-9]\d?(?:,\d\d)+,\d{3}(?!\d)  # lakhs and crores
    | [1-9]\d{0,2}([,. \xa0\u202f])\d{3}(?:\3\d{3})*(?!\d)  # thousands, all by one mark
    | \d+
    | (?<![\w.)])(?=\.\d)  # .5
    )(?:[.,](\d+))?""",
    re.VERBOSE,
)


def last_number(text: str, decimal_marks: str = "") -> str:
    """Returns a text's last number, written in any script's digits.

    `1.234` and `1,234` are whole, unless theirs is a decimal mark.
    """
    numbers = _NUMBER.findall(_plain(text))
    if not numbers:
        return ""
    sign, whole, mark, fraction = numbers[-1]
    if not fraction and whole.count(mark) == 1 and mark in set(decimal_marks):
        whole, fraction = whole.split(mark)
    digits = "".join(filter(str.isdecimal, whole)).lstrip("0") or "0"
    number = f"{digits}.{fraction}".rstrip("0").rstrip(".")
    return f"-{number}" if sign and number != "0" else number


def lacks_number(text: str, gold: str) -> bool:
    """Tells whether the gold is a number that the text does not have in any spelling."""
    if not _NUMBER.fullmatch(_plain(gold).strip()):
        return False
    return last_number(gold) not in (
        last_number(found[0]) for found in _NUMBER.finditer(_plain(text))
    )


def _plain(text: str) -> str:
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    return text.replace("\N{MINUS SIGN}", "-")


class _SameNumber(TextComparison):
    def compute(self, doc: Doc, model_response: ModelResponse) -> float:
        golds = doc.get_golds()
        read = [
            [self._read(text, gold, doc.query) for gold in golds]
            for text in self.readable_texts(doc, model_response)
        ]
        doc.notes |= Notes(extracted_predictions=[numbers[0] for numbers in read])
        return fmean(
            self.aggregation_function(
                [
                    number == last_number(gold, ".") != ""
                    for number, gold in zip(numbers, golds, strict=True)
                ]
            )
            for numbers in read
        )

    def readable_texts(self, doc: Doc, response: ModelResponse) -> list[str]:
        return readable_texts(response, commits_to_maths)

    def vote(self, doc: Doc, text: str) -> str:
        return self._read(text, doc.get_golds()[0], doc.query)

    @staticmethod
    def _read(text: str, gold: str, question: str) -> str:
        """Reads an answer's number.

        Where the gold has three decimals, an answer's three digits are decimals too.
        """
        stated = final_maths(text, question)
        text = stated.text if stated else readings(text)[-1]
        return last_number(text, ".," if last_number(gold, ".") != last_number(gold) else "")


NUMBER_MATCH = SampleLevelMetric("number_match", True, SamplingMethod.GENERATIVE, _SameNumber())
