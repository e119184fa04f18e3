"""The path that shares nothing: padded batches through the model's own attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from lighteval_batch.backends.transformers.architectures import depends_on_length
from lighteval_batch.backends.transformers.branches import Branch, Choice, Generation
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.logits import as_tensor, output_at, score_in_rows
from lighteval_batch.backends.transformers.runner import Runner
from lighteval_batch.backends.transformers.sampling import advance
from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes

# A batch of generations may hold this many steps' worth of prompt tokens.
GENERATION_BATCH_FACTOR = 8


class PlainRunner(Runner):
    def __init__(self, model: Any, limits: Limits, *, pads_left: bool) -> None:
        super().__init__(model, limits)
        model.generation_config = GenerationConfig()  # no default of the checkpoint's may apply
        self._pads_right = not depends_on_length(model.config)
        self._pads_left = self._pads_right and pads_left

    def _step(self) -> bool:
        batch = self._take_batch()
        if choices := [branch for branch in batch if isinstance(branch, Choice)]:
            self._score(choices)
        elif generations := [branch for branch in batch if isinstance(branch, Generation)]:
            self._generate(generations)
        self._queue.drop_finished()
        return bool(batch)

    def _take_batch(self) -> list[Branch]:
        batch: list[Branch] = []
        sequences: set[bytes] = set()
        lengths: set[int] = set()
        budgets: set[int] = set()
        for branch in self._queue.branches():
            inputs = branch.inputs
            sequences.add(inputs.tobytes())
            lengths.add(len(inputs))
            if isinstance(branch, Choice):
                rows, tokens, pads = len(sequences), self._limits.step_tokens, self._pads_right
            else:
                # A batch ends with its least budget, and its other rows are then read again.
                budgets.add(branch.decoding.max_new_tokens - len(branch.tokens))
                if max(budgets) > 2 * min(budgets):
                    break
                rows, pads = len(batch) + 1, self._pads_left
                tokens = self._limits.step_tokens * GENERATION_BATCH_FACTOR
            fits = rows == 1 or (rows <= self._limits.rows and rows * max(lengths) <= tokens)
            if batch and not (
                type(branch) is type(batch[0]) and fits and (pads or len(lengths) == 1)
            ):
                break
            batch.append(branch)
        return batch

    def _score(self, choices: list[Choice]) -> None:
        def forward(_: object, tokens: np.ndarray, wanted: Indexes) -> Tensor:
            ids = as_tensor(tokens, self._model)
            return output_at(self._model, wanted, input_ids=ids, use_cache=False).logits

        score_in_rows(choices, forward, 0, self._limits)

    def _generate(self, generations: list[Generation]) -> None:
        """`generate` keeps the model's state; the tokens are picked here, as on the fast path."""
        prompts = [generation.inputs for generation in generations]
        width = max(map(len, prompts))
        for generation, prompt in zip(generations, prompts, strict=True):
            generation.delivery.padding = width - len(prompt)

        def pick(_: Tensor, logits: Tensor) -> Tensor:
            rows = [row for row, generation in enumerate(generations) if not generation.done]
            advance(logits[rows], {generations[row]: [] for row in rows})
            tokens = torch.tensor([[g.tokens[-1]] for g in generations], device=logits.device)
            return torch.full_like(logits, -torch.inf).scatter_(1, tokens, 0)

        def finished(tokens: Tensor, *_: object, **__: object) -> Tensor:
            return torch.tensor([g.done for g in generations], device=tokens.device)

        self._model.generate(
            self._tensor([np.pad(prompt, (width - len(prompt), 0)) for prompt in prompts]),
            attention_mask=self._tensor([np.arange(width) >= width - len(p) for p in prompts]),
            # Finished rows step on with the rest, and must not pass the model's last position.
            max_new_tokens=min(g.decoding.max_new_tokens - len(g.tokens) for g in generations),
            logits_processor=[pick],
            stopping_criteria=[finished],
        )

    def _tensor(self, rows: Sequence[np.ndarray]) -> Tensor:
        return as_tensor(np.stack(rows), self._model)
