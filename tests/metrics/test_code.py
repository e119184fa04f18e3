"""The sandbox's guards, the reading of programs from answers, and the code tasks."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from lighteval_batch import Doc, ModelResponse
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.code import sandbox
from lighteval_batch.metrics.code.passes_tests import PassesTests
from lighteval_batch.metrics.code.sandbox import ProgramEnd, Sandbox
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import plain_prompt
from tests.conftest import ROOT
from tests.support.clusters import wait_until
from tests.support.mock_server import MockServer, chat, completion

SANDBOX = Sandbox(seconds=60, memory_mib=256)
STUB = 'import math\n\ndef root(x):\n    """The square root."""\n'
BODY, WRONG = "    return math.sqrt(x)\n", "def root(x):\n    return 0\n"
RIGHT = "def root(x):\n    return x ** 0.5\n"
# By the system call's number: some builds of Python have no os.memfd_create.
MEMORY_FILE = """
import ctypes
number = {"x86_64": 319, "aarch64": 279}[os.uname().machine]
if ctypes.CDLL(None, use_errno=True).syscall(number, b"a", 0) < 0:
    raise OSError(ctypes.get_errno(), "memfd_create")
"""
TRACE_ME = """
import ctypes
if ctypes.CDLL(None, use_errno=True).ptrace(0, 0, 0, 0) < 0:
    raise OSError(ctypes.get_errno(), "ptrace")
"""


def raises(program, error):
    """Inside the sandbox, so that no other failure can pass for the guard."""
    test = f"try:\n    exec({program!r})\nexcept {error}:\n    pass\nelse:\n    assert False"
    return SANDBOX.run(["import os, socket, threading", test]) == ProgramEnd.PASSED


def running(processes):
    names = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            names += [process.name()] * (process.status() != psutil.STATUS_ZOMBIE)
    return names


def tasks_of(project, shared, *specs):
    project.manifest |= {"tasks": list(specs), "datasets_dir": str(shared / "data/hub")}
    return load_tasks(load_manifest(project.save()), to_run=False)


@pytest.mark.parametrize(
    "program", ["import sys; sys.exit(0)", "import os; os._exit(0)", "assert 0", "(", "\0\ud83d"]
)
def test_a_program_passes_only_if_its_tests_reach_their_end(program):
    assert SANDBOX.run([program, "pass"]) == ProgramEnd.FAILED


def test_the_standard_library_works_and_gives_the_same_values_each_time():
    modules = "import ctypes, dataclasses, decimal, hashlib, random, zlib"
    seeded = "assert random.random() == random.Random(0).random() and hash('a') == {}"
    command = [sys.executable, "-c", "print(hash('a'))"]
    value = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "0"}, text=True)
    own = "@dataclasses.dataclass\nclass A: a: 'int'\nprint('é', file=open('a', 'w'))"
    assert SANDBOX.run([modules, own, seeded.format(value)]) == ProgramEnd.PASSED


def test_no_file_variable_or_process_of_the_hosts_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("EVAL_TEST_VARIABLE", "1")
    (note := tmp_path / "note").write_text("1")
    assert raises(f"open({str(note)!r})", "FileNotFoundError")
    assert raises(f"open({str(tmp_path / 'new')!r}, 'w')", "FileNotFoundError")
    assert raises("import pip", "ImportError")
    program = """
import glob, os
assert not os.environ and os.getpid() == 1
assert set(os.listdir("/")) <= {"python", "tmp", "lib", "lib64", "usr"} and not os.listdir("/tmp")
assert not glob.glob(os.path.dirname(os.__file__) + "/*-packages/*")
assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ("/", os.__file__))
"""
    assert SANDBOX.run([program]) == ProgramEnd.PASSED


def test_the_filter_and_the_namespace_each_keep_the_network_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = f"socket.socket().connect({listener.getsockname()})"
        assert raises(program, "PermissionError")
        monkeypatch.delitem(sandbox._REFUSED, "socket")
        assert raises(program, "ConnectionRefusedError")


@pytest.mark.parametrize(
    ("program", "error"),
    [
        ("bytearray(300 << 20)", "MemoryError"),
        pytest.param(MEMORY_FILE, "PermissionError", id="memfd_create"),
        ("os.fork() or os._exit(0)", "PermissionError"),
        pytest.param(TRACE_ME, "PermissionError", id="ptrace"),
        ("threading.Thread().start()", "RuntimeError"),
        ("for n in range(20): open(str(n), 'wb').write(bytes(1 << 20))", "OSError"),
        ("for n in range(20): os.write(1, bytes(1 << 20))", "OSError"),
        ("[os.pipe() for n in range(40)]", "OSError"),
    ],
)
def test_limits(program, error):
    assert raises(program, error)


def test_it_is_the_filter_that_refuses_a_file_in_memory(monkeypatch):
    monkeypatch.delitem(sandbox._REFUSED, "memfd_create")
    assert SANDBOX.run(["import os", MEMORY_FILE]) == ProgramEnd.PASSED


def test_a_program_that_waits_is_ended():
    before = set(psutil.Process().children(recursive=True))
    assert Sandbox(1, 256).run(["import time; time.sleep(20)"]) == ProgramEnd.TIMED_OUT
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_program_dies_with_its_parent():
    program = "import time; time.sleep(600)"
    script = f"from {Sandbox.__module__} import *; Sandbox(999, 256).run([{program!r}])"
    with psutil.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        while "python" not in running(family := parent.children(recursive=True))[1:]:
            assert parent.poll() is None
            time.sleep(0.1)
        parent.kill()
    wait_until(lambda: not running(family), pause=0.02)


@pytest.mark.parametrize(
    ("stub", "answer", "score"),
    [
        (STUB, BODY, 1),
        (STUB, "", 0),
        (STUB, f"{BODY}\nprint(missing)", 1),
        (STUB, f"{BODY}```\nUse it so:\n```\nroot(4)\n```", 1),
        (STUB, f" The body:\n```python\n{BODY}```", 1),
        (STUB, f"```python\ndef root(x):\n{BODY}```\nUse:\n```python\nroot()\n```", 1),
        (STUB, f"```python\nfrom __future__ import annotations\n{RIGHT}```", 1),
        (STUB, f"```\n{WRONG}```\nNo, rather:\n```py\n{RIGHT}```\nOr\n```\ndef root(x", 1),
        (STUB, f"```\n{RIGHT}```\nNo, rather:\n```\n{WRONG}```", 0),
        (STUB, f"{RIGHT}if __name__ == '__main__':\n    input()", 1),
        (None, f" {RIGHT}[DONE]\nYou are", 1),
        (None, f"Sure.\n[BEGIN]\n```python\n{RIGHT}```\n[DONE]", 1),
        (None, f"Sure.\n```python\n{RIGHT}", 1),
        (None, "1. So:\n   ```python\n   def root(x):\n       return 2\n   ```\n2. Done", 1),
        (None, "Sure.\r\n```python\r\nroot = lambda x: 2```", 1),
        (STUB, f"Sure: ```python\n{RIGHT}```", 1),
        (STUB, f"```python\n{RIGHT.strip()}```\nDone.", 1),
        (None, f"Sure: ```\n{RIGHT.strip()}``` That is all.", 1),
        (STUB, f"Here is the code:\n{RIGHT}", 1),
        (None, "So:\nN = 2\ndef root(x):\n    return N\n\nIt returns two.", 1),
        (STUB, "```\ndef h(): return 2\n```\nthen\n```\ndef root(x): return h()\n```", 1),
        (None, f"```\n{RIGHT}```\nUse:\n```\nfrom mine import root\n```", 1),
        (None, f"```\nFENCE = '```'\n{RIGHT}```", 1),
        # A completion gets none of that help.
        (STUB, f"    return 0\nOr: ```python\n{RIGHT}```", 0),
        (None, f"import math\nHere is the code:\n{RIGHT}", 0),
        (None, f"{RIGHT}It returns the root.", 0),
    ],
)
def test_the_program_is_found_in_an_answer(stub, answer, score):
    doc = Doc("", specific={"stub": stub, "entry_point": "root", "tests": "assert root(4) == 2"})
    assert PassesTests(body_ends=["\nprint"]).compute(doc, ModelResponse(text=[answer])) == score


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_pass_at_k_runs_each_program_once(project, shared, monkeypatch, api):
    [task] = tasks_of(project, shared, "humaneval")
    doc, runs = task.docs[0], project.write("runs", "")

    class Counted(Sandbox):
        def run(self, sources):
            with runs.open("a") as file:
                file.write("." * (len(sources) > 1))
            return super().run(sources)

    scorer = task.config.metrics[0].computation.sample_scoring_function
    monkeypatch.setattr(scorer, "sandbox", Counted(seconds=1, memory_mib=256))
    slow = "    while True: pass\n" if api == "chat" else "    1 / 0\n"
    bodies = [
        doc.choices[0],
        f"{doc.choices[0]}\n",
        "    pass\n",
        "    import os; os._exit(0)\n",
        slow,
    ]
    replies = [
        chat(f"Here:\n```python\n{doc.query}{body}```") if api == "chat" else completion(body)
        for body in bodies
    ]
    with MockServer() as server:
        server.reply = lambda body: replies.pop()
        model_args = {"model_name": "coder", "base_url": server.url, "api": api}
        entry = {"task": "humaneval", "num_samples": 5, "temperature": 0.8, "max_samples": 1}
        project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
        project.manifest["tasks"] = [entry | {"metrics": ["pass@1", "pass@2", "pass@4"]}]
        assert "allow_code_execution" in project.run().stderr and not server.requests
        finished = project.run("allow_code_execution=true")
    assert finished.scores["humaneval|0"] == pytest.approx(
        {"pass@1": 0.4, "pass@2": 0.7, "pass@4": 1}
    )
    assert runs.read_text() == "." * 5
    assert finished.file["summary_general"]["timed_out"] == (api == "chat")
    assert finished.details("humaneval|0")[0]["doc"]["specific"].count('"passed"') == 2


@pytest.mark.parametrize("cause", ["bwrap is not on the PATH", "no namespaces today"])
def test_without_a_sandbox_the_plan_is_refused(project, monkeypatch, cause):
    if "namespaces" in cause:
        project.write("bin/bwrap", f"#!/bin/sh\necho {cause} >&2; exit 1").chmod(0o755)
    SANDBOX.run([])  # finds Python's libraries while ldd is on the PATH
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    finished = project.run("tasks=mbpp", "allow_code_execution=true", command="plan")
    assert finished.code == 2 and cause in finished.stderr and "bubblewrap" in finished.stderr


def test_bad_settings_and_rows_are_refused():
    with pytest.raises(InputError, match="more memory"):
        PassesTests(memory_mib=1).check()
    with pytest.raises(InputError, match="seconds must be"):
        PassesTests(seconds=0)
    with pytest.raises(InputError, match="needs 'tests'"):
        PassesTests().compute(Doc(""), ModelResponse(text=[""]))


def test_shots_are_the_papers(project, shared):
    [task] = tasks_of(project, shared, "mbpp|3")
    doc = task.docs[0]
    names = [shot.specific["entry_point"] for shot in doc.fewshot_samples]
    assert names == ["similar_elements", "is_not_prime", "heap_queue_largest"]
    assert plain_prompt(doc, None).count("\n[DONE]\n\nYou are an expert") == 3
    with pytest.raises(InputError, match=r"Write 'humaneval\|0'"):
        tasks_of(project, shared, "humaneval|1")


@pytest.mark.parametrize("limit", [8, pytest.param(None, marks=pytest.mark.parity)])
@pytest.mark.parametrize(("name", "count"), [("humaneval", 164), ("mbpp", 500)])
def test_the_authors_solutions_pass(project, shared, name, count, limit):
    [task] = tasks_of(project, shared, name)
    scorer = task.config.metrics[0].computation.sample_scoring_function

    def passes(doc):
        return scorer.compute(doc, ModelResponse(text=doc.choices))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(passes, task.docs[:limit])) == [1] * (limit or count)
