"""One cache and output folder, the commands that run on them, and the checks of the promises."""

import contextlib
import fcntl
import io
import json
import multiprocessing
import os
import signal
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import tenacity
import yaml

from benchmarks.proxy import Proxy
from tests.system.chaos import child, model
from tests.system.chaos.proxy import FaultyRelay
from tests.system.chaos.tripwire import SIGNALS, Fault, Tripwire

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.system.chaos.preload"])
MANIFESTS = {"a": ["pick|0", "say|0"], "b": ["say|0", "tell|0"]}
STOPPING = {
    "precision": {"goal": "precision", "score": "many|0", "margin": 0.05},
    "race": {"goal": "best", "score": "many|0"},
}
PATIENCE_SECONDS = 120


@dataclass
class Command:
    arguments: list[str]
    fault: Fault | None = None
    skew: int = 0
    delay: float = 0
    may_delete: bool = False  # this model's answers
    workers: int = 1
    sabotage: Callable[[], None] | None = None


class World:
    def __init__(self, folder, server, fs, root, s3=None):
        self.folder, self._server, self._fs, self._root, self._s3 = folder, server, fs, root, s3
        self.url = f"s3://{root}" if s3 else root
        self.fired, self.history, self._damaged = Counter(), [], {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "rows.jsonl").write_text(model.rows(model.ROWS))
        (folder / "many.jsonl").write_text(model.rows(model.MANY_ROWS))
        (folder / "tasks.yaml").write_text(yaml.safe_dump(model.TASKS))
        arguments = {"base_url": server.url, "api": "completions"}
        arguments |= {"api_key_env": "CHAOS_KEY", "concurrency": model.CONCURRENCY}
        for name, tasks in (MANIFESTS | {name: ["pick|0", "many|0"] for name in STOPPING}).items():
            manifest = {"name": name, "tasks": tasks, "custom_tasks": ["tasks.yaml"]}
            manifest["stop_early"] = STOPPING.get(name)
            manifest["models"] = [
                {"backend": "endpoint", "model_args": arguments | {"model_name": served}}
                for served in (["served", "rival"] if name == "race" else ["served"])
            ]
            manifest |= {"cache_dir": f"{self.url}/cache", "output_dir": f"{self.url}/out"}
            Path(self.manifest(name)).write_text(yaml.safe_dump(manifest))

    def manifest(self, name):
        return str(self.folder / f"{name}.yaml")

    def together(self, *commands):
        """Run them side by side, check that no answer is lost or redone, return the exit codes."""
        before = self.saved()
        with contextlib.ExitStack() as stack:
            started = [self._start(command, stack) for command in commands]
            for process, journal in started:
                process.join(PATIENCE_SECONDS)
                if not process.is_alive():
                    _wait_for_orphans(journal)
            codes = [process.exitcode for process, _ in started]
        journals = [journal for _, journal in started]
        self.history += [
            f"{command} -> {code}\n{(journal / 'stderr').read_text()}"
            for command, code, journal in zip(commands, codes, journals, strict=True)
        ]
        assert None not in codes, "a command hangs"
        pruned, once_saved, after = set(), set(before), self.saved()
        for command, journal in zip(commands, journals, strict=True):
            for part in journal.glob("deleted-*"):
                # An empty copy is of a command that was killed before it could delete.
                if (content := part.read_bytes()) and content not in self._damaged.values():
                    (pruned if command.may_delete else once_saved).update(model.marks_in(content))
        assert not once_saved - pruned - after, "saved answers were lost"
        for command, code, journal in zip(commands, codes, journals, strict=True):
            asked = self._asked(journal)
            assert not asked & before - pruned, "saved answers were computed again"
            assert not (journal / "half").exists(), "a reader saw half a results file"
            assert "Traceback" not in (journal / "stderr").read_text(), "a traceback was shown"
            if fault := (journal / "fired").exists() and command.fault:
                self.fired[fault.kind + (f" in {fault.phase}" * (fault.kind in SIGNALS))] += 1
                if fault.kind == "SIGTERM":
                    assert code == 128 + signal.SIGTERM, "SIGTERM was not obeyed"
                    in_flight = model.CONCURRENCY * command.workers
                    assert len(asked - after - pruned) <= in_flight, "SIGTERM lost answers"
        return codes

    def parts(self):
        return sorted(name for name in self._files("cache", ".parquet") if "/parts/" in name)

    def saved(self):
        intact = [name for name in self.parts() if name not in self._damaged]
        return set().union(*(model.marks_in(self._fs.cat_file(name)) for name in intact))

    def damage(self, name, change):
        if name not in self._damaged:
            self._damaged[name] = change(self._fs.cat_file(name))
            self._fs.pipe_file(name, self._damaged[name])

    def outputs(self):
        """Each results file with its details, less what differs between two clean runs."""
        found = {}
        for name in self._files("out/results", ".json"):
            file, date = json.loads(self._fs.cat_file(name)), name.rpartition("_")[2][:-5]
            for summary in file["summary_general"], *file["summary_tasks"].values():
                del summary["cached_requests"]
            served = file["config_general"]["model_name"]
            details = [
                self._fs.cat_file(f"{self._root}/out/details/{served}/{date}/{part}")
                for part in (f"details_{task}_{date}.parquet" for task in file["versions"])
            ]
            found[name] = {
                "tasks": list(file["versions"]),
                "stopped": file["config_general"].get("stopped_early"),
                **{key: file[key] for key in ("results", "summary_general", "summary_tasks")},
                "details": [pq.ParquetFile(io.BytesIO(d)).read().to_pylist() for d in details],
            }
        return found

    def check_outputs(self, clean):
        for name, output in self.outputs().items():
            assert output in clean, f"{name} differs from the clean run's"

    def results_files(self):
        return set(self._files("out/results", ".json"))

    def _files(self, folder, suffix):
        return [name for name in self._fs.find(f"{self._root}/{folder}") if name.endswith(suffix)]

    def _asked(self, journal):
        own = [r for r in self._server.requests if f"Bearer {journal.name}" in r["headers"]]
        return {model.mark_of(request["body"]) for request in own}

    def _start(self, command, stack):
        time.sleep(command.delay)
        journal = self.folder / uuid.uuid4().hex
        journal.mkdir()
        environment = {"CHAOS_KEY": journal.name, "CHAOS_PATIENCE": str(PATIENCE_SECONDS)}
        tripwire = Tripwire(command.arguments[0], command.fault, journal, self._read_object)
        tripwire.pid = None
        if self._s3:
            proxy = stack.enter_context(Proxy(self._s3["AWS_ENDPOINT_URL"], FaultyRelay, tripwire))
            stack.callback(proxy.shutdown)
            environment |= self._s3 | {"AWS_ENDPOINT_URL": proxy.url, "AWS_MAX_ATTEMPTS": "1"}
            environment["FSSPEC_S3_ENDPOINT_URL"] = proxy.url
        disk = None if self._s3 else self._root
        process = FORKS.Process(target=child.run, args=(command, environment, journal, disk))
        process.start()
        tripwire.pid = process.pid
        stack.callback(lambda: process.is_alive() and os.killpg(process.pid, signal.SIGKILL))
        return process, journal

    def _read_object(self, path):
        return self._fs.cat_file(path.lstrip("/"))


@tenacity.retry(stop=tenacity.stop_after_delay(PATIENCE_SECONDS), wait=tenacity.wait_fixed(0.05))
def _wait_for_orphans(journal):
    with (journal / "stderr").open() as log:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
