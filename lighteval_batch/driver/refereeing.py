"""Decides the rounds of `stop_early` while the workers go on with the next ones."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lighteval_batch.driver.rounds import decide_in_rounds
from lighteval_batch.driver.waiting import Workers
from lighteval_batch.errors import InputError, describe
from lighteval_batch.merge.referee import Referee
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.work_queue import WorkQueue, line_up
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)

# Workers run ahead of a decision, so a look is due after this share of the time so far.
LOOK_SHARE, MIN_LOOK_SECONDS = 1 / 50, 0.1


@dataclass
class _Contest:
    """An attempt with a question, or all of one race, and its referee once that is needed."""

    entrants: list[Attempt]
    trusted: Attempt
    referee: Referee | None = None


class RefereedWorkers:
    """`Workers` whose attempts are stopped once their question is settled."""

    def __init__(
        self, workers: Workers, *, is_on_duty: Callable[[], bool] | None = lambda: True
    ) -> None:
        """Without `is_on_duty`, it decides only from the cache, and the jobs do the rest."""
        self.workers, self._is_on_duty = workers, is_on_duty
        self.tasks: list[Task] | None = None  # spares it from loading them
        self._contests: dict[str, _Contest] = {}  # by the URL of each entrant
        self._followed: set[str] = set()
        self._start, self._next_look = time.monotonic(), 0.0

    def submit(self, attempts: Sequence[Attempt]) -> None:
        """Starts work on new attempts, but for those that the cache settles."""
        self.follow(attempts)
        self._decide()
        unsettled = [attempt for attempt in attempts if not attempt.has_stopped]
        if len(unsettled) < len(attempts):
            line_up(unsettled)  # their lead may be among the others
        self.workers.submit(unsettled)
        self._start = time.monotonic()

    def attach(self, attempts: Sequence[Attempt]) -> None:
        """Takes on attempts that may have workers already."""
        self.follow(attempts)
        self.workers.submit(attempts)

    def follow(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            if attempt.folder.url not in self._contests and attempt.is_undecided:
                contest = _Contest(attempt.entrants(), attempt)
                self._contests |= {entrant.folder.url: contest for entrant in contest.entrants}
        given = {attempt.folder.url: attempt for attempt in attempts}
        for contest in self._open_contests():
            contest.entrants = [given.get(own.folder.url, own) for own in contest.entrants]

    def follow_queue(self, queue: WorkQueue) -> None:
        """Follows the attempts of a job's queue, also those that were added since it started."""
        for attempt in (entry.attempt for entry in queue.entries()):
            if attempt.folder.url not in self._followed:
                self._followed.add(attempt.folder.url)
                with contextlib.suppress(InputError):  # its worker refuses it too, and says why
                    attempt.hold_to_lead(queue.lead)
                    self.follow([attempt])

    def look(self) -> None:
        """Decides what can be decided, if a look is due."""
        if self._is_on_duty and self._contests and time.monotonic() >= self._next_look:
            if self._is_on_duty():
                self._decide()
            self._next_look = time.monotonic() + self._pause()

    def has_ended(self, attempt: Attempt) -> bool:
        self.look()
        contest = self._is_on_duty and self._contests.get(attempt.folder.url)
        if contest and attempt.is_undecided:  # its rivals may yet stop it
            return all(map(self.workers.has_ended, contest.entrants))
        return self.workers.has_ended(attempt)

    def go_on(self, at_most_seconds: float = math.inf) -> None:
        is_deciding = self._is_on_duty and self._contests
        self.workers.go_on(min(at_most_seconds, self._pause() if is_deciding else math.inf))

    def make_room(self) -> None:
        self.workers.make_room()

    def close(self) -> None:
        with contextlib.closing(self.workers):
            for contest in self._open_contests():
                self._drop(contest)

    def _pause(self) -> float:
        return max((time.monotonic() - self._start) * LOOK_SHARE, MIN_LOOK_SECONDS)

    def _open_contests(self) -> list[_Contest]:
        return list({id(contest): contest for contest in self._contests.values()}.values())

    def _decide(self) -> None:
        for contest in self._open_contests():
            try:
                if contest.referee or contest.entrants[0].work_is_over(up_to=0):
                    self._advance(contest)
            except OSError as error:
                logger.warning("Cannot decide yet whether to stop: %s", describe(error))
            except Exception as error:  # merge meets it again, and no answer is lost meanwhile
                name = contest.trusted.model.name
                logger.warning("%s goes on without stopping early: %s", name, describe(error))
                self._drop(contest)

    def _advance(self, contest: _Contest) -> None:
        attempt = contest.trusted
        self.tasks = self.tasks or load_tasks(attempt.manifest, rehearse=False)
        contest.referee = referee = contest.referee or Referee(attempt, self.tasks)
        decide_in_rounds(attempt, referee, self.workers.make_room)
        if referee.is_done:
            self._drop(contest)

    def _drop(self, contest: _Contest) -> None:
        for entrant in contest.entrants:
            self._contests.pop(entrant.folder.url, None)
        if contest.referee:
            contest.referee.close()
