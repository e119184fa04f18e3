"""The end of the command's process, which skips Python's last collection."""

import gzip
import subprocess

import pytest

from tests.conftest import COMMAND
from tests.merge.test_scoring import TASK

LEFT_OPEN = """
import atexit, gc, gzip, sys, tempfile
plain, packed = open("plain", "w"), gzip.open("packed", "wt")
file = tempfile.NamedTemporaryFile(dir="temporary")
class Holder:
    in_a_cycle = open("in_a_cycle", "w")
    folder = tempfile.TemporaryDirectory(dir="temporary")
class Last:
    def __del__(self, sys=sys, frozen=gc.get_freeze_count):
        print("Skipped:", frozen() > 100_000, file=sys.stderr)
last = Last()
for own in plain, packed, Holder.in_a_cycle:
    own.write("written")
atexit.register(print, "The handler ran.", file=sys.stderr)
metrics = [Metrics.exact_match]
"""


def test_a_run_with_a_model_ends_with_no_noise_and_nothing_lost(project):
    project.write("own.py", TASK.format(LEFT_OPEN))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    (temporary := project.folder / "temporary").mkdir()
    command = [*COMMAND, "run", project.save()]
    finished = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert finished.returncode == 0 and "own|0" in finished.stdout
    others = [line for line in finished.stderr.splitlines() if not line.startswith("tiny: ")]
    assert others == ["The handler ran.", "Skipped: True"]
    for name in "plain", "in_a_cycle":
        assert (project.folder / name).read_text() == "written"
    assert gzip.decompress((project.folder / "packed").read_bytes()) == b"written"
    assert not list(temporary.iterdir())


SEARCHES_COUNTED = """
import atexit, gc, sys
searches = []
gc.callbacks.append(lambda phase, info: searches.append(info))
atexit.register(lambda: print("Searches:", len(searches), file=sys.stderr))
metrics = [Metrics.exact_match]
"""


@pytest.mark.slow
def test_a_short_run_never_searches_the_libraries_for_cycles(project):
    project.write("own.py", TASK.format(SEARCHES_COUNTED))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    finished = subprocess.run([*COMMAND, "run", project.save()], capture_output=True, text=True)
    assert finished.returncode == 0 and "Searches: 0\n" in finished.stderr
