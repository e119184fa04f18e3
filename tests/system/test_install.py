"""The package as users get it: installed outside the checkout, in each form and on each Python."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from packaging.version import Version

from lighteval_batch.backends.selection import NEWEST_PYTHONS
from tests.conftest import ROOT

pytestmark = pytest.mark.install
PYTHONS = "3.12", "3.14", "3.15"
UV = Path(sys.executable).with_name("uv")
PINS = f"--constraint={ROOT / 'constraints.txt'}"
# Like pyenv's, when the Python of .python-version is not installed.
SHIM = '#!/bin/sh\ntest ! -e .python-version && exec {} "$@"\n'
OPTIONAL = {"mlflow", "openai", "pytest", "pythainlp", "s3fs", "tensorboard", "wandb"}
ENDPOINT_MANIFEST = """
models:
  - backend: endpoint
    model_args: model_name=m,base_url=http://127.0.0.1:{port}/v1,check_weights=false
tasks: capitals
custom_tasks: tasks/
cache_dir: cache
"""
THAI_TASK = """
name: thai
dataset: capitals.csv
template: qa
language: tha
fields: {question: "{{ country }}", choices: ["{{ capital }}"]}
"""
DESCRIBE = """
import importlib.metadata, json, sys, lighteval_batch
package = importlib.metadata.distribution("lighteval-batch")
print(json.dumps({
    "python": "%d.%d" % sys.version_info[:2],
    "folder": lighteval_batch.__path__[0],
    "url": json.loads(package.read_text("direct_url.json"))["url"],
}))
"""


def run(*command, cwd=ROOT, code=0):
    variables = os.environ | {"PYTHONPATH": "", "UV_PYTHON_DOWNLOADS": "never"}
    finished = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert finished.returncode == code, finished.stdout + finished.stderr
    return finished


def tracked(*paths):
    return set(run("git", "ls-files", *paths).stdout.splitlines())


def on(*versions):
    return [pytest.param(version, marks=pytest.mark.xdist_group(version)) for version in versions]


def new_python(version, folder):
    place = f"--prefix={folder}", "--channel=conda-forge"
    run("micromamba", "create", "--yes", "--quiet", *place, f"python={version}", "pip")
    return folder / "bin/python"


class Environment:
    """A Python with the base dependencies at their tested versions, and no torch."""

    def __init__(self, version, folder, wheel):
        self.version, self.folder = version, folder
        self.python = new_python(version, folder / "env")
        shutil.copytree(ROOT / "examples", folder / "examples")
        self.uv("install", PINS, wheel)

    def pip(self, *arguments, code=0):
        return run(self.python, "-m", "pip", *arguments, cwd=self.folder, code=code)

    def uv(self, *arguments, code=0):
        """It links the libraries from its cache, so that each torch is stored once."""
        return run(UV, "pip", *arguments, f"--python={self.python}", cwd=self.folder, code=code)

    def evaluate(self, command, name, *options, code=0):
        folders = [f"--set={key}_dir={name}/{key}" for key in ("cache", "output")]
        arguments = command, "examples/quickstart.yaml", "--json", *folders, *options
        return run("env/bin/lighteval-batch", *arguments, cwd=self.folder, code=code)


class Clone:
    """A new clone, on a machine that has make and the Pythons put in `programs`."""

    def __init__(self, folder):
        self.root, self.programs = folder / "clone", folder / "bin"
        run("git", "clone", "--quiet", ROOT, self.root)
        self.programs.mkdir()
        for name in "make", "cat", "touch":
            (self.programs / name).symlink_to(shutil.which(name))

    def make(self, *arguments, code=0):
        # Without what the make that runs these tests passes on.
        unset = [f"--unset={name}" for name in ("MAKEFLAGS", "MAKELEVEL", "ARGS", "PYTHON")]
        path = f"PATH={self.programs}"
        return run("env", *unset, path, "make", *arguments, cwd=self.root, code=code)

    def packages(self):
        return {path.name for path in self.root.glob(".venv/lib/*/site-packages/*")}

    def python_version(self):
        return run(".venv/bin/python", "--version", cwd=self.root).stdout.split()[1][:4]


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--installer=uv", "--outdir", folder)
    [wheel], [archive] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "archive": archive, "git": ROOT}


@pytest.fixture(scope="module", params=on(*PYTHONS))
def base(request, forms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    request.addfinalizer(lambda: shutil.rmtree(folder))
    return Environment(request.param, folder, forms["wheel"])


@pytest.fixture(scope="module")
def environment(base, forms):
    base.uv("install", PINS, f"{forms['wheel']}[transformers]")
    return base


@pytest.fixture
def clone(tmp_path):
    yield Clone(tmp_path)
    shutil.rmtree(tmp_path)


def test_the_base_install_plans_without_torch(base):
    assert "No module named 'torch'" in run(base.python, "-c", "import torch", code=1).stderr
    base.evaluate("plan", "base")
    assert "[transformers]" in base.evaluate("run", "base", code=2).stderr


def test_every_library_has_a_wheel(base):
    in_pure_python = "--no-binary=langdetect", "--no-binary=rouge-score"
    extras = "--extra=transformers,endpoint,multilingual,s3,tensorboard,mlflow,wandb,dev,bench"
    options = PINS, extras, "--only-binary=:all:", *in_pure_python, "--no-annotate", "--no-header"
    resolved = base.uv("compile", *options, ROOT / "pyproject.toml").stdout.split()
    assert resolved and set(resolved) <= set((ROOT / "constraints.txt").read_text().split())


@pytest.mark.parametrize("engine", NEWEST_PYTHONS)
def test_an_engine_says_which_python_it_needs(base, forms, engine):
    newest = "{}.{}".format(*NEWEST_PYTHONS[engine])
    is_too_new = Version(base.version) > Version(newest)
    refusal = base.evaluate("run", engine, f"--set=models.0.backend={engine}", code=2).stderr
    assert f"[{engine}]" in refusal
    assert (f"needs Python {newest} or older" in refusal) == is_too_new
    if is_too_new:
        for installer in base.pip, base.uv:
            refused = installer("install", "--dry-run", f"{forms['wheel']}[{engine}]", code=1)
            assert f"needs.python.{newest}.or.older" in refused.stderr


@pytest.mark.parametrize("form", ["wheel", "archive", "git"])
def test_the_quickstart(environment, forms, form):
    url = f"file://localhost{ROOT}" if form == "git" else forms[form].as_uri()
    environment.pip("uninstall", "--yes", "lighteval-batch")
    assert not list(environment.folder.glob("env/lib/*/site-packages/lighteval_batch/**/*.py"))
    scheme = "git+" if form == "git" else ""
    environment.pip("install", "--no-cache-dir", f"lighteval-batch[transformers] @ {scheme}{url}")

    found = json.loads(run(environment.python, "-c", DESCRIBE, cwd=environment.folder).stdout)
    package = Path(found["folder"])
    assert (found["python"], found["url"]) == (environment.version, url)
    assert package.is_relative_to(environment.folder / "env")
    missing = [name for name in tracked("lighteval_batch") if not (package.parent / name).is_file()]
    assert not missing

    [model] = json.loads(environment.evaluate("run", form).stdout)["models"]
    assert model["results"]["summary_general"]["cached_requests"] == 0
    scores = model["results"]["results"]
    assert scores["capitals|2"]["em"] > 0.25 and scores["everyday|0"]["acc"] > 0.5
    assert 1 < scores["stories|0"]["word_perplexity"] < 1000 and "sums|2" in scores


@pytest.mark.xdist_group(PYTHONS[0])
def test_the_source_archive_holds_only_tracked_files(forms):
    with tarfile.open(forms["archive"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - tracked() == {"PKG-INFO"}
    assert {"LICENSE", "README.md"} <= names and forms["archive"].stat().st_size < 3e6


@pytest.mark.parametrize("version", on("3.14", "3.15"))
def test_a_new_clone_prints_the_scores_and_nothing_else(clone, tmp_path, version):
    shim = clone.programs / "python3"
    shim.write_text(SHIM.format(new_python("3.15", tmp_path / "default")))
    shim.chmod(0o755)
    if version == "3.14":
        (clone.programs / "python3.14").symlink_to(new_python(version, tmp_path / "preferred"))

    finished = clone.make("eval", f"ARGS=--set=cache_dir={tmp_path / 'cache'}")
    model, header, _rule, *rows, cost, results = finished.stdout.splitlines()
    assert re.fullmatch(r"Tokens: [\d,]+ prompt.* Paid for: [\d,]+ tokens.*", cost), cost
    assert header.split() == ["Task", "Metric", "Value", "Stderr"]
    assert all(re.fullmatch(r" \S+ +\w+ +[\d.]+ +± [\d.]+ *", row) for row in rows), rows
    tasks = {row.split()[0] for row in rows}
    assert tasks == {"capitals|2", "everyday|0", "sums|2", "stories|0", "all"}
    assert Path(results.removeprefix("Results: ")).is_file()
    progress = rf"{model}: \d+ (requests to answer, 0 cached|of \d+ requests answered in .+)\n"
    assert re.sub(progress, "", finished.stderr) == ""

    assert clone.python_version() == version
    assert {"pip", "torch"} <= clone.packages() and not clone.packages() & OPTIONAL


@pytest.mark.xdist_group(PYTHONS[0])
def test_make_eval_installs_each_extra_once_a_manifest_needs_it(clone, tmp_path, request):
    server = socket.create_server(("127.0.0.1", 0))  # a dry run never asks it
    request.addfinalizer(server.close)
    manifest = tmp_path / "eval.yaml"
    manifest.write_text(ENDPOINT_MANIFEST.format(port=server.getsockname()[1]))

    def dry_run(*settings, code=0):
        arguments = " ".join(["--dry-run", *(f"--set={setting}" for setting in settings)])
        variables = f"MANIFEST={manifest}", f"PYTHON={sys.executable}", f"ARGS={arguments}"
        return clone.make("eval", *variables, code=code)

    shutil.copytree(ROOT / "examples/tasks", tmp_path / "tasks")
    dry_run()
    assert clone.packages() & {"torch", *OPTIONAL} == {"openai"}

    (tmp_path / "tasks/thai.yaml").write_text(THAI_TASK)
    dry_run("tasks=thai", "exports=tensorboard:curves")
    assert clone.packages() & {"torch", *OPTIONAL} == {"openai", "pythainlp", "tensorboard"}

    (clone.root / ".venv/bin/uv").unlink()
    dry_run()
    dry_run("tasks=thai", "exports=tensorboard:curves")
    refused = dry_run("tasks=tai", code=2).stderr
    assert "Did you mean 'thai'?" in refused and "Traceback" not in refused


@pytest.mark.xdist_group(PYTHONS[0])
def test_an_old_python_is_refused_and_its_environment_replaced(clone, tmp_path):
    old = new_python("3.11", tmp_path / "old")
    (clone.programs / "python3").symlink_to(old)
    run(old, "-m", "venv", "--without-pip", clone.root / ".venv")
    (clone.root / ".venv/installed").touch()

    assert "needs Python 3.12 or newer" in clone.make("eval", code=2).stderr
    assert clone.python_version() == "3.11"
    chosen = new_python("3.12", tmp_path / "chosen")
    assert "Replacing .venv" in clone.make(".venv/created", f"PYTHON={chosen}").stderr
    assert clone.python_version() == "3.12" and not (clone.root / ".venv/installed").exists()
