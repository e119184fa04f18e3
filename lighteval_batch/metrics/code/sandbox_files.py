"""All that a sandbox sees of the host: Python, its standard library and what those link to."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from lighteval_batch.errors import InputError

# Places of their own, since pyenv, uv and conda keep the originals in the home folder.
PYTHON = "/python/bin/python"
_LIBRARIES = "/python/shared"
_LINKED = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", re.MULTILINE)


@cache
def interpreter_options() -> tuple[str, ...]:
    """For bubblewrap. A virtual environment leads to the interpreter that it was made from."""
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    standard = Path(os.__file__).resolve().parent
    inside = f"/python/{sys.platlibdir}/{standard.name}"
    mounts = {PYTHON: str(executable), inside: str(standard)}
    mounts |= _shared_libraries([executable, *standard.glob("lib-dynload/*.so")])
    options = [word for place, path in mounts.items() for word in ("--ro-bind", path, place)]
    for packages in standard.glob("*-packages"):
        if not packages.is_symlink():  # a link leads nowhere inside
            hidden = f"{inside}/{packages.name}"
            options += ["--tmpfs", hidden, "--remount-ro", hidden]
    options += ["--setenv", "PYTHONHOME", "/python", "--setenv", "LD_LIBRARY_PATH", _LIBRARIES]
    return tuple(options)


def _shared_libraries(binaries: list[Path]) -> dict[str, str]:
    try:
        listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise InputError(
            "The sandbox for generated code finds Python's libraries with ldd, which is not on "
            "the PATH. Install it: apt-get install libc-bin."
        ) from error
    # The loader is listed by its path alone, and must keep that.
    found = _LINKED.findall(listing.stdout)
    return {os.path.join(_LIBRARIES, name or path): path for name, path in found}
