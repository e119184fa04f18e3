"""Each check of the schedules notices a product that is broken on purpose."""

from pathlib import Path

import pytest

from lighteval_batch.cache import parts
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.merge import answers
from lighteval_batch.storage.folder import Folder
from tests.system.chaos.world import Command

pytestmark = pytest.mark.chaos


def compact_without_a_row():
    replace = TaskCache._replace
    TaskCache._replace = lambda self, s: replace(self, type(s)(s.table[1:], s.part_names))


def forget_what_is_saved():
    TaskCache.keys = lambda self, **_: set()


def write_in_place():
    def writing(self, name):
        Path(self.path, name).parent.mkdir(parents=True, exist_ok=True)
        return Path(self.path, name).open("wb")

    whole = Folder.writing
    Folder.writing = lambda self, name: (writing if "results/" in name else whole)(self, name)


def swap_answers():
    answers.to_answers = lambda table: parts.to_answers(table)[::-1]


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (compact_without_a_row, "were lost"),
        (forget_what_is_saved, "computed again"),
        (write_in_place, "half a results file"),
        (swap_answers, "differs from the clean run"),
    ],
)
def test_a_broken_promise_is_noticed(new_world, clean, sabotage, complaint):
    world = new_world("local")
    world.together(Command(["run", world.manifest("a"), "--set=max_samples=4"]))
    for name in world.results_files():
        Path(name).unlink()
    with pytest.raises(AssertionError, match=complaint):
        world.together(Command(["run", world.manifest("a")], sabotage=sabotage))
        world.check_outputs(clean)
