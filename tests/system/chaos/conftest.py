import os
import uuid
from collections import Counter
from urllib.parse import urlsplit

import fsspec
import pytest

from tests.support.mock_server import MockServer
from tests.system.chaos import model
from tests.system.chaos.world import MANIFESTS, STOPPING, Command, World


@pytest.fixture(scope="session")
def endpoint():
    with MockServer() as server:
        server.reply = model.reply
        server.handle_error = lambda *_: None  # killed commands leave broken connections
        yield server


@pytest.fixture(scope="session")
def new_world(endpoint, tmp_path_factory):
    def new(storage):
        folder = tmp_path_factory.mktemp("chaos")
        endpoint.requests.clear()
        if storage == "local":
            return World(folder, endpoint, fsspec.filesystem("file"), f"{folder}/storage")
        url = os.environ.get("AWS_ENDPOINT_URL", "")
        if urlsplit(url).hostname != "127.0.0.1":
            pytest.fail("Start S3 with tests/system/clusters/s3.sh, or run make test-chaos.")
        fs = fsspec.filesystem("s3", endpoint_url=url, use_listings_cache=False)
        settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        return World(
            folder, endpoint, fs, f"{os.environ['S3_BUCKET']}/{uuid.uuid4().hex}", settings
        )

    return new


@pytest.fixture(scope="session")
def clean(new_world):
    world = new_world("local")
    for name in MANIFESTS:
        assert world.together(Command(["run", world.manifest(name)])) == [0], world.history
    assert len(world.saved()) == model.ROWS * len(set().union(*MANIFESTS.values()))
    return list(world.outputs().values())


@pytest.fixture(scope="session")
def clean_stops(new_world):
    """Also the race's whole results, which a model gets if its rival's answers are missing."""
    world = new_world("local")
    whole = Command(["run", world.manifest("race"), "--set=stop_early=null"])
    for command in whole, *(Command(["run", world.manifest(name)]) for name in STOPPING):
        assert world.together(command) == [0], world.history
    assert len(world.saved()) == 2 * (model.ROWS + model.MANY_ROWS)
    outputs = list(world.outputs().values())
    assert sum(bool(output["stopped"]) for output in outputs) == 3
    return outputs


def pytest_terminal_summary(terminalreporter):
    """How often each fault struck. One that was set for an operation never reached is left out."""
    counts = {"local": Counter(), "s3": Counter()}
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        if played := dict(report.user_properties).get("chaos"):
            counts[played[0]].update(played[1])
    if names := sorted(counts["local"] + counts["s3"], key=str.lower):
        terminalreporter.write_line(f"{'':24}{'local':>6}{'s3':>6}")
    for name in names:
        terminalreporter.write_line(f"{name:24}{counts['local'][name]:6}{counts['s3'][name]:6}")
