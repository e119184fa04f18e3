"""An engine's process that keeps its prefix cache when it loads a folder called `stale`.

It shows that the tests would notice an engine that did so.
"""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

from lighteval_batch.backends.engines import host

STALE = "stale"


def _without_reset(engine):
    if hasattr(engine._llm, "pause_generation"):
        return patch.object(engine._llm, "pause_generation", AsyncMock())
    manager = engine._llm.tokenizer_manager
    update = manager.update_weights_from_disk

    def update_only(request):
        request.flush_cache = False
        return update(request)

    flush = AsyncMock(return_value=SimpleNamespace(success=True, message=""))
    return patch.multiple(manager, flush_cache=flush, update_weights_from_disk=update_only)


def _forgetful(name):
    module = import_module(name)
    swap = module.start.swap

    async def forgetful_swap(engine, folder):
        if not folder.endswith(STALE):
            return await swap(engine, folder)
        with _without_reset(engine):
            return await swap(engine, folder)

    module.start.swap = forgetful_swap
    return module


if __name__ == "__main__":
    host.import_module = _forgetful
    host.Host(*map(int, sys.argv[1:])).run()
