"""Templates whose choices go on with a text: continuation, COPA and translation."""

from collections.abc import Sequence

from lighteval_batch.metrics.metric import one_of
from lighteval_batch.metrics.text.languages import language_tag
from lighteval_batch.samples import Doc, as_list
from lighteval_batch.tasks.templates.adapters import (
    Adapter,
    Fields,
    PromptFunction,
    prompt_function,
)
from lighteval_batch.tasks.templates.formulations import MCF, CFFormulation, Formulation
from lighteval_batch.tasks.templates.literals import (
    CLOSING_MARKS,
    LanguageOrLiterals,
    TranslationLiterals,
    capitalize,
    decapitalize,
    literals_of,
)


def get_continuation_prompt_function(
    language: LanguageOrLiterals,
    adapter: Adapter,
    formulation: Formulation = MCF,
    fix_formatting: bool = True,
) -> PromptFunction:
    """Returns a prompt function whose choices are endings of the context."""

    def build(fields: Fields) -> Doc:
        literals, context, endings = (
            literals_of(language),
            fields["context"],
            fields["continuations"],
        )
        if fix_formatting:
            context, endings = _fitted(context, endings, literals)
        instruction = f"{fields['instruction']}\n" if fields.get("instruction") else ""
        return _doc(context, endings, fields["gold_idx"], literals, formulation, instruction)

    return prompt_function("continuation", adapter, build)


def get_copa_prompt_function(
    language: LanguageOrLiterals, adapter: Adapter, formulation: Formulation = MCF
) -> PromptFunction:
    """Returns a prompt function whose choices are causes or effects of the context."""

    def build(fields: Fields) -> Doc:
        literals = literals_of(language)
        asked = one_of("cause_effect", fields["cause_effect"], ("cause", "effect"))
        clause = fields["context"].rstrip(CLOSING_MARKS) + literals.word_space
        context, endings = _fitted(
            clause + literals.word(f"{asked}_word"), fields["continuations"], literals
        )
        return _doc(context, endings, fields["gold_idx"], literals, formulation)

    return prompt_function("copa", adapter, build)


def get_translation_prompt_function(
    source_language: LanguageOrLiterals,
    target_language: LanguageOrLiterals,
    adapter: Adapter,
    formulation: Formulation = MCF,
) -> PromptFunction:
    """Returns a prompt function that writes `EN: Hello.

    DE:`. Without the field `gold_idx`, every target text is right.
    """

    def build(fields: Fields) -> Doc:
        source, target = literals_of(source_language), literals_of(target_language)
        first, second = (language_tag(side.language).upper() for side in (source, target))
        context = f"{first}: {source.sentence(fields['source_text'])} {second}:"
        texts = [target.sentence(text) for text in as_list(fields["target_text"])]
        gold = fields.get("gold_idx", list(range(len(texts))))
        return _doc(context, texts, gold, literals_of("eng"), formulation)

    return prompt_function("translation", adapter, build)


def _fitted(
    context: str, endings: Sequence[str], literals: TranslationLiterals
) -> tuple[str, list[str]]:
    """Punctuates a context and its endings, which get a capital only if they start a sentence."""
    context = literals.sentence(context)
    recase = capitalize if not context or literals.ends_sentence(context) else decapitalize
    return context, [recase(literals.punctuate(ending)) for ending in endings]


def _doc(
    context: str,
    endings: Sequence[str],
    gold: int | list[int],
    literals: TranslationLiterals,
    formulation: Formulation,
    instruction: str = "",
) -> Doc:
    query, cue, space = instruction + context, "", literals.sentence_space
    if not isinstance(formulation, CFFormulation):
        cue = literals.label("answer")
        query += f"\n{formulation.listing(endings, literals)}{cue}"
    elif not literals.ends_sentence(context):
        space = literals.word_space
    choices = [space + text for text in formulation.scored(endings, literals)]
    return Doc(query, choices, as_list(gold), instruction, unconditioned_query=cue)
