"""Merge returns what is still to be asked, and the driver's loop has it answered."""

from unittest.mock import Mock

import pytest

from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.driver import rounds
from lighteval_batch.merge import merger
from lighteval_batch.merge.answers import Answers, is_answered
from lighteval_batch.plan.planner import plan
from lighteval_batch.runs.attempt import Round
from tests.support.mock_server import serving


@pytest.fixture
def server(project):
    yield from serving(project, max_retries=0)


@pytest.fixture
def attempt(project, server):
    """The model has answered, and its judge has not."""
    project.manifest["judge"] = project.manifest["models"][0] | {"name": "grader"}
    project.say["metrics"] = ["judge"]
    [attempt] = plan(load_manifest(project.save())).attempts
    assert project.run(command="work").code == 0
    server.requests.clear()
    return attempt


def test_merge_returns_a_round_and_neither_plans_nor_asks(project, server, attempt):
    before = project.files("outputs/**/*")
    result = merger.Merger(attempt).merge()
    assert isinstance(result, Round) and result.model.name == "grader"
    assert [len(task.docs) for task in result.tasks] == [10]
    assert project.files("outputs/**/*") == before and not server.requests


def test_the_models_answers_are_read_once_and_an_answered_round_starts_no_work(
    server, attempt, monkeypatch
):
    monkeypatch.setattr(merger, "Answers", reading := Mock(wraps=Answers))
    first = rounds.merge_in_rounds(attempt, None, None)
    assert (reading.call_count, len(server.requests)) == (1, 10)
    monkeypatch.setattr(rounds, "open_workers", working := Mock())
    assert rounds.merge_in_rounds(attempt, None, None).results_url == first.results_url
    working.assert_not_called()


def test_the_loop_takes_any_number_of_rounds_of_the_model_itself(
    project, server, attempt, monkeypatch
):
    more = [plan(load_manifest(project.save(), [f"tasks=say|{n}"])).tasks for n in (1, 2)]
    stand_in = Mock(merger.Merger)
    stand_in.merge.side_effect = [*(Round(attempt.model, tasks) for tasks in more), "results"]
    monkeypatch.setattr(rounds, "Merger", lambda *_: stand_in)
    assert rounds.merge_in_rounds(attempt, None, None) == "results"
    received = [call.args[0] for call in stand_in.receive.call_args_list]
    assert [list(asked.plan.tasks) for asked in received] == [["say|1"], ["say|2"]]
    assert all(map(is_answered, received)) and len(server.requests) == 20
    assert [a.run_id for a in attempt.with_rounds()] == [a.run_id for a in (attempt, *received)]
