"""A pytest plugin that finds the test data kept outside the repository, and reports its absence."""

import os
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "shared"
PARTS = "data/hub", "data/oracles", "reference"
REQUIRED = "REQUIRE_TEST_DATA"
ABSENT = "needs the test data in ../shared"


def _lacking() -> str:
    return ", ".join(part for part in PARTS if not (FOLDER / part).is_dir())


def pytest_configure() -> None:
    if os.environ.get(REQUIRED) and _lacking():
        raise pytest.UsageError(f"{REQUIRED} is set, and {FOLDER} lacks {_lacking()}.")


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of benchmark rows, published model outputs and lighteval's reference runs."""
    if _lacking():
        pytest.skip(ABSENT)
    return FOLDER


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that it writes after pytest's own summary
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter):
    yield
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(ABSENT in str(report.longrepr) for report in skipped):
        terminalreporter.section(f"{count} skipped for lack of data", yellow=True)
        terminalreporter.line(
            f"They are listed above. {FOLDER} lacks {_lacking()}.\n"
            "This repository neither holds that data nor can fetch it. tests/README.md says where\n"
            "it comes from and how to lay it out. The project's CI runs these tests."
        )
