"""The fast path: a prefix tree and continuous batching, together in each forward pass."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lighteval_batch.backends.transformers.branches import Branch
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.logits import computed_only_at, output_at, score_choices
from lighteval_batch.backends.transformers.runner import Runner
from lighteval_batch.backends.transformers.sampling import advance
from lighteval_batch.backends.transformers.tree import attention
from lighteval_batch.backends.transformers.tree.memory import Memory
from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes
from lighteval_batch.backends.transformers.tree.scheduler import Scheduler, Step
from lighteval_batch.backends.transformers.tree.survey import Survey

# Without flash attention each prefix takes calls of its own, which cost a GPU as much as this.
_LEAST_SPARED_WITHOUT_FLASH = 32_768


class TreeRunner(Runner):
    def __init__(self, model: Any, limits: Limits, survey: Survey) -> None:
        if model.device.type == "cuda" and (model.dtype.itemsize > 2 or survey.caps_scores):
            limits = replace(limits, least_spared_tokens=_LEAST_SPARED_WITHOUT_FLASH)
        super().__init__(model, limits)
        self._token_bytes = survey.token_bytes
        # No later layer reads its output, so only the scored positions need it.
        mlps = [m for name, m in model.get_decoder().named_modules() if name.endswith(".mlp")]
        self._last_mlp = mlps[-1] if len(mlps) == survey.layers else torch.nn.Identity()
        self._start_empty()

    def run(self, source: Iterator[Sequence[Branch]]) -> None:
        with attention.attention_replaced(self._model, attention.NAME):
            super().run(source)

    def _start_empty(self) -> None:
        self._scheduler = Scheduler(self._queue, self._limits, self._token_bytes)
        self._memory = Memory()

    def _restart(self) -> None:
        self._queue.put_back(self._scheduler.running)
        self._start_empty()

    def _step(self) -> bool:
        if not (step := self._scheduler.next_step()):
            return False
        offset = int(step.running.counts.sum())  # the tree's nodes follow these tokens
        first_tokens = [offset + placement.outputs for placement in step.starting.values()]
        generating = np.concatenate([np.arange(offset), *first_tokens])
        scored = [(choice, offset + nodes) for choice, nodes in step.choices]
        wanted = np.unique(np.concatenate([generating, *(places for _, places in scored)]))
        logits = self._forward(step, wanted)
        score_choices(logits, [(c, np.searchsorted(wanted, places)) for c, places in scored])
        if len(step.starting) > 1 or scored:
            logits = logits[np.searchsorted(wanted, generating)]
        advance(logits, step.drafts | {generation: [] for generation in step.starting})
        del logits
        self._memory.apply(self._scheduler.finish(step), kept_nodes=step.tree.path_slots)
        return True

    def _forward(self, step: Step, wanted: Indexes) -> torch.Tensor:
        parts: list[attention.RowAttention | attention.TreeAttention] = []
        if step.drafts:
            parts.append(attention.RowAttention(self._memory, step.running, self._limits))
        if len(step.tree.tokens):
            parts.append(attention.TreeAttention(self._memory.tree, step.tree, self._limits))
        running = [token for g, draft in step.drafts.items() for token in (g.tokens[-1], *draft)]
        tokens = np.concatenate([np.array(running, np.int64), step.tree.tokens])
        inputs = np.stack([tokens, np.concatenate([part.positions for part in parts])])
        ids, positions = torch.from_numpy(inputs[:, None]).to(self._model.device)
        with computed_only_at(self._last_mlp, wanted):
            return output_at(
                self._model,
                wanted,
                input_ids=ids,
                position_ids=positions,
                use_cache=False,
                step_parts=parts,
                layer_numbers=itertools.count(),
            ).logits
