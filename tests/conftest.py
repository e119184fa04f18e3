import gc
import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import settings

from lighteval_batch.storage.folder import safe_name

pytest_plugins = ["tests.support.deprecations", "tests.support.shared_data"]

os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1"}
os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "SGLANG_HOST_IP": "127.0.0.1"}
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "lighteval_batch"]


@pytest.fixture(scope="module", autouse=True)
def imports_set_aside():
    """Each run collects garbage, and would spend most of its time on the libraries' objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support.tiny_models import save_model

    return save_model(tmp_path_factory.mktemp("model"))


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def models(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)["models"]

    @property
    def file(self):
        """The first model's results file."""
        return json.loads(Path(self.models[0]["results_url"]).read_text())

    @property
    def scores(self):
        return self.models[0]["results"]["results"]

    @property
    def computed(self):
        summary = self.models[0]["results"]["summary_general"]
        return summary["requests"] - summary["cached_requests"]

    def details_file(self, task):
        output, _, rest = self.models[0]["results_url"].rpartition("/results/")
        model, _, date = rest.removesuffix(".json").rpartition("/results_")
        return Path(f"{output}/details/{model}/{date}/details_{safe_name(task)}_{date}.parquet")

    def details(self, task):
        rows = pq.ParquetFile(self.details_file(task)).read().to_pylist()
        return [{key.strip("_"): value for key, value in row.items()} for row in rows]

    def responses(self, task, field):
        return [row["model_response"][field] for row in self.details(task)]


class Project:
    """A folder with a manifest, two small tasks and their data."""

    def __init__(self, folder, model, capsys):
        self.folder, self._capsys = folder, capsys
        self.manifest = {
            "models": [{"name": "tiny", "model_args": {"model_name": str(model), "device": "cpu"}}],
            "tasks": ["pick|2", "say|0"],
            "custom_tasks": ["tasks.yaml"],
            "cache_dir": "cache",
        }
        common = {"dataset": "rows.jsonl", "prompt": "{{ question }}", "gold": "{{ answer }}"}
        self.pick = common | {"name": "pick", "choices": "options"}
        self.say = common | {"name": "say", "max_new_tokens": 6}
        self.write_rows(10)

    @property
    def model_args(self):
        return self.manifest["models"][0]["model_args"]

    def write_rows(self, count):
        rows = [
            {"question": f"{n} and {n}?", "options": [f" {2 * n}", f" {n}1"], "answer": f" {2 * n}"}
            for n in range(count)
        ]
        self.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def save(self):
        self.write("tasks.yaml", yaml.safe_dump([self.pick, self.say]))
        return self.write("eval.yaml", yaml.safe_dump(self.manifest, sort_keys=False))

    def cli(self, *arguments):
        from lighteval_batch.cli.main import main

        self._capsys.readouterr()
        handlers = {
            number: signal.getsignal(number)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
        }
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            if stop.code != 128 + signal.SIGTERM:
                raise
            code = stop.code
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Finished(code, *self._capsys.readouterr())

    def run(self, *overrides, command="run"):
        return self.cli(command, self.save(), "--json", *(f"--set={item}" for item in overrides))

    def files(self, pattern):
        return sorted(path for path in self.folder.glob(pattern) if path.is_file())


@pytest.fixture
def project(tmp_path, tiny_model, capsys):
    return Project(tmp_path, tiny_model, capsys)
