"""Known faults on nodes that have no network."""

import os
import socket
import subprocess
import sys
from unittest import mock

import huggingface_hub.constants

from tests.conftest import Finished

WITHOUT_NETWORK = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os.write(2, f"{event} {arguments}".encode())
        os._exit(99)

sys.addaudithook(watch)
from lighteval_batch.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def test_a_local_run_tries_no_connection_and_another_process_hits_its_answers(project, monkeypatch):
    project.write_rows(2)
    project.say |= {"num_samples": 4, "temperature": 1, "seed": 7, "stop": list("uvwxyz")}
    project.say["metrics"] = ["bleu"]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket.socket, "connect", network := mock.Mock(side_effect=OSError))
    monkeypatch.setattr(socket, "getaddrinfo", network)
    first = project.run("tasks=say", f"output_dir={project.folder}/first")
    network.assert_not_called()

    # A new process also makes every import, and plans anew under another hash seed.
    command = [sys.executable, "-c", WITHOUT_NETWORK, "run", project.save(), "--set=tasks=say"]
    online = {name: value for name, value in os.environ.items() if "OFFLINE" not in name}
    printed = subprocess.check_output([*command, "--json"], env=online | {"PYTHONHASHSEED": "1"})
    again = Finished(0, printed.decode(), "")
    assert (first.computed, again.computed, again.scores) == (8, 0, first.scores)


def test_an_absent_dataset_is_named_offline_before_a_model_loads(project, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", None)
    project.say["dataset"] = "org/absent"
    refused = project.run()
    assert refused.code == 2 and "'org/absent'" in refused.stderr
