"""Fuzz one parser with atheris: `python -m tests.fuzz {model_args,task_specs,overrides} SECONDS`.

Any exception but InputError ends the run, and its input is printed.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lighteval_batch"]):
    from lighteval_batch.errors import InputError
    from tests.fuzz import parsers


def main(name, seconds):
    parse = getattr(parsers, name)

    def try_one(content):
        with contextlib.suppress(InputError):
            parse(os.fsdecode(content))  # as a command line's bytes are decoded

    # The corpus and any crash stay here, and names in the inputs are looked for here.
    os.environ["HOME"] = folder = tempfile.mkdtemp(prefix="fuzz-")
    os.chdir(folder)
    for index, example in enumerate(parsers.EXAMPLES[parse]):
        Path(str(index)).write_text(example)
    options = [f"-max_total_time={int(seconds)}", "-max_len=400", "-timeout=10", "-seed=1"]
    atheris.Setup([sys.argv[0], folder, *options], try_one)
    atheris.Fuzz()


main(*sys.argv[1:])
