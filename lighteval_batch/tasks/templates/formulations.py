"""Whether a prompt lists the choices, and whether their labels or their texts are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal, get_args

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.choices import (
    LogLikelihoodAccMetric,
    LogProbCharNorm,
    LogProbTokenNorm,
)
from lighteval_batch.metrics.metric import Metric, one_of
from lighteval_batch.tasks.templates.literals import TranslationLiterals

ChoicePrefix = Literal["Letters", "NativeLetters", "Numbers"]


@dataclass(frozen=True)
class CFFormulation:
    """Cloze: the choices are not shown, and their texts are scored."""

    name: str = "CF"

    def listing(self, choices: Sequence[str], literals: TranslationLiterals) -> str:
        return ""

    def scored(self, choices: Sequence[str], literals: TranslationLiterals) -> Sequence[str]:
        return choices


@dataclass(frozen=True)
class _Listed:
    choice_prefix: ChoicePrefix = "Letters"

    def __post_init__(self) -> None:
        one_of("choice_prefix", self.choice_prefix, get_args(ChoicePrefix))

    def listing(self, choices: Sequence[str], literals: TranslationLiterals) -> str:
        space, pairs = (
            literals.sentence_space,
            zip(self._labels(choices, literals), choices, strict=True),
        )
        return "".join(
            f"{space}{label}{literals.full_stop}{space}{text}\n" for label, text in pairs
        )

    def _labels(self, choices: Sequence[str], literals: TranslationLiterals) -> Sequence[str]:
        if self.choice_prefix == "Numbers":
            return [str(number + 1) for number in range(len(choices))]
        letters = ascii_uppercase if self.choice_prefix == "Letters" else literals.indices
        if len(choices) > len(letters):
            raise InputError(
                f"It has {len(choices)} choices, and there are {len(letters)} letters to label "
                "them. Use the choice_prefix Numbers."
            )
        return letters[: len(choices)]


@dataclass(frozen=True)
class MCFFormulation(_Listed):
    """Multiple choice: the choices are listed, and their labels are scored."""

    name: str = "MCF"

    def scored(self, choices: Sequence[str], literals: TranslationLiterals) -> Sequence[str]:
        return self._labels(choices, literals)


@dataclass(frozen=True)
class HybridFormulation(_Listed):
    """The choices are listed, and their texts are scored."""

    name: str = "Hybrid"

    def scored(self, choices: Sequence[str], literals: TranslationLiterals) -> Sequence[str]:
        return choices


type Formulation = CFFormulation | MCFFormulation | HybridFormulation
MCF = MCFFormulation()
FORMULATIONS: dict[str, Formulation] = {
    "mcf": MCF,
    "cf": CFFormulation(),
    "hybrid": HybridFormulation(),
}
ACCURACY = LogLikelihoodAccMetric()
PER_LENGTH = LogLikelihoodAccMetric(LogProbTokenNorm()), LogLikelihoodAccMetric(LogProbCharNorm())


def get_metrics_for_formulation(formulation: Formulation, metrics: list[Metric]) -> list[Metric]:
    """Returns the metrics, or plain accuracy for single letters, whose lengths are all equal."""
    lettered = isinstance(formulation, MCFFormulation) and formulation.choice_prefix == "Letters"
    return [ACCURACY] if lettered else metrics
