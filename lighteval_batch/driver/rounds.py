"""The loop of rounds: has what merge or a referee asks for answered, until it asks for no more."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from lighteval_batch.driver.waiting import (
    has_live_shards,
    open_workers,
    poll_pause,
    scheduler_blamed,
    wait_for_each,
)
from lighteval_batch.executors.selection import open_cluster
from lighteval_batch.merge.answers import is_answered
from lighteval_batch.merge.merger import Merged, Merger
from lighteval_batch.merge.referee import Referee
from lighteval_batch.plan.planner import plan_round
from lighteval_batch.results.tracker import Tracker
from lighteval_batch.runs.attempt import Attempt, Launch, Round
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


def merge_in_rounds(attempt: Attempt, tasks: list[Task] | None, tracker: Tracker | None) -> Merged:
    """Merges an attempt, and has its executor answer each round that the merge asks for."""
    if attempt.is_undecided:
        tasks = tasks or load_tasks(attempt.manifest, rehearse=False)
        _decide_at_last(attempt, tasks)
    merger = Merger(attempt, tasks, tracker)
    while isinstance(result := merger.merge(), Round):
        _ask(attempt, attempt, result, merger.receive)
    return result


def decide_in_rounds(attempt: Attempt, referee: Referee, make_room: Callable[[], None]) -> None:
    """Lets a referee go as far as the answers allow. `make_room` is called before a judge works."""
    while questions := referee.decide():
        make_room()
        _ask(attempt, referee.asker, questions, referee.receive)


def _decide_at_last(attempt: Attempt, tasks: Sequence[Task]) -> None:
    """Decides what no one has while its workers ran. Where that cannot be, it counts as whole."""
    cluster, start = open_cluster(attempt.manifest), time.monotonic()
    rivals = [entrant for entrant in attempt.entrants() if entrant is not attempt]
    with closing(Referee(attempt, tasks)) as referee:
        while attempt.is_undecided:
            may_come = cluster and any(has_live_shards(cluster, rival) for rival in rivals)
            if not may_come:
                referee.expect_no_workers()
            decide_in_rounds(attempt, referee, lambda: None)
            if not (may_come and attempt.is_undecided):
                return
            time.sleep(poll_pause(start))


def _ask(
    trusted: Attempt, asker: Attempt, questions: Round, receive: Callable[[Attempt], None]
) -> None:
    asked = plan_round(trusted.manifest, asker.date, questions)
    asker.note_round(asked)
    answer_round(asked, receive)


def answer_round(asked: Attempt, receive: Callable[[Attempt], None]) -> None:
    """Has a round's executor answer what the cache lacks, and then hands the round over."""
    cluster = open_cluster(asked.manifest)
    if not is_answered(asked):
        with closing(open_workers(cluster)) as workers:
            workers.submit([asked])
            list(wait_for_each(Launch([asked]), workers))
    with scheduler_blamed(asked, cluster):
        receive(asked)
