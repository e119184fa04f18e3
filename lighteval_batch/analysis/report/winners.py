"""The best of several models' scores, some of which are estimates from a race."""

from lighteval_batch.results.reading import Score


def race_winners(scores: dict[int, Score]) -> set[int]:
    """Returns the one that won the race, or else the best of those that ran whole.

    The losers stopped after few samples, so their estimates may be higher than the winner's.
    Results from outside the race may be among them, so a winner must be clearly below neither
    another race's nor a full score.
    """
    stops = {index: score.health.stopped for index, score in scores.items()}
    verdicts = {index: stop.verdict if stop else "whole" for index, stop in stops.items()}
    if not set(verdicts.values()) <= {"whole", "best", "beaten", "close"}:
        return set()
    spans = {index: _span(score) for index, score in scores.items()}

    def leading(verdict: str, rival: str) -> set[int]:
        lows = [spans[index][0] for index, own in verdicts.items() if own in (verdict, rival)]
        return {i for i, own in verdicts.items() if own == verdict and spans[i][1] >= max(lows)}

    if declared := leading("best", "whole"):
        return set() if len(declared) > 1 else declared
    return leading("whole", "best")


def _span(score: Score) -> tuple[float, float]:
    """Returns where the full run's score lies, with the sign that makes higher better."""
    assert score.value is not None
    low, high = (score.health.stopped and score.health.stopped.interval) or (score.value,) * 2
    return (low, high) if score.higher_is_better else (-high, -low)
