"""The template for natural language inference: does a premise imply a hypothesis?"""

from collections.abc import Sequence

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.settings import one_of
from lighteval_batch.samples import Doc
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
from lighteval_batch.tasks.templates.questions import question_doc

VERDICTS = {"entailment": "true", "neutral": "neither", "contradiction": "false"}
_REPLIES = {"entailment": "yes", "neutral": "also", "contradiction": "no"}


def get_nli_prompt_function(
    language: LanguageOrLiterals,
    adapter: Adapter,
    relations: Sequence[str],
    formulation: Formulation = MCF,
) -> PromptFunction:
    """The field `gold_idx` is an index into `relations`."""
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
    """`It rains right?`, then ` Yes, it is wet`."""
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
