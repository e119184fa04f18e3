"""A moment too short for the schedules to hit often."""

import os
import signal
import sys
import time

import pytest

from tests.system.chaos.world import Command

pytestmark = pytest.mark.chaos


def terminate_while_pandas_loads():
    for name in [name for name in sys.modules if name.partition(".")[0] == "pandas"]:
        del sys.modules[name]

    def hook(event, about):
        if event == "import" and about[0] == "pandas":
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.05)
            raise ImportError

    sys.addaudithook(hook)


def test_sigterm_is_obeyed_while_arrow_imports_pandas(new_world):
    world = new_world("local")
    assert world.together(Command(["plan", world.manifest("a")])) == [0]
    work = ["work", world.manifest("a"), "--shard=0"]
    assert world.together(Command(work, sabotage=terminate_while_pandas_loads)) == [143]
