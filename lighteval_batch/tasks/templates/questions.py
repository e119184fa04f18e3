"""Templates that ask a question: multiple choice, open, yes or no, and inference (NLI)."""

from collections.abc import Sequence

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.metric import one_of
from lighteval_batch.samples import Doc, as_list
from lighteval_batch.tasks.templates.adapters import (
    Adapter,
    Fields,
    PromptFunction,
    prompt_function,
)
from lighteval_batch.tasks.templates.formulations import (
    MCF,
    CFFormulation,
    Formulation,
    HybridFormulation,
)
from lighteval_batch.tasks.templates.literals import (
    CLOSING_MARKS,
    LanguageOrLiterals,
    TranslationLiterals,
    capitalize,
    decapitalize,
    literals_of,
)

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


def get_mcq_prompt_function(
    language: LanguageOrLiterals, adapter: Adapter, formulation: Formulation = MCF
) -> PromptFunction:
    """Returns a prompt function for a question with choices."""

    def build(fields: Fields) -> Doc:
        choices, gold = fields["choices"], fields["gold_idx"]
        return question_doc(fields, choices, gold, literals_of(language), formulation)

    return prompt_function("mcq", adapter, build)


def get_qa_prompt_function(language: LanguageOrLiterals, adapter: Adapter) -> PromptFunction:
    """Returns a prompt function for an open question, whose `choices` are the right answers."""

    def build(fields: Fields) -> Doc:
        answers = list(dict.fromkeys(fields["choices"]))
        golds = list(range(len(answers)))
        return question_doc(fields, answers, golds, literals_of(language), CFFormulation())

    return prompt_function("qa", adapter, build)


def get_boolq_prompt_function(
    language: LanguageOrLiterals, adapter: Adapter, formulation: Formulation = MCF
) -> PromptFunction:
    """Returns a prompt function for a question that is answered with yes or no."""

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


VERDICTS = {"entailment": "true", "neutral": "neither", "contradiction": "false"}
_REPLIES = {"entailment": "yes", "neutral": "also", "contradiction": "no"}


def get_nli_prompt_function(
    language: LanguageOrLiterals,
    adapter: Adapter,
    relations: Sequence[str],
    formulation: Formulation = MCF,
) -> PromptFunction:
    """Returns a prompt function that asks whether a premise implies a hypothesis.

    The field `gold_idx` is an index into `relations`.
    """
    for relation in relations:
        one_of("A relation", relation, VERDICTS)
    if not 2 <= len(relations) == len(set(relations)):
        raise InputError("relations must list two or three different relations.")

    def build(fields: Fields) -> Doc:
        if isinstance(formulation, CFFormulation):
            return _dialogue(fields, relations, literals_of(language))
        return _question(fields, relations, literals_of(language), formulation)

    return prompt_function("nli", adapter, build)


def _dialogue(fields: Fields, relations: Sequence[str], literals: TranslationLiterals) -> Doc:
    """Builds the cloze form: `It rains right?`, then ` Yes, it is wet`."""
    tag = literals.word("confirmation_word") + literals.question_mark
    premise = capitalize(fields["premise"].rstrip(CLOSING_MARKS))
    hypothesis = decapitalize(fields["hypothesis"].rstrip(CLOSING_MARKS))
    replies = [capitalize(literals.word(_REPLIES[relation])) for relation in relations]
    rest = literals.comma + literals.word_space + hypothesis
    return Doc(
        query=(fields.get("instruction") or "") + premise + literals.word_space + tag,
        choices=[literals.sentence_space + reply + rest for reply in replies],
        gold_index=fields["gold_idx"],
        unconditioned_query=tag,
    )


def _question(
    fields: Fields,
    relations: Sequence[str],
    literals: TranslationLiterals,
    formulation: Formulation,
) -> Doc:
    verdicts = {relation: capitalize(literals.word(VERDICTS[relation])) for relation in relations}
    question = fields["hypothesis"]
    if isinstance(formulation, HybridFormulation):
        # The question itself lists the choices: `True, False or Neither?`
        *first, last = (verdicts[r] for r in sorted(relations, key=lambda r: r == "neutral"))
        space = literals.word_space
        listed = space.join([(literals.comma + space).join(first), literals.word("or_word"), last])
        question = question.rstrip(CLOSING_MARKS) + literals.sentence_space
        question, formulation = question + listed + literals.question_mark, CFFormulation()
    asked = {"context": literals.sentence(fields["premise"]), "question": question}
    return question_doc(asked, list(verdicts.values()), fields["gold_idx"], literals, formulation)
