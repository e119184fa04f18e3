"""Multiple choice with the options in the prompt, answered by a letter."""

from string import ascii_uppercase

from lighteval_batch.samples import Doc


def lettered_doc(topic: str, question: str, options: list[str], gold_index: int) -> Doc:
    instruction = f"The following are multiple choice questions (with answers) about {topic}.\n\n"
    letters = ascii_uppercase[: len(options)]
    listing = "".join(f"{letter}. {text}\n" for letter, text in zip(letters, options, strict=True))
    return Doc(
        query=f"{instruction}Question: {question}\n{listing}Answer:",
        choices=[f" {letter}" for letter in letters],
        gold_index=gold_index,
        instruction=instruction,
    )
