"""A signal stops a command wherever it strikes."""

import subprocess
import sys

SIGNAL_IN_A_FINALIZER = """
import signal, time
from lighteval_batch.cli.main import main

class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def prepare(options):
    Doomed()
    time.sleep(10)

main(["schema"], prepare=prepare)
"""


def test_a_signal_that_a_finalizer_swallows_still_stops_the_command():
    command = [sys.executable, "-c", SIGNAL_IN_A_FINALIZER]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (143, "", "")
