"""Writes our code's deprecation warnings to a file, in every Python that a test starts.

They are recorded and not raised, since an `except`, a thread or a child could swallow an error.
"""

import os
import warnings

LOG_VARIABLE = "LIGHTEVAL_BATCH_TEST_DEPRECATIONS"
_PACKAGES = "lighteval_batch", "tests", "benchmarks", "schema"
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_FOLDERS = tuple(os.path.join(_ROOT, package, "") for package in _PACKAGES)
# Python blames this one on multiprocessing's line, whoever asked for the fork.
_FORK_WITH_THREADS = "is multi-threaded, use of fork"


def record(message: object, category: type[Warning], filename: str, line: int, test: str) -> None:
    names = " ".join(kind.__name__ for kind in category.__mro__)
    is_deprecation = "Deprecat" in names or "FutureWarning" in names
    is_ours = os.path.abspath(filename).startswith(_FOLDERS) or _FORK_WITH_THREADS in str(message)
    if is_deprecation and is_ours:
        with open(os.environ[LOG_VARIABLE], "a", encoding="utf-8") as log:
            print(f"{filename}:{line}: {category.__name__}: {str(message)!r} {test}", file=log)


def _watch() -> None:
    show = warnings.showwarning

    def record_and_show(message, category, filename, line, *others):
        record(message, category, filename, line, os.environ.get("PYTEST_CURRENT_TEST", ""))
        show(message, category, filename, line, *others)

    warnings.showwarning = record_and_show
    for hidden in DeprecationWarning, PendingDeprecationWarning:
        warnings.filterwarnings("default", category=hidden, module=rf"({'|'.join(_PACKAGES)})\b")
    warnings.filterwarnings("default", f".*{_FORK_WITH_THREADS}")


if __name__ == "sitecustomize" and LOG_VARIABLE in os.environ:
    _watch()
