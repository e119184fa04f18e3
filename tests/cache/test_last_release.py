"""Every file that commit 8582545 stored still opens: parts, plans, results and details."""

import hashlib
import json
import tarfile

import pytest

from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from tests.conftest import ROOT

ARCHIVE = ROOT / "tests/fixtures/8582545.tar.gz"
SHA256 = "1639cd10a28999d5bff96b29bf40a6fc5ae3adbea9a1dab2f2c323c899662b14"
MODELS, TASKS, ROWS = 3, 4, 10


@pytest.fixture
def stored(project):
    assert hashlib.sha256(ARCHIVE.read_bytes()).hexdigest() == SHA256, "never make it anew"
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(project.folder, filter="data")
    return project


def test_every_part_is_intact_and_its_checksum_is_read(stored):
    parts, cache = stored.files("cache/*/*/parts/*/*"), stored.folder / "cache"
    assert len(parts) == MODELS * TASKS and stored.cli("cache", "verify", cache).code == 0
    for part in parts:  # no Parquet reader looks at the checksum, so only ours can object
        content = bytearray(part.read_bytes())
        content[content.rindex(b"xxh3seal") + len(b"xxh3seal")] ^= 1
        part.write_bytes(content)
    damaged = json.loads(stored.cli("cache", "verify", cache, "--json").stdout)
    assert set(damaged) == {str(part.relative_to(cache)) for part in parts}


def test_every_run_results_file_and_details_file_opens(stored):
    plans = stored.files("outputs/runs/*/plan.json")
    assert len(plans) == MODELS
    for plan in plans:
        attempt = Attempt.at(str(plan.parent))
        answered = sum(status.answered for status in attempt.statuses())
        requests = UnitReader(attempt.run).requests(range(len(attempt.plan.units)))
        assert attempt.work_is_over() and len(requests) == answered >= TASKS * ROWS

    page = stored.folder / "report.html"
    finished = stored.cli("report", stored.folder / "outputs", f"--output={page}", "--json")
    report = json.loads(finished.stdout)
    assert report["models"] == ["base", "chat", "thinking"]
    assert report["samples"] == TASKS * ROWS and not report["notes"]  # a note tells of lost details
