"""Templates that ask a question: multiple choice, open, and yes or no."""

from collections.abc import Sequence

from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc, as_list
from lighteval_batch.tasks.templates.adapters import (
    Adapter,
    Fields,
    PromptFunction,
    prompt_function,
)
from lighteval_batch.tasks.templates.formulations import MCF, CFFormulation, Formulation
from lighteval_batch.tasks.templates.literals import (
    LanguageOrLiterals,
    TranslationLiterals,
    literals_of,
)

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


def get_mcq_prompt_function(
    language: LanguageOrLiterals, adapter: Adapter, formulation: Formulation = MCF
) -> PromptFunction:
    def build(fields: Fields) -> Doc:
        choices, gold = fields["choices"], fields["gold_idx"]
        return question_doc(fields, choices, gold, literals_of(language), formulation)

    return prompt_function("mcq", adapter, build)


def get_qa_prompt_function(language: LanguageOrLiterals, adapter: Adapter) -> PromptFunction:
    """The field `choices` lists the right answers."""

    def build(fields: Fields) -> Doc:
        answers = list(dict.fromkeys(fields["choices"]))
        golds = list(range(len(answers)))
        return question_doc(fields, answers, golds, literals_of(language), CFFormulation())

    return prompt_function("qa", adapter, build)


def get_boolq_prompt_function(
    language: LanguageOrLiterals, adapter: Adapter, formulation: Formulation = MCF
) -> PromptFunction:
    def build(fields: Fields) -> Doc:
        literals, answer = literals_of(language), str(fields["answer"]).strip().lower()
        if answer not in _YES + _NO:
            raise InputError(f"The field 'answer' must be true or false, not {fields['answer']!r}.")
        choices = [literals.word("yes"), literals.word("no")]
        fields = {"instruction": "", **fields}  # as in lighteval, where a blank line opens it
        return question_doc(fields, choices, int(answer in _NO), literals, formulation)

    return prompt_function("boolq", adapter, build)


def question_doc(
    fields: Fields,
    choices: Sequence[object],
    gold: int | list[int],
    literals: TranslationLiterals,
    formulation: Formulation,
) -> Doc:
    instruction, context = fields.get("instruction"), fields.get("context")
    texts = [literals.sentence(str(choice)) for choice in choices]
    lines = [instruction] if instruction else []
    lines += [literals.sentence(context)] if context else []
    space, cue = literals.sentence_space, literals.label("answer")
    lines.append(literals.label("question_word") + space + literals.sentence(fields["question"]))
    lines.append(formulation.listing(texts, literals) + cue)
    return Doc(
        query="\n".join(lines),
        choices=[space + text for text in formulation.scored(texts, literals)],
        gold_index=as_list(gold),
        instruction=instruction,
        unconditioned_query=cue,
    )
