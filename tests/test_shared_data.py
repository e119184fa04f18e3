"""What a run of the tests does with and without the data in ../shared."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import shared_data

TESTS = """
import pytest

def test_without_data(): pass
def test_skipped_for_another_reason(): pytest.skip("needs a GPU")

@pytest.mark.parametrize("part", ["data", "reference"])
def test_with_data(shared, part): assert (shared / part).is_dir()
"""


@pytest.fixture
def run_suite(tmp_path):
    support = tmp_path / "clone/tests/support"
    support.mkdir(parents=True)
    shutil.copy(shared_data.__file__, support / "conftest.py")
    (support / "test_some.py").write_text(TESTS)

    def run(**variables):
        command = [sys.executable, "-m", "pytest", "-ra", "--disable-plugin-autoload"]
        environment = os.environ | {shared_data.REQUIRED: ""} | variables
        return subprocess.run(command, cwd=support, env=environment, capture_output=True, text=True)

    return run


def test_a_run_without_the_data_passes_and_ends_by_counting_what_it_skipped(run_suite):
    finished = run_suite(CI="true")
    _, ending = finished.stdout.split(" 2 skipped for lack of data ")
    assert finished.returncode == 0 and "1 passed, 3 skipped" in ending
    assert "tests/README.md" in ending and "SKIPPED" not in ending


def test_a_run_that_requires_the_data_fails_until_all_of_it_is_there(run_suite, tmp_path):
    for part in "data/hub", "data/oracles":
        (tmp_path / "shared" / part).mkdir(parents=True)
    refused = run_suite(REQUIRE_TEST_DATA="1")
    assert refused.returncode == pytest.ExitCode.USAGE_ERROR and "lacks reference" in refused.stderr

    (tmp_path / "shared/reference").mkdir()
    finished = run_suite(REQUIRE_TEST_DATA="1")
    assert "3 passed, 1 skipped" in finished.stdout and "lack of data" not in finished.stdout
