"""Multiple choice with the options in the prompt, answered by a letter."""

from string import ascii_uppercase

from lighteval_batch.samples import Doc


def reason_then_letter(options: list[str]) -> str:
    """Returns the instruction of OpenAI's simple-evals, with these options' letters."""
    return (
        "Answer the following multiple choice question. The last line of your response should be "
        "of the following format: 'Answer: $LETTER' (without quotes) where LETTER is one of "
        f"{''.join(letters_for(options))}. Think step by step before answering."
    )


def letters_for(options: list[str]) -> list[str]:
    return list(ascii_uppercase[: len(options)])


def listing(options: list[str], mark: str = ".") -> str:
    lettered = zip(letters_for(options), options, strict=True)
    return "\n".join(f"{letter}{mark} {text}" for letter, text in lettered)


def lettered_doc(topic: str, question: str, options: list[str], gold_index: int) -> Doc:
    instruction = f"{_heading(topic)}\n\n"
    return Doc(
        query=f"{instruction}Question: {question}\n{listing(options)}\nAnswer:",
        choices=[f" {letter}" for letter in letters_for(options)],
        gold_index=gold_index,
        instruction=instruction,
    )


def common_sense_doc(question: str, options: list[str], gold_index: int) -> Doc:
    """Builds a lettered question, spaced otherwise than by `lettered_doc`, so its tokens differ."""
    instruction = f"{_heading('common sense')}\n"
    query = f"{instruction}Question: {question}\n{listing(options)}\nAnswer: "
    return Doc(query, letters_for(options), gold_index, instruction)


def _heading(topic: str) -> str:
    return f"The following are multiple choice questions (with answers) about {topic}."
