"""The top-level names, as Python and as a type checker see them."""

import os
import re
import subprocess
import sys

import pytest

import lighteval_batch
from tests.conftest import ROOT

USERS_FILE = """\
import lighteval_batch
from lighteval_batch import Doc
right: Doc = Doc("q", choices=["a"], gold_index=0)
Doc("q", nonsense=4)
lighteval_batch.Dog
"""


def test_every_public_name_can_be_imported_and_completed():
    names = {}
    exec("from lighteval_batch import *", names)
    assert (
        {"Doc", "Metrics", "Pipeline"} < names.keys() - {"__builtins__"} < {*dir(lighteval_batch)}
    )
    with pytest.raises(AttributeError, match="no attribute 'Dog'"):
        _ = lighteval_batch.Dog


def test_the_package_needs_only_the_standard_library_until_a_name_needs_more():
    program = "import lighteval_batch; print(lighteval_batch.Doc('q').query)"
    assert subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT) == b"q\n"


@pytest.mark.slow
def test_a_type_checker_finds_the_mistakes_in_a_users_file(tmp_path):
    every_name = "".join(f"lighteval_batch.{name}\n" for name in lighteval_batch.__all__)
    (tmp_path / "mine.py").write_text(USERS_FILE + every_name)
    # On PYTHONPATH it counts as installed, so it has types only through its py.typed. The libraries
    # that are skipped would take minutes to read.
    skipped = "[mypy]\n[mypy-torch.*,transformers.*,datasets.*,openai.*,mlflow.*,wandb.*,sympy.*]\n"
    (tmp_path / "mypy.ini").write_text(skipped + "follow_imports = skip\n")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "mine.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"(\S+): error: .*\[([\w-]+)\]", checked.stdout)
    assert errors == [("mine.py:4", "call-arg"), ("mine.py:5", "attr-defined")], checked
