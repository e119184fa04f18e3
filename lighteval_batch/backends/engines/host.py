"""The engine's process. It leads a process group, which it ends when its worker is gone."""

import asyncio
import contextlib
import json
import os
import re
import signal
import sys
import threading
import traceback
from importlib import import_module
from typing import Any

from lighteval_batch.backends.engines.messages import Engine, RefusedError, Setup
from lighteval_batch.errors import InputError, describe, suggestion

SHUTDOWN_SECONDS = 5


class Host:
    """Starts the engine, passes it the worker's calls, and writes back its replies."""

    def __init__(self, calls: int, replies: int) -> None:
        self._calls, self._replies = os.fdopen(calls, "rb"), os.fdopen(replies, "w")
        self._engine: Engine | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def run(self) -> None:
        setup = Setup(**json.loads(self._calls.readline()))
        threading.Thread(target=self._listen, daemon=True).start()
        module = import_module(f"{__package__}.{setup.backend}_engine")
        try:
            self._engine = engine = module.start(setup)
        except InputError as error:
            self._reply({"bad_input": str(error)})
            return
        except Exception as error:
            unknown = re.search(r"nexpected keyword argument '(\w+)'", str(error))
            if unknown and unknown[1] in setup.arguments:
                hint = suggestion(unknown[1], module.argument_names())
                self._reply(
                    {"bad_input": f"{setup.backend} has no argument {unknown[1]!r}. {hint}"}
                )
            else:
                self._crash(error)
            return
        self._reply(dict(engine.ready))
        engine.loop.run_forever()

    def _listen(self) -> None:
        for line in self._calls:
            assert self._engine
            self._engine.loop.call_soon_threadsafe(self._start, json.loads(line))
        threading.Timer(SHUTDOWN_SECONDS, _end_group).start()
        try:
            if self._engine:
                self._engine.shutdown()
        finally:
            _end_group()

    def _start(self, call: dict[str, Any]) -> None:
        task = asyncio.create_task(self._answer(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, call: dict[str, Any]) -> None:
        assert self._engine
        engine, name = self._engine, call["name"]
        try:
            if "candidates" in call:
                self._reply({"name": name, **await engine.score(**call)})
            elif "decoding" in call:
                async for news in engine.generate(**call):
                    self._reply({"name": name, **news})
            elif "folder" in call:
                await engine.swap(call["folder"])
                self._reply({"name": name})
            else:
                await engine.abort(name)
        except RefusedError as error:
            self._reply({"name": name, "refused": str(error)})
        except Exception as error:
            self._crash(error)

    def _crash(self, error: Exception) -> None:
        if not self._replies.closed:
            traceback.print_exception(error)
            self._reply({"crash": describe(error)})
            self._replies.close()

    def _reply(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(BrokenPipeError, ValueError):  # nobody listens any more
            print(json.dumps(message), file=self._replies, flush=True)


def _end_group() -> None:
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    Host(*map(int, sys.argv[1:])).run()
