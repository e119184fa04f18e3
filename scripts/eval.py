"""What `make eval` runs: a lighteval-batch command, after installing the extras that it needs.

Both happen in one process, so a command with nothing to install starts no later than usual.
"""

import os
import shlex
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from lighteval_batch.cli.main import main

INSTALLED = Path(sys.prefix, "extras")  # the Makefile empties it when it installs anew
ENGINES = {"vllm", "sglang"}  # each pins its own torch, so they cannot stay beside other pins


def install(needed: set[str]) -> None:
    """Install the extras unless they are there, and then start this command again."""
    installed = set(INSTALLED.read_text().replace(",", " ").split())
    if needed <= installed:
        return
    extras = needed | (installed - ENGINES)
    names = ",".join(sorted(extras))
    command = [*shlex.split(os.environ["INSTALLER"]), "--editable", f".[{names}]"]
    if extras <= set(os.environ["LOCKED_EXTRAS"].split(",")):
        command += ["--constraint", "constraints.txt"]
    if code := subprocess.run(command).returncode:
        sys.exit(code)
    INSTALLED.write_text(names)
    os.execv(sys.executable, sys.orig_argv)  # since a library that is imported may have changed


def install_for(options: Namespace) -> None:
    from lighteval_batch.cli.extras import needed_extras, storage_extras
    from lighteval_batch.cli.targets import stdout_reserved, target_manifest

    install(storage_extras(options.target))
    with stdout_reserved():
        needed = needed_extras(target_manifest(options))
    install(needed)


if __name__ == "__main__":
    sys.exit(main(prepare=install_for))
