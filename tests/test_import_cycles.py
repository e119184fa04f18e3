"""The linter's contract against import cycles can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

CONFIG = """
[importlinter]
root_package = pkg
contract_types =
    acyclic_files: tests.support.import_cycles.AcyclicFiles
[importlinter:contract:1]
name = No cycle
type = acyclic_files
"""


@pytest.mark.parametrize(
    ("files", "is_cycle"),
    [
        ({"a": "import pkg.b", "b": "def later():\n    import pkg.a"}, True),
        ({"__init__": "import pkg.a", "a": "from pkg import NAME"}, True),
        ({"a": "import pkg.b", "b": ""}, False),
    ],
)
def test_a_cycle_is_found_also_in_a_function_and_through_a_package(tmp_path, files, is_cycle):
    (tmp_path / "pkg").mkdir()
    (tmp_path / ".importlinter").write_text(CONFIG)
    for name, text in ({"__init__": ""} | files).items():
        (tmp_path / f"pkg/{name}.py").write_text(text)
    linted = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (linted.returncode, "pkg.a -> pkg" in linted.stdout) == (int(is_cycle), is_cycle)
