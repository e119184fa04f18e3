"""The package as users get it: installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.install


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_quickstart_from_a_wheel_and_from_a_git_url(tmp_path):
    def install(requirement):
        pip = [tmp_path / "env/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
        subprocess.run([*pip, requirement], cwd=tmp_path, check=True)

    def evaluate(command, cache):
        program = tmp_path / "env/bin/lighteval-batch"
        options = ["examples/quickstart.yaml", "--json", f"--set=cache_dir={cache}"]
        return run(program, command, *options, cwd=tmp_path)

    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    install(wheel)
    assert run("env/bin/python", "-c", "import torch", cwd=tmp_path).returncode == 1
    assert evaluate("plan", "first").returncode == 0
    refused = evaluate("run", "first")
    assert refused.returncode == 2 and "[transformers]" in refused.stderr

    install(f"{wheel}[transformers]")
    from_wheel = evaluate("run", "first")
    assert run("env/bin/pip", "uninstall", "--yes", "lighteval-batch", cwd=tmp_path).returncode == 0
    install(f"lighteval-batch[transformers] @ git+file://localhost{ROOT}")
    from_git = evaluate("run", "second")

    assert (from_wheel.returncode, from_git.returncode) == (0, 0), (
        from_wheel.stderr + from_git.stderr
    )
    first, second = (json.loads(r.stdout)["models"][0]["results"] for r in (from_wheel, from_git))
    assert second["summary_general"]["cached_requests"] == 0
    assert first["results"]["all"] == pytest.approx(second["results"]["all"], rel=1e-4)
