"""Keeps vLLM or SGLang fed with calls, in an order that hits its prefix cache."""

import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any, Self

import tenacity

from lighteval_batch.backends.engines.calls import Call, GenerateCall, PrefixOwners, calls_of
from lighteval_batch.backends.engines.fit import longest_short, only_factors
from lighteval_batch.backends.engines.hybrids import caches_prefixes, default_arguments
from lighteval_batch.backends.engines.messages import Setup
from lighteval_batch.backends.engines.process import EngineError, EngineProcess
from lighteval_batch.backends.engines.saved_states import SavedStates, mark_branches
from lighteval_batch.backends.engines.swaps import Mould
from lighteval_batch.backends.protocol import Deliver, Delivery
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Request

logger = logging.getLogger(__name__)

DEFAULT_BATCH_SIZE = 256
MAX_BACKLOG_TOKENS = 16_384
# The room in the engine's cache that a long generation is expected to take.
EXPECTED_NEW_TOKENS = 2048
# A smaller window would save no memory worth having.
MIN_WINDOW = 2048
# So many calls may wait for a LongRoPE model's other factors before the engine is started anew.
MAX_SET_ASIDE = 4096
# A hybrid's requests are taken so many at a time, to see where they part before any is sent.
READ_AHEAD = 64
# Fewer if they generate so many tokens, which another replica may have time for.
READ_AHEAD_NEW_TOKENS = 4096
_SWAP = "swap"
_UNIT_REFUSED = re.compile(r"prefix.match.unit|Prefix caching every")


class EngineBackend:
    """The backend for vLLM and SGLang, which run in a process of their own."""

    def __init__(self, setup: Setup, config: EngineModelConfig, files: ModelFiles) -> None:
        self._become(setup, config, files)
        self._mould = Mould.of(setup, files)  # now, since a trainer may delete the checkpoint
        self._longest_short = longest_short(config, files) or sys.maxsize
        self._saves_states = caches_prefixes(config) and files.has_recurrent_layers()
        self._start_engine(is_for_long=False)
        self._max_open = setup.batch_size + setup.batch_size // 2 + 1
        self._set_aside: list[Call] = []
        self._names = (f"{number}." for number in count())  # SGLang aborts by a name's prefix
        self._sent: dict[str, Call] = {}
        self._open = self._backlog_tokens = self._expected_tokens = 0
        self.prompt_tokens = self.cached_tokens = 0
        self._is_idle = True

    @classmethod
    def load(
        cls, config: EngineModelConfig, files: ModelFiles, positions: int | None = None
    ) -> Self:
        return cls(setup_of(config, files, positions), config, files)

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        due: deque[Call] = deque()
        self._is_idle = False
        while True:
            while self._has_room() and (due := due or self._next_calls(requests, deliver)):
                self._admit(due.popleft())
            if self._open:
                self._handle(self._process.receive(self._config.stall_timeout, "stall_timeout"))
            elif self._set_aside:
                logger.info("%s starts anew, with the model's other rotary factors.", self.engine)
                self._process.close()
                self._start_engine(is_for_long=not self._is_for_long)
                due, self._set_aside = deque(self._set_aside), []
            else:
                self._is_idle = True
                return

    def is_ready_for(self, positions: int | None) -> bool:
        has_window = _window(self._files, positions) <= self._setup.window
        return self._is_idle and self._process.is_running() and has_window

    def swap(self, config: ModelConfig, files: ModelFiles) -> bool:
        assert isinstance(config, EngineModelConfig)
        setup = replace(setup_of(config, files, None), window=self._setup.window)
        if not self._mould or self._mould != Mould.of(setup, files):
            return False
        self._process.send({"name": _SWAP, "folder": setup.adapter or setup.weights})
        timeout = config.start_timeout
        while (
            self._process.receive(timeout, "start_timeout", log_is_progress=True)["name"] != _SWAP
        ):
            pass  # tokens that were under way when a call was aborted
        self._become(setup, config, files)
        self._forget_prefixes()
        return True

    def close(self) -> None:
        self._is_idle = False
        self._process.close()
        if self.prompt_tokens:
            logger.info(
                "%s computed %d prompt tokens, and read %d from its prefix cache.",
                *(self.engine, self.prompt_tokens - self.cached_tokens, self.cached_tokens),
            )

    def _become(self, setup: Setup, config: EngineModelConfig, files: ModelFiles) -> None:
        self._setup, self._config = setup, config
        self._files = files  # files that were staged from a URL last as long as this
        self._rules = StopRules(files.tokenizer, files.end_tokens(), config)

    def _next_calls(self, requests: Iterator[Request], deliver: Deliver) -> deque[Call]:
        if len(self._set_aside) >= MAX_SET_ASIDE:
            return deque()
        calls: list[Call] = []
        for request in islice(requests, READ_AHEAD if self._saves_states else 1):
            calls += calls_of(Delivery(request, deliver), self._rules, self._longest_short)
            if request.decoding and sum(map(_expected_tokens, calls)) >= READ_AHEAD_NEW_TOKENS:
                break
        if self._saves_states:
            mark_branches(calls)
        return deque(calls)

    def _start_engine(self, *, is_for_long: bool) -> None:
        setup = self._setup
        if self._longest_short < sys.maxsize:
            changes = only_factors(self._files, "long" if is_for_long else "short")
            window = setup.window if is_for_long else min(setup.window, self._longest_short + 1)
            setup = replace(setup, window=window, config_changes=changes)
        self._process, ready = self._started(setup)
        self.engine, self.device = ready["engine"], ready["device"]
        self._is_for_long, self._cache_tokens = is_for_long, ready["cache_tokens"]
        self._ready = ready
        self._forget_prefixes()

    def _forget_prefixes(self) -> None:
        self._owners: PrefixOwners | SavedStates = PrefixOwners()
        if self._saves_states:
            self._owners = SavedStates(self._ready["state_step"], self._ready["state_overhang"])

    def _started(self, setup: Setup) -> tuple[EngineProcess, dict[str, Any]]:
        """Starts the engine, and again with only the user's arguments if it refuses a default."""
        own, timeout = self._config.engine_arguments, self._config.start_timeout
        try:
            return _start(setup, timeout)
        except EngineError as error:
            if setup.arguments == own or not _UNIT_REFUSED.search(str(error)):
                raise
        logger.warning("vLLM starts anew: for this model it can reuse only whole blocks.")
        return _start(replace(setup, arguments=own), timeout)

    def _has_room(self) -> bool:
        """Tells whether the engine is to get another call.

        More would only keep work from other replicas, and push prefixes out of the cache.
        """
        return self._open < 2 or (
            self._open < self._max_open
            and self._backlog_tokens < min(MAX_BACKLOG_TOKENS, self._cache_tokens // 4)
            and self._expected_tokens < self._cache_tokens
        )

    def _admit(self, call: Call) -> None:
        if (len(call.tokens) > self._longest_short) != self._is_for_long:
            self._set_aside.append(call)
            return
        for placed, leader in self._owners.place(call):
            self._open += 1
            self._backlog_tokens += placed.new_tokens
            self._expected_tokens += _expected_tokens(placed)
            if leader and not leader.is_read:
                leader.followers.append(placed)
            else:
                self._send(placed)

    def _send(self, call: Call) -> None:
        name = next(self._names)
        self._sent[name] = call
        self._process.send({"name": name, "tokens": call.tokens.tolist()} | call.message())

    def _handle(self, reply: dict[str, Any]) -> None:
        name = reply["name"]
        if not (call := self._sent.get(name)):
            return  # tokens that were under way when it was aborted
        if not call.is_read:
            self._mark_read(call, reply.get("cached", 0))
        if "refused" in reply:
            call.delivery.fail(f"{self.engine} refused the request: {reply['refused']}")
        elif not call.record(reply):
            return
        if "finish" in reply and not reply["finish"]:
            self._process.send({"name": name})
        del self._sent[name]
        self._open -= 1
        self._expected_tokens -= _expected_tokens(call)
        if rest := call.rest():
            self._admit(rest)

    def _mark_read(self, call: Call, cached: int) -> None:
        call.is_read = True
        self._backlog_tokens -= call.new_tokens
        self.prompt_tokens += len(call.tokens)
        self.cached_tokens += cached
        for follower in call.followers:
            self._send(follower)
        call.followers.clear()


def _expected_tokens(call: Call) -> int:
    if not isinstance(call, GenerateCall):
        return 0
    return min(call.decoding.max_new_tokens, EXPECTED_NEW_TOKENS)


def setup_of(config: EngineModelConfig, files: ModelFiles, positions: int | None) -> Setup:
    """Returns what an engine's process needs to start.

    vLLM refuses to start unless its cache holds a whole window, so that is kept small.
    """
    return Setup(
        backend=config.BACKEND,
        weights=os.fspath(files.weights.local_folder(weights=True)),
        tokenizer=os.fspath(files.tokenizer_files.local_folder(weights=False)),
        adapter=os.fspath(files.adapter.local_folder(weights=True)) if files.adapter else None,
        dtype=config.dtype,
        device=config.device,
        window=_window(files, positions),
        config_changes={},
        tp_size=config.tp_size,
        pp_size=config.pp_size,
        batch_size=config.batch_size or DEFAULT_BATCH_SIZE,
        trust_remote_code=config.trust_remote_code,
        end_tokens=sorted(files.end_tokens()),
        arguments=default_arguments(config, files) | config.engine_arguments,
    )


def _window(files: ModelFiles, positions: int | None) -> int:
    return min(files.window(), max(positions, MIN_WINDOW)) if positions else files.window()


def _is_port_clash(error: BaseException) -> bool:
    return isinstance(error, EngineError) and "address already in use" in str(error).lower()


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_port_clash),
    stop=tenacity.stop_after_attempt(3),
    reraise=True,
)
def _start(setup: Setup, timeout: float) -> tuple[EngineProcess, dict[str, Any]]:
    process = EngineProcess(setup)
    try:
        return process, process.receive(timeout, "start_timeout", log_is_progress=True)
    except BaseException:
        process.close(grace_seconds=0)
        raise
