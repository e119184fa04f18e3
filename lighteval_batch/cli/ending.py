"""Ends the command's process without Python's last search for reference cycles.

With torch loaded, that search takes a second or more, to free memory that is about to go anyway.
"""

import atexit
import contextlib
import gc
import io
import os
import sys

_BUFFERED_FILES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_STDERR_NAMES = "stderr", "__stderr__"  # Python goes back to the second as it ends
_INSTALLED = sys.prefix, sys.base_prefix


def end_quickly() -> None:
    """Has the process skip its last search for cycles when it ends.

    Call it before the libraries are imported, so that their exit handlers run first.
    """
    atexit.unregister(_skip_last_collection)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    _flush_files()
    _keep_users_modules()
    gc.freeze()
    if "triton" in sys.modules:
        _mute_native_code()


def _flush_files() -> None:
    """Flushes every open file, since one that a cycle holds will not be closed."""
    for file in [found for found in gc.get_objects() if type(found) in _BUFFERED_FILES]:
        with contextlib.suppress(OSError, ValueError):
            if file.writable():
                file.flush()


def _keep_users_modules() -> None:
    """Keeps a reference to each module that is not installed, such as a task's.

    Python clears the globals of a module that is still held, which closes a task's files.
    """
    kept: list[object] = [
        module
        for module in list(sys.modules.values())
        if type(module) is type(sys)
        and not (vars(module).get("__file__") or sys.prefix).startswith(_INSTALLED)
    ]
    kept.append(kept)


def _mute_native_code() -> None:
    """Sends what native code writes on stderr to nowhere.

    Triton's bindings would list what was not collected as leaks, and have no switch for that.
    Python's own messages still reach the terminal.
    """
    with contextlib.suppress(OSError):  # the command may have been started without stderr
        stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace", closefd=False)
        for name in [name for name in _STDERR_NAMES if getattr(sys, name) is sys.__stderr__]:
            setattr(sys, name, stderr)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
