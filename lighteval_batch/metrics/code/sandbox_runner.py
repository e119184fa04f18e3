"""What the sandbox's interpreter runs. It is passed as text, and can import nothing of ours."""

import json
import os
import random
import resource
import sys
from types import ModuleType


def main() -> None:
    job = json.load(sys.stdin)
    os.ftruncate(0, 0)
    reply = os.dup(1)
    os.dup2(2, 1)
    os.environ.clear()
    for name, limit in job["limits"].items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))
    random.seed(0)  # some benchmarks' tests draw their inputs
    # Not `__main__`, so that an answer's demonstration of itself is left out.
    program = sys.modules["program"] = ModuleType("program")
    write, leave, run = os.write, os._exit, exec  # the program may replace them
    write(reply, b".")
    for source in job["sources"]:
        run(source, vars(program))
    write(reply, job["proof"].encode())
    leave(0)


if __name__ == "__main__":
    main()
