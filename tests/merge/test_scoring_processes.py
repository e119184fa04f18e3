"""The processes that score samples under a time limit: how they start, what they get, their end."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import pebble
import psutil
import pytest

from lighteval_batch import Doc, Metrics, ModelResponse, SamplingMethod, ifeval_metrics
from lighteval_batch.merge import pool_server
from lighteval_batch.merge.scoring import Sample, score, scoring_pool
from tests.conftest import COMMAND
from tests.merge.test_scoring import TASK, run_own
from tests.support.clusters import wait_until
from tests.support.mock_server import serving

OWN = """
import functools, os, signal, sys, threading
class Own(SampleLevelComputation):
    time_limit = 600
    def load(self):
        {load}
    def compute(self, doc, model_response):
        {compute}
metrics = [SampleLevelMetric("own", True, GENERATIVE, Own())]
"""
SCRIPT = """
import functools, sys, threading
from lighteval_batch import *
print("The script runs.")

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

class Own(SampleLevelComputation):
    time_limit = 600
    def __init__(self, function):
        self.function, self.lock = function, threading.Lock()
    def compute(self, doc, model_response):
        with self.lock:
            return self.function(doc)

def times(factor):
    return lambda doc: factor * factorial(3)

metrics = [SampleLevelMetric("own", True, SamplingMethod.GENERATIVE, Own(times(7)))]
prompt = lambda row, name: Doc(row["question"], [row["answer"]], 0)
module = sys.modules[__name__]
TASKS_TABLE = [LightevalTaskConfig("own", prompt, "rows.jsonl", None, metrics, generation_size=3)]
pipeline = Pipeline(
    "own",
    PipelineParameters(ParallelismManager.NONE, custom_tasks_directory=module),
    EvaluationTracker("outputs"),
    EndpointModelConfig(model_name="served", base_url=sys.argv[1], cache_dir="cache"),
)
pipeline.evaluate()
print(pipeline.get_results()["results"]["all"]["own"])
"""


@pytest.fixture(autouse=True)
def server(project):
    yield from serving(project, max_retries=0)


def own(compute, load="pass"):
    return OWN.format(compute=compute, load=load)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_caller_never_forks_and_one_set_of_workers_scores_every_task(project, monkeypatch):
    monkeypatch.delattr(os, "fork")
    monkeypatch.setattr("lighteval_batch.merge.merger.SAMPLES_AT_ONCE", 3)
    before = set(psutil.Process().children(recursive=True))
    metrics = own("doc.specific = {'worker': os.getpid(), 'server': os.getppid()}; return 1")
    finished = run_own(project, metrics, "tasks=own|0,own|1")
    details = finished.details("own|0") + finished.details("own|1")
    rows = [json.loads(row["doc"]["specific"]) for row in details]
    [server] = {row["server"] for row in rows}
    assert len(rows) == 20 and server != os.getpid()
    assert len({row["worker"] for row in rows}) <= psutil.cpu_count()
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize("script", ["train.py", "launch.py"])
def test_a_script_without_a_main_guard_runs_once_and_its_metrics_score(project, server, script):
    project.write("train.py", SCRIPT)
    project.write("launch.py", "import train")
    command = [sys.executable, script, server.url]
    finished = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("The script runs.\n42.0\n", "")


def test_a_task_file_is_not_run_again_and_its_helpers_and_prints_work(project):
    project.write("beside.py", "def seven(): return 7")
    project.write("here/numpy.py", "raise SystemExit('The working directory was searched.')")
    metrics = own("print('row', doc.id); return cached()")
    metrics += "import beside; print('The file runs.')\n"
    metrics += "@functools.cache\ndef cached(): return beside.seven()"
    project.write("own.py", TASK.format(metrics))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    command = [sys.executable, "-P", *COMMAND[1:], "run", project.save(), "--json"]
    finished = subprocess.run(command, cwd=project.folder / "here", capture_output=True, text=True)
    assert '"own": 7.0' in finished.stdout and "row 9" not in finished.stdout
    assert finished.stderr.count("The file runs.") == 1 and finished.stderr.count("row") == 10


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere no memory maps are listed")
def test_the_built_in_metrics_load_no_torch_and_no_thread():
    maths = [Metrics.expr_gold_metric]
    sample = Sample(Doc("", ["4"], 0), {SamplingMethod.GENERATIVE: ModelResponse(text=["It is 4"])})
    before = set(psutil.Process().children())
    with scoring_pool([maths, [ifeval_metrics]]) as pool:
        score([sample], maths, pool)
        [server] = set(psutil.Process().children()) - before
        [forking] = [child for child in server.children() if child.children()]
        worker = forking.children()[0]
        assert forking.num_threads() == 1 and worker.cmdline() == forking.cmdline()
        assert not any("libtorch" in part.path for part in worker.memory_maps())
    assert sample.scores == {"extractive_match": 1}


def test_a_metric_that_starts_a_thread_is_loaded_by_each_worker(project):
    start = "threading.Thread(target=time.sleep, args=[600]).start(); self.loader = os.getpid()"
    finished = run_own(project, own("return int(self.loader == os.getpid())", load=start))
    assert finished.scores["own|0"]["own"] == 1


def test_a_crash_costs_one_sample_unless_all_crash(project):
    crash = "return os.kill(os.getpid(), signal.SIGKILL) if {} else 1"
    finished = run_own(project, own(crash.format("doc.id in '149'")))
    assert finished.scores["own|0"]["own"] == 0.7
    assert finished.file["summary_general"]["timed_out"] == 3
    assert "row 4 scores 0 for ['own']: ProcessExpired: Abnormal termination" in finished.stderr
    failed = run_own(project, own(crash.format("True")))
    assert failed.code == 1 and "The metric own raised ProcessExpired" in failed.stderr


def test_a_sample_whose_worker_is_killed_once_keeps_its_score(project):
    mark = str(project.folder / "killed")
    once = f"doc.id == '4' and not os.path.exists({mark!r}) and open({mark!r}, 'w')"
    finished = run_own(project, own(f"return os.kill(os.getpid(), 9) if {once} else 1"))
    assert finished.scores["own|0"]["own"] == 1 and os.path.exists(mark)


@pytest.mark.parametrize(
    ("compute", "load", "cause"),
    [
        ("return 1", "import absent", "No module named 'absent'"),
        ("return 1", "os._exit(7)", "run the metrics died"),
        ("sys.exit()", "pass", "A task's code called exit()"),
        ("return (n for n in [1])", "pass", "cannot pickle 'generator'"),
    ],
)
def test_a_broken_metric_fails_the_merge(project, compute, load, cause):
    finished = run_own(project, own(compute, load))
    assert finished.code == 1 and cause in finished.stderr


def test_a_metric_that_cannot_be_sent_scores_here_with_a_warning(project):
    finished = run_own(project, own("return next(ones)") + "ones = (1 for _ in range(10))")
    assert finished.scores["own|0"]["own"] == 1
    assert "own|0 is scored on one core" in finished.stderr and "generator" in finished.stderr


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_workers_that_hang_end_with_their_parent(project, stop):
    mark = project.folder / "scoring"
    # A power holds the interpreter's lock, so no thread or handler of the worker's could end it.
    project.write("own.py", TASK.format(own(f"open({str(mark)!r}, 'w'); return 9 ** 9 ** 99")))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    with psutil.Popen([*COMMAND, "run", project.save()]) as parent:
        wait_until(mark.exists, pause=0.02)
        family = parent.children(recursive=True)
        getattr(parent, stop)()
    assert len(family) > 1
    wait_until(lambda: not any(map(is_alive, family)), pause=0.02)


@pytest.mark.parametrize("name", ["short", "long" * 30])
def test_sigterm_to_every_process_leaves_no_file_and_no_warning(project, name):
    """As Slurm ends a job. A socket's path has a limit, which TMPDIR may be past."""
    mark = project.folder / "scoring"
    project.write("own.py", TASK.format(own(f"open({str(mark)!r}, 'w'); time.sleep(600)")))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    with tempfile.TemporaryDirectory(prefix=name) as folder:
        command, variables = [*COMMAND, "run", project.save()], os.environ | {"TMPDIR": folder}
        with psutil.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as parent:
            wait_until(mark.exists, pause=0.02)
            family = [parent, *parent.children(recursive=True)]
            sockets = [own.laddr for one in family for own in one.net_connections("unix")]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            told = parent.stderr.read()
        assert any(sockets) and not any(map(os.path.exists, sockets)) and not os.listdir(folder)
    assert "Warning" not in told and "Traceback" not in told


def test_a_worker_that_dies_before_its_message_is_read_costs_only_its_call(monkeypatch):
    start = pebble.pool.process.TaskManager.task_start

    def start_late(*arguments):
        time.sleep(0.5)
        start(*arguments)

    monkeypatch.setattr(pebble.pool.process.TaskManager, "task_start", start_late)
    workers = pebble.ProcessPool(1, context=multiprocessing.get_context("spawn"))
    pool_server._read_messages_before_deaths(workers)
    try:
        assert isinstance(workers.schedule(os._exit, [7]).exception(60), pebble.ProcessExpired)
    finally:
        workers.stop()
        workers.join()
