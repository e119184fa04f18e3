"""The path for models that the tree cannot serve: a prefix is read once, and its cache copied.

It needs nothing but the model's own forward pass and cache, so recurrent layers work too. Their
state would take in any padding after a prefix, so all rows of a batch read equally many tokens.
"""

import copy
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lighteval_batch.backends.transformers.branches import Branch, Choice, Generation
from lighteval_batch.backends.transformers.chunks import chunks_fitted
from lighteval_batch.backends.transformers.forks import (
    Fork,
    Stem,
    batches,
    plan_forks,
    split_at_gaps,
)
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.logits import as_tensor, output_at, score_in_rows
from lighteval_batch.backends.transformers.runner import Runner
from lighteval_batch.backends.transformers.sampling import advance
from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes

# So many batches' worth of branches are searched for shared prefixes at once.
_BATCHES_AT_ONCE = {Choice: 16, Generation: 2}
_RECURRENT_STATES = "conv_states", "recurrent_states"
_NO_LOGITS = np.zeros(1, np.int64)  # an output layer needs one position


@dataclass
class _State:
    """What a model remembers of some rows of equal length."""

    model: Any
    cache: dict[str, Any] = field(default_factory=dict)  # under the model's name for it
    length: int = 0
    padding: Indexes | None = None  # at the start of each row

    def forked(self, rows: Sequence[int]) -> Self:
        """A copy with these rows, which may repeat."""
        fork = replace(self, cache=copy.deepcopy(self.cache))
        fork.keep(rows)
        return fork

    def keep(self, rows: Sequence[int]) -> None:
        for cache in self.cache.values():
            cache.reorder_cache(as_tensor(np.array(rows), self.model))
        if self.padding is not None:
            self.padding = self.padding[rows]

    def tensors(self, kind: str) -> list[Tensor]:
        layers = (layer for cache in self.cache.values() for layer in getattr(cache, "layers", ()))
        found = (getattr(layer, kind, None) for layer in layers)
        return [leaf for leaf in tree_leaves(list(found)) if leaf is not None and leaf.numel()]

    def read(self, tokens: np.ndarray, wanted: Indexes) -> Tensor:
        """Go on with these tokens. The logits are those at the wanted places of all rows."""
        inputs, end = {"input_ids": tokens}, self.length + tokens.shape[1]
        padding = np.zeros(len(tokens), int) if self.padding is None else self.padding
        if padding.any():
            inputs["attention_mask"] = np.arange(end) >= padding[:, None]
        if _takes_positions(self.model):
            inputs["position_ids"] = np.maximum(np.arange(self.length, end) - padding[:, None], 0)
        tensors = {name: as_tensor(array, self.model) for name, array in inputs.items()}
        output = output_at(self.model, wanted, **tensors, **self.cache, use_cache=True)
        [name] = (name for name, value in output.items() if hasattr(value, "reorder_cache"))
        self.cache, self.length = {name: output[name]}, end
        return output.logits


def goes_on_from_states(model: Any) -> bool:
    """Whether several tokens at once start from a recurrent layer's state, as a single one does.

    A state of NaN shows it in any dtype, where rounding could hide a small error.
    """
    tokens, state = np.arange(2, 5)[None], _State(model)
    state.read(tokens, _NO_LOGITS)
    for kind in _RECURRENT_STATES:
        fork = state.forked([0])
        for tensor in (tensors := fork.tensors(kind)):
            tensor.fill_(math.nan)
        if tensors and not fork.read(tokens, _NO_LOGITS).isnan().any():
            return False
    return True


def ignores_padding(model: Any) -> bool:
    """Whether masked tokens shift no position, and leave each recurrent layer's state at zero."""
    state = _State(model, padding=np.array([3, 0]))
    state.read(np.tile(np.arange(2, 5), (2, 1)), _NO_LOGITS)
    states = [tensor for kind in _RECURRENT_STATES for tensor in state.tensors(kind)]
    return not any(tensor[0].any() for tensor in states) if states else _takes_positions(model)


def _takes_positions(model: Any) -> bool:
    return "position_ids" in inspect.signature(model.forward).parameters


class ForkRunner(Runner):
    def __init__(self, model: Any, limits: Limits, *, pads_left: bool) -> None:
        """`pads_left` says that the model ignores masked tokens at the start of a row."""
        super().__init__(model, limits)
        self._pads_left = pads_left

    def run(self, source: Iterator[Sequence[Branch]]) -> None:
        with chunks_fitted(self._model):
            super().run(source)

    def _step(self) -> bool:
        if not (first := next(self._queue.branches(), None)):
            return False
        kind, limits = type(first), self._limits
        count = 1 if limits.is_smallest else _BATCHES_AT_ONCE[kind] * limits.rows
        alike = takewhile(lambda branch: type(branch) is kind, self._queue.branches())
        root = plan_forks(list(islice(alike, count)), limits.pass_tokens * 4)
        self._answer(root, _State(self._model))
        self._queue.drop_finished()
        return True

    def _answer(self, fork: Fork, state: _State) -> None:
        """Answer all that begins with this prefix, from a state that has read a part of it."""
        while True:
            self._read(state, fork.tokens[None, state.length :])
            for batch in batches(fork.stems, self._limits.rows, self._limits.cached_tokens):
                if isinstance(batch[0].branches[0], Choice):
                    self._score(batch, state)
                else:
                    self._generate(batch, state)
            if not fork.forks:
                return
            # The largest takes the state itself, so few copies live at once however deep forks go.
            *smaller, fork = sorted(fork.forks, key=lambda longer: longer.size)
            for longer in smaller:
                self._answer(longer, state.forked([0]))

    def _read(self, state: _State, tokens: np.ndarray) -> None:
        width = max(self._limits.step_tokens // len(tokens), 1)
        for start in range(0, tokens.shape[1], width):
            state.read(tokens[:, start : start + width], _NO_LOGITS)

    def _read_in_step(self, stems: list[Stem], prefix: _State) -> _State:
        """A row for each stem, as far as the shortest goes."""
        state, shortest = prefix.forked([0] * len(stems)), len(stems[0].tokens)
        self._read(state, np.stack([stem.tokens[prefix.length : shortest] for stem in stems]))
        return state

    def _score(self, stems: list[Stem], prefix: _State) -> None:
        choices = [b for stem in stems for b in stem.branches if isinstance(b, Choice)]
        extra_rows = len({choice.row_key for choice in choices}) - len(stems)
        spared = extra_rows * (len(stems[0].tokens) - prefix.length)
        if spared > self._limits.pass_tokens:
            state = self._read_in_step(stems, prefix)
            rows = {branch: row for row, stem in enumerate(stems) for branch in stem.branches}
        else:
            state, rows = prefix, dict.fromkeys(choices, 0)

        def forward(firsts: list[Choice], tokens: np.ndarray, wanted: Indexes) -> Tensor:
            return state.forked([rows[choice] for choice in firsts]).read(tokens, wanted)

        score_in_rows(choices, forward, state.length, self._limits)

    def _generate(self, stems: list[Stem], prefix: _State) -> None:
        """A row with more of its prompt to read takes a token of it while the others generate."""
        lengths = np.array([len(stem.tokens) for stem in stems])
        extra_passes = int(np.ptp(lengths))
        is_cheaper = extra_passes * self._limits.pass_tokens > len(stems) * prefix.length
        if self._pads_left and is_cheaper and extra_passes > 1:
            state = _State(self._model, padding=(padding := lengths[-1] - lengths))
            padded = np.stack(
                [np.pad(s.tokens, (n, 0)) for s, n in zip(stems, padding.tolist(), strict=True)]
            )
            # Recurrent layers heed the mask only in a first pass, and one of several tokens.
            state.read(padded[:, :extra_passes], _NO_LOGITS)
            self._read(state, padded[:, extra_passes:])
        elif len(groups := split_at_gaps(stems)) > 1:
            for group in groups:
                self._generate(group, prefix)
            return
        else:
            state, lengths[:] = self._read_in_step(stems, prefix), lengths[0]
        rows, unread = [], {}
        for row, stem in enumerate(stems):
            for branch in stem.branches:
                assert isinstance(branch, Generation)
                rows.append(row)
                branch.delivery.padding = 0 if state.padding is None else int(state.padding[row])
                unread[branch] = branch.inputs[lengths[row] :].tolist()[::-1]
        state.keep(rows)
        while unread:
            tokens = np.array([[rest.pop()] for rest in unread.values()])
            ready = {g: row for row, (g, rest) in enumerate(unread.items()) if not rest}
            logits = state.read(tokens, np.array(list(ready.values())) if ready else _NO_LOGITS)
            advance(logits, {generation: [] for generation in ready})
            for generation in ready:
                unread[generation].append(generation.tokens[-1])
            running = [row for row, generation in enumerate(unread) if not generation.done]
            if 0 < len(running) < len(unread):
                state.keep(running)
            unread = {g: rest for g, rest in unread.items() if not g.done}
