"""The package as users get it: installed outside the checkout, in each form and on each Python."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.install
PYTHONS = "3.11", "3.13"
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
    # With bytecode, only an environment's first run compiles torch and transformers.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": ""}
    finished = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert finished.returncode == code, finished.stdout + finished.stderr
    return finished


def tracked(*paths):
    return set(run("git", "ls-files", *paths).stdout.splitlines())


class Environment:
    """A Python with the base dependencies at their tested versions, and no torch."""

    def __init__(self, version, folder, wheel):
        self.version, self.folder = version, folder
        self.python = folder / "env/bin/python"
        pins = (ROOT / "constraints.txt").read_text().splitlines()
        (folder / "pins.txt").write_text("\n".join(p for p in pins if not p.startswith("torch==")))
        shutil.copytree(ROOT / "examples", folder / "examples")
        self._conda("create", f"python={version}", "pip", "uv")
        self._install_quickly(wheel)

    def add_torch(self, wheel):
        # PyPI's build brings gigabytes of CUDA libraries.
        self._conda("install", "pytorch>=2.11[build=cpu*]")
        self._install_quickly(f"{wheel}[transformers]")

    def pip(self, *arguments):
        run(self.python, "-m", "pip", *arguments, cwd=self.folder)

    def evaluate(self, command, name, code=0):
        folders = [f"--set={key}_dir={name}/{key}" for key in ("cache", "output")]
        arguments = command, "examples/quickstart.yaml", "--json", *folders
        return run("env/bin/lighteval-batch", *arguments, cwd=self.folder, code=code)

    def _conda(self, verb, *packages):
        place = f"--root-prefix={self.folder / 'conda'}", f"--prefix={self.folder / 'env'}"
        run("micromamba", verb, "--yes", "--quiet", *place, "--channel=conda-forge", *packages)

    def _install_quickly(self, requirement):
        options = "--no-cache", f"--python={self.python}", "--constraint=pins.txt"
        run("env/bin/uv", "pip", "install", *options, requirement, cwd=self.folder)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    [wheel], [archive] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "archive": archive, "git": ROOT}


@pytest.fixture(
    scope="module", params=[pytest.param(v, marks=pytest.mark.xdist_group(v)) for v in PYTHONS]
)
def base(request, forms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    request.addfinalizer(lambda: shutil.rmtree(folder))
    return Environment(request.param, folder, forms["wheel"])


@pytest.fixture(scope="module")
def environment(base, forms):
    base.add_torch(forms["wheel"])
    return base


def test_the_base_install_plans_without_torch(base):
    assert "No module named 'torch'" in run(base.python, "-c", "import torch", code=1).stderr
    base.evaluate("plan", "base")
    assert "[transformers]" in base.evaluate("run", "base", code=2).stderr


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
