"""The keys by which a YAML task chooses a template, and the prompt function that they give."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from lighteval_batch.config.fields import Config
from lighteval_batch.config.parsing.text import located
from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.choices import LogLikelihoodAccMetric, LogProbPMINorm
from lighteval_batch.metrics.corpus.translation import KINDS
from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.metrics.text import multilingual
from lighteval_batch.metrics.text.exact_match import MATCHES
from lighteval_batch.samples import Doc, as_list
from lighteval_batch.tasks.custom.gold_choices import GoldReader, Options
from lighteval_batch.tasks.custom.row_templates import RowTemplate
from lighteval_batch.tasks.data.cells import cell_text
from lighteval_batch.tasks.task_config import Row
from lighteval_batch.tasks.templates import continuations, formulations, questions
from lighteval_batch.tasks.templates.adapters import FIELDS, Fields, PromptFunction
from lighteval_batch.tasks.templates.literals import TRANSLATION_LITERALS, TranslationLiterals

_LISTS = "choices", "continuations", "target_text"
_QUESTIONS = "question", "premise", "hypothesis", "source_text"
_WITH_FORMULATION: dict[str, Callable[..., PromptFunction]] = {
    "mcq": questions.get_mcq_prompt_function,
    "boolq": questions.get_boolq_prompt_function,
    "continuation": continuations.get_continuation_prompt_function,
    "copa": continuations.get_copa_prompt_function,
}
_Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class TemplateKeys(Config):
    template: Literal["mcq", "qa", "boolq", "nli", "continuation", "copa", "translation"]
    fields: dict[str, str | list[str]]
    language: str  # of a translation, the target
    source_language: str | None = None
    words: dict[str, Any] = {}
    formulation: Annotated[Literal["mcf", "cf", "hybrid"], _Lowered] | None = None
    choice_prefix: formulations.ChoicePrefix | None = None
    relations: list[str] = list(questions.VERDICTS)


class TemplatePrompt:
    """The prompt function of a YAML task that names a `template`."""

    def __init__(self, keys: TemplateKeys, instruction: str | None) -> None:
        _check(keys)
        self.__name__ = f"{keys.template}_prompt"
        self._keys = keys
        self.generates = keys.template == "qa" or (
            keys.template == "translation" and "gold_idx" not in keys.fields
        )
        self._formulation = self._choose_formulation()
        self._instruction = RowTemplate(instruction) if instruction else None
        self._templates = {
            name: [
                RowTemplate(text, may_be_literal=isinstance(source, list))
                for text in as_list(source)
            ]
            for name, source in keys.fields.items()
        }
        golds = _LISTS if self.generates else ["gold_idx"]
        self._gold = GoldReader([t for name in golds for t in self._templates.get(name, ())])
        self._prompt = self._prompt_function()

    def __call__(self, row: Row, task_name: str) -> Doc | None:
        doc = self._prompt(row, task_name)
        if doc and self._instruction:
            doc.instruction = self._instruction.text(row)
        return doc

    def check_rows(self) -> None:
        self._gold.check_rows()

    def metrics(self) -> tuple[list[Metric], list[Metric]]:
        """Returns the template's default metrics, and others that the task may name."""
        language = self._keys.language
        if not self.generates:
            usual: list[Metric] = [formulations.ACCURACY, *formulations.PER_LENGTH]
            defaults = formulations.get_metrics_for_formulation(self._formulation, usual)
            return defaults, [*usual, LogLikelihoodAccMetric(LogProbPMINorm())]
        if self._keys.template == "translation":
            by_kind = {kind: multilingual.translation_metric(kind, language) for kind in KINDS}
            return [by_kind.pop("chrf++"), by_kind.pop("bleu")], list(by_kind.values())
        exact = {m: multilingual.MultilingualQuasiExactMatchMetric(language, m) for m in MATCHES}
        defaults = [exact.pop("full"), multilingual.MultilingualQuasiF1ScoreMetric(language)]
        return defaults, [*exact.values(), NUMBER_MATCH]

    def _choose_formulation(self) -> formulations.Formulation:
        name, prefix = self._keys.formulation, self._keys.choice_prefix
        if self.generates and name not in (None, "cf"):
            raise InputError(f"The formulation {name} needs choices and the field 'gold_idx'.")
        formulation = formulations.FORMULATIONS[name or ("cf" if self.generates else "mcf")]
        if not prefix:
            return formulation
        if isinstance(formulation, formulations.CFFormulation):
            raise InputError("The formulation cf lists no choices, so it takes no choice_prefix.")
        return replace(formulation, choice_prefix=prefix)

    def _prompt_function(self) -> PromptFunction:
        keys, formulation = self._keys, self._formulation
        literals: str | TranslationLiterals = keys.language
        known = TRANSLATION_LITERALS[keys.language]
        if keys.words:
            literals = TranslationLiterals.parse(known.model_dump() | keys.words, "words")
        match keys.template:
            case "qa":
                return questions.get_qa_prompt_function(literals, self._read)
            case "nli":
                return questions.get_nli_prompt_function(
                    literals, self._read, keys.relations, formulation
                )
            case "translation":
                source = TRANSLATION_LITERALS[keys.source_language or ""].language
                return continuations.get_translation_prompt_function(
                    source, literals, self._read, formulation
                )
        return _WITH_FORMULATION[keys.template](literals, self._read, formulation)

    def _read(self, row: Row) -> Fields:
        fields: dict[str, Any] = {}
        options: Options = list(self._keys.relations)
        for name, templates in self._templates.items():
            if name in _QUESTIONS:
                fields[name] = templates[0].question(row, [])
            elif name in _LISTS and self.generates:
                fields[name] = [cell_text(gold) for gold in self._gold.values(row)]
            elif name in _LISTS:
                options = [option for template in templates for option in template.choices(row)]
                fields[name] = [option for option in options if option is not None]
                if not all(map(str.strip, fields[name])):
                    raise InputError(f"Its field {name!r} has an empty text. Fill it in.")
            elif name != "gold_idx":
                fields[name] = templates[0].text(row)
        if "gold_idx" in self._templates:
            if len(options) < 2:
                raise InputError(
                    "It has only one choice. Give a list column or a list of templates."
                )
            fields["gold_idx"] = self._gold.indexes(row, options)
        return fields


def _check(keys: TemplateKeys) -> None:
    required, optional = FIELDS[keys.template]
    where = f"The template {keys.template}"
    for name, source in keys.fields.items():
        if name not in required + optional:
            hint = suggestion(name, required + optional)
            raise InputError(located(name, f"{where} has no field {name!r}. {hint}"))
        if isinstance(source, list) and name not in (*_LISTS, "gold_idx"):
            raise InputError(f"The field {name!r} takes one template, not a list.")
    if missing := [name for name in required if name not in keys.fields]:
        raise InputError(f"{where} needs the field {missing[0]!r} under 'fields'.")
    if keys.template == "translation" and not keys.source_language:
        raise InputError(f"{where} needs the key 'source_language'.")
    for key, owner in ("source_language", "translation"), ("relations", "nli"):
        if key in keys.model_fields_set and keys.template != owner:
            raise InputError(f"Only the template {owner} takes the key {key!r}.")
