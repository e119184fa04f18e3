"""A pytest plugin that fails the run if our code caused a deprecation warning, in any process."""

import os
import tempfile
import warnings
from pathlib import Path

import pytest

from tests.startup import sitecustomize
from tests.startup.sitecustomize import LOG_VARIABLE


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):  # a worker of pytest-xdist inherits the variables
        return
    descriptor, log = tempfile.mkstemp(prefix="deprecations-")
    os.close(descriptor)
    config.add_cleanup(Path(log).unlink)
    paths = os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH")
    os.environ |= {LOG_VARIABLE: log, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def pytest_warning_recorded(warning_message: warnings.WarningMessage, nodeid: str) -> None:
    own = warning_message
    sitecustomize.record(own.message, own.category, own.filename, own.lineno, nodeid)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _recorded() and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if lines := _recorded():
        terminalreporter.section("FAILED: our code uses something deprecated", red=True)
        terminalreporter.line("\n".join(lines))


def _recorded() -> list[str]:
    return sorted(set(Path(os.environ[LOG_VARIABLE]).read_text("utf-8").splitlines()))
