"""The check that fails the suite when our code uses something deprecated."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

# Each test runs a line as if it stood in a module of the given package.
TESTS = """
import contextlib, subprocess, sys, threading

def code(line):
    source = f"import datetime, warnings; {{line}}"
    return f"exec(compile({{source!r}}, {file!r}, 'exec'), {{{{'__name__': {module!r}}}}})"

exec(code("warnings.warn('at import', DeprecationWarning)"))

def test_here():
    with contextlib.suppress(Exception):
        exec(code("warnings.warn('here', FutureWarning)"))

def test_thread():
    line = code("warnings.warn('in a thread', PendingDeprecationWarning)")
    (thread := threading.Thread(target=lambda: exec(line))).start()
    thread.join()

def test_child():
    line = code("datetime.datetime.utcnow()")
    subprocess.run([sys.executable, "-c", line], capture_output=True, check=True)
"""


def run_suite(folder, package, *options):
    tests = TESTS.format(file=str(ROOT / package / "old.py"), module=f"{package}.old")
    (folder / "test_old.py").write_text(tests)
    plugins = "-p", "tests.support.deprecations", "-p", "xdist", "--disable-plugin-autoload"
    command = [sys.executable, "-m", "pytest", *plugins, "--disable-warnings", *options]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_our_deprecations_fail_a_run_whose_tests_pass(tmp_path, workers):
    finished = run_suite(tmp_path, "lighteval_batch", f"--numprocesses={workers}")
    assert finished.returncode == 1 and "3 passed" in finished.stdout
    for message in "'at import'", "'here'", "'in a thread'", "utcnow() is deprecated":
        assert message in finished.stdout


def test_a_librarys_own_deprecations_do_not(tmp_path):
    finished = run_suite(tmp_path, "library")
    assert finished.returncode == 0 and "3 passed" in finished.stdout


def test_the_check_is_on(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.support.deprecations")
