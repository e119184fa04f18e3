"""LLM evaluation as a batch job.

`__init__.pyi` lists the public names. Each is imported on first use, so that a command starts fast.
"""

from functools import cache
from importlib import import_module


@cache
def _homes() -> dict[str, str]:
    """Returns the module that defines each public name."""
    import ast
    from pathlib import Path

    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    return {alias.name: str(line.module) for line in imports for alias in line.names}


def __getattr__(name: str) -> object:
    if name == "__all__":
        # Task files use `import *`, and the callback's base class would bring them torch.
        return [public for public in _homes() if public != "EvaluationCallback"]
    if name not in _homes():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_homes()[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_homes()]
