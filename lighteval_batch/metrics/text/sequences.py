"""Comparisons of word and character sequences that run in C."""

from collections.abc import Sequence


def spell(*sentences: Sequence[str]) -> list[str]:
    """One character for each distinct word, since strings are what compares fastest."""
    letters: dict[str, str] = {}
    return [
        "".join([letters.setdefault(word, chr(len(letters))) for word in sentence])
        for sentence in sentences
    ]
