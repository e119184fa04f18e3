"""Comparisons of word and character sequences that run in C."""

from collections.abc import Sequence

import numpy as np


def spell(*sentences: Sequence[str]) -> list[str]:
    """One character for each distinct word, since strings are what compares fastest."""
    letters: dict[str, str] = {}
    return [
        "".join([letters.setdefault(word, chr(len(letters))) for word in sentence])
        for sentence in sentences
    ]


def shared_ngrams(pairs: Sequence[Sequence[str]], orders: int) -> np.ndarray:
    """For each pair of strings, the 1-grams, 2-grams, … that they share, with repeats."""
    texts = [text for pair in pairs for text in pair]
    lengths = np.array([len(text) for text in texts])
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    text_at = np.repeat(np.arange(len(texts)), lengths)
    ends = np.cumsum(lengths)
    # An n-gram's id numbers its pair and its first n - 1 characters' id with its last character.
    starts, ids, pair_of = np.arange(len(characters)), text_at // 2, np.arange(len(pairs))
    shared = np.zeros((len(pairs), orders))
    for order in range(orders):
        keys, ids = np.unique(ids << 21 | characters[starts + order], return_inverse=True)
        pair_of, owners = pair_of[keys >> 21], text_at[starts]
        counts = np.bincount(2 * ids + owners % 2, minlength=2 * len(keys))
        common = np.minimum(counts[::2], counts[1::2])
        shared[:, order] = np.bincount(pair_of, common, len(pairs))
        extends = (common[ids] > 0) & (starts + order + 1 < ends[owners])
        starts, ids = starts[extends], ids[extends]
    return shared
