"""TER's count of edits (Snover et al. 2006): sacrebleu's result, with the distances taken in C."""

import math
from collections.abc import Iterator

from rapidfuzz.distance.Levenshtein import distance
from sacrebleu.metrics.lib_ter import translation_edit_rate

from lighteval_batch.metrics.text.normalizers import spell

# The limits of tercom's search, which are part of the metric.
LONGEST_SHIFT, FARTHEST_SHIFT, MOST_SHIFTS_TRIED, BEAM = 10, 50, 1000, 25
# Where each reference word lies in the hypothesis; the words of each that are wrong, as bits.
type Alignment = tuple[list[int], int, int]


def count_edits(hypothesis: list[str], reference: list[str]) -> int:
    """Counts TER's edits, moving the phrase that saves the most until none saves any."""
    if not hypothesis or not reference:
        return len(hypothesis) + len(reference)
    text, goal = spell(hypothesis, reference)
    edits, shifts, tried = distance(text, goal), 0, 0
    while alignment := _align(text, goal, edits):
        moves = [
            (distance(moved, goal), rank, moved) for rank, moved in _moves(text, goal, alignment)
        ]
        tried += len(moves)
        if not moves or tried >= MOST_SHIFTS_TRIED or (best := min(moves))[0] >= edits:
            return shifts + edits
        edits, text, shifts = best[0], best[-1], shifts + 1
    return translation_edit_rate(hypothesis, reference)[0]


def _align(text: str, goal: str, edits: int) -> Alignment | None:
    """Aligns the words, or gives None if that leaves the beam, in which tercom would do worse."""
    i, j, slope = len(text), len(goal), len(goal) / len(text)
    places, wrong_text, wrong_goal = [-1] * j, 0, 0
    narrow = j >= BEAM
    while i:
        if narrow and not -BEAM <= j - math.floor(i * slope) < BEAM:
            return None
        if j and text[i - 1] == goal[j - 1]:
            i, j = i - 1, j - 1
            places[j] = i
            continue
        edits -= 1
        substituted = j and distance(text[: i - 1], goal[: j - 1]) == edits
        deleted = not substituted and distance(text[: i - 1], goal[:j]) == edits
        if not deleted:
            j -= 1
            places[j], wrong_goal = i - 1, wrong_goal | 1 << j
        if substituted or deleted:
            i -= 1
            wrong_text |= 1 << i
    return places, wrong_text, wrong_goal | (1 << j) - 1


def _moves(text: str, goal: str, alignment: Alignment) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yields each move of a phrase to where the reference has it, with its rank in a tie."""
    places, wrong_text, wrong_goal = alignment
    for start, word in enumerate(text):
        there = max(start - FARTHEST_SHIFT, 0) - 1
        while (there := goal.find(word, there + 1, start + FARTHEST_SHIFT + 1)) >= 0:
            size, end = 1, start + 1
            while size <= LONGEST_SHIFT and not start <= places[there] < end:
                bits = (1 << size) - 1
                if wrong_text >> start & bits and wrong_goal >> there & bits:
                    phrase, rest = text[start:end], text[:start] + text[end:]
                    before = places[there - 1] if there else -1
                    for after in {before, *places[there : there + size]}:
                        at = after + 1 - size if after >= end else after + 1
                        yield (-size, start, after), rest[:at] + phrase + rest[at:]
                if end == len(text) or not goal.startswith(text[end], there + size):
                    break
                size, end = size + 1, end + 1
