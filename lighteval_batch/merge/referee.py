"""Decides after each complete round of `stop_early` whether the question is settled.

A decision rests only on the samples of that round and those before it. So every process that
decides comes to the same, whatever the workers or the cache have besides.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lighteval_batch.merge.answers import Answers
from lighteval_batch.merge.judging import Judging
from lighteval_batch.merge.merger import check_unchanged, scored
from lighteval_batch.merge.scoring import ScoringPool, scoring_pool
from lighteval_batch.metrics import sequential
from lighteval_batch.metrics.sequential import Values
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import StoppedEarly
from lighteval_batch.runs.attempt import Attempt, Round
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.records import Decision
from lighteval_batch.tasks.task import Task

# Between reads of a cache that lacks an answer although its unit is done, as after a failure.
RETRY_SECONDS = 2
_GATE_VERDICTS = {True: "passed", False: "failed"}


@dataclass
class _Entrant:
    """One model's values so far, by task and row."""

    attempt: Attempt
    values: dict[str, np.ndarray]
    rounds_scored: int = 0
    answers: Answers | None = None
    judging: Judging | None = None  # of the round that is being scored
    read_after: float = 0


class Referee:
    """Scores the rounds of one attempt, or of all in its race, and stores each one's `Decision`.

    Only the given attempt's settings are trusted. Of its rivals it reads plans and answers.
    """

    def __init__(self, attempt: Attempt, tasks: Sequence[Task]) -> None:
        assert attempt.record.question and attempt.manifest.stop_early
        self._manifest, self._settings = attempt.manifest, attempt.manifest.stop_early
        self._draw = draw = Draw(attempt.record.question, tasks)
        for task in draw.tasks:
            check_unchanged(attempt, task)
        self._racing = {
            place: _Entrant(own, {name: np.zeros(n[-1]) for name, n in draw.counts.items()})
            for place, own in enumerate(attempt.entrants())
        }
        self._entrants, self._round = len(self._racing), 0
        self._pool: ScoringPool | None = None
        self._resources = contextlib.ExitStack()
        self._is_last_chance = False
        self.asker = attempt  # whose answers the last round that it returned is about

    @property
    def is_done(self) -> bool:
        return not self._racing

    def decide(self) -> Round | None:
        """Goes as far as the answers allow. Returns a round that must be received first, if any."""
        while self._racing and self._round < self._draw.last_round and self._can_stop:
            for entrant in self._racing.values():
                if entrant.rounds_scored <= self._round:
                    if not self._read(entrant):
                        return None
                    if judged := self._score(entrant):
                        self.asker = entrant.attempt
                        return judged
            self._end({p: self._stopped(p, verdict) for p, verdict in self._verdicts().items()})
            self._round += 1
        self._round = self._draw.last_round
        self._end(dict.fromkeys(self._racing))
        return None

    def expect_no_workers(self) -> None:
        """Goes by the cache alone from now on, as merge does: other runs may have filled it."""
        self._is_last_chance = True

    def receive(self, asked: Attempt) -> None:
        [entrant] = (own for own in self._racing.values() if own.attempt is self.asker)
        assert entrant.judging
        entrant.judging.receive(asked)

    def close(self) -> None:
        for entrant in self._racing.values():
            if entrant.answers:
                entrant.answers.close()
        self._resources.close()

    @property
    def _can_stop(self) -> bool:
        is_alone = self._entrants == 1 and not self._draw.question.incumbent
        return not (self._manifest.is_race and is_alone)

    def _read(self, entrant: _Entrant) -> bool:
        """Has an entrant's answers to this round at hand, unless some are still missing."""
        this_round = range(self._round, self._round + 1)
        is_over = entrant.attempt.work_is_over(up_to=self._round)
        if not (is_over or self._is_last_chance):
            return False
        if entrant.answers:
            entrant.answers.select(this_round)
            if entrant.answers.is_complete:
                return True
            entrant.answers.close()
        if time.monotonic() < entrant.read_after and not self._is_last_chance:
            entrant.answers = None
            return False
        # A decision ends the workers, so it waits for the tasks that run whole too.
        only = self._draw.counts if is_over else None
        entrant.answers = Answers(entrant.attempt, this_round, only)
        if not entrant.answers.is_complete:
            entrant.read_after = time.monotonic() + RETRY_SECONDS
        return entrant.answers.is_complete

    def _score(self, entrant: _Entrant) -> Round | None:
        draw, answers = self._draw, entrant.answers
        assert answers
        within = (draw.within(task, range(self._round, self._round + 1)) for task in draw.tasks)
        tasks = [task for task in within if task.docs]
        entrant.judging = judging = entrant.judging or Judging(self._manifest.judge, tasks, answers)
        if questions := judging.next_round():
            return questions
        self._pool = self._pool or self._resources.enter_context(
            scoring_pool(task.config.metrics for task in draw.tasks)
        )
        for task in tasks:
            samples = scored(task, judging.with_replies(task, answers.samples(task)), self._pool)
            values = [draw.value_of(task, sample.scores) for sample in samples]
            by_seed = np.reshape(values, (task.seeds, -1))
            entrant.values[task.name][task.places[: by_seed.shape[1]]] = by_seed.mean(axis=0)
        entrant.judging, entrant.rounds_scored = None, self._round + 1
        return None

    def _values(self, entrant: _Entrant) -> Values:
        return self._draw.in_order(entrant.values, self._round)

    def _verdicts(self) -> dict[int, str | None]:
        """Returns the entrants that stop at this round, each with its verdict if it has one."""
        design, margin, confidence = (
            self._draw.design,
            self._settings.margin,
            self._settings.confidence,
        )
        values = {place: self._values(entrant) for place, entrant in self._racing.items()}
        if self._entrants > 1:
            return {**sequential.race(design, values, self._entrants, margin, confidence)}
        if self._settings.goal == "precision":
            return {0: None} if sequential.is_precise(design, values[0], margin, confidence) else {}
        if not (rules := self._manifest.baseline):
            is_beaten = sequential.is_beaten(design, values[0], self._earlier, margin, confidence)
            return {0: "beaten"} if is_beaten else {}
        passes = sequential.gate_verdict(
            design,
            values[0],
            self._earlier,
            tolerance=rules.tolerance,
            gate_confidence=rules.confidence,
            tests=self._gated_scores(),
            sharing=self._draw.question.sharing,
            confidence=confidence,
        )
        return {} if passes is None else {0: _GATE_VERDICTS[passes]}

    @cached_property
    def _earlier_results(self) -> Results:
        """The full run that this one is measured against: the baseline, or the best so far."""
        baseline = self._manifest.baseline
        return Results.read(baseline.results if baseline else self._draw.question.incumbent)

    @cached_property
    def _earlier(self) -> Values:
        return self._draw.values_in(self._earlier_results)

    def _gated_scores(self) -> int:
        """Returns the most scores that the full run's gate would test."""
        rules, results = self._manifest.baseline, self._earlier_results
        assert rules
        scores = [s for s in results.scores if s.task != "all" or len(results.tasks) > 1]
        selected = sum(s.metric in rules.metrics or not rules.is_selective for s in scores)
        suites = rules.suites if rules.is_selective else self._manifest.suites
        return selected + len(suites)

    def _stopped(self, place: int, verdict: str | None) -> StoppedEarly:
        draw, question, confidence = self._draw, self._draw.question, self._settings.confidence
        is_compared = self._settings.goal != "precision"
        others = [part for entrant in self._racing.values() for part in self._values(entrant)]
        bounds = sequential.interval(
            draw.design,
            self._values(self._racing[place]),
            confidence,
            beside=self._earlier if is_compared and self._entrants == 1 else others,
            at_every_round=is_compared,
        )
        low, high = sorted(question.sign * bound for bound in bounds)
        return StoppedEarly(
            goal=self._settings.goal,
            score=question.key,
            metric=question.metric,
            samples=sum(draw.design.counts[self._round]),
            of=sum(draw.design.counts[-1]),
            interval=(low, high),
            confidence=confidence,
            tasks=[name for name, n in draw.counts.items() if n[self._round] < n[-1]],
            verdict=verdict,
        )

    def _end(self, stops: dict[int, StoppedEarly | None]) -> None:
        """Stores all decisions first, so that a round is decided alike after a failed write."""
        for place, stopped in stops.items():
            self._racing[place].attempt.decide(Decision(last_round=self._round, stopped=stopped))
        for entrant in map(self._racing.pop, stops):
            if entrant.answers:
                entrant.answers.close()
