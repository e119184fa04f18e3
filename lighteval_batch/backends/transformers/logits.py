"""Logits only where they are wanted, and the log-probabilities of given tokens."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lighteval_batch.backends.transformers.branches import Choice
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.tree.memory import OnDevices
from lighteval_batch.backends.transformers.tree.prefix_tree import Indexes

# Logits are summed so many rows at a time, or a second copy of them all would be the peak.
_CPU_ROWS, _GPU_ROWS = 32, 1024


def as_tensor(array: np.ndarray, model: Any) -> Tensor:
    return torch.from_numpy(array.astype(np.int64)).to(model.device, non_blocking=True)


def output_at(model: Any, positions: Indexes, **inputs: Any) -> Any:
    """Run the model, and its output layer only at these positions of the flattened batch."""
    index, selected = as_tensor(positions, model), False

    def select(_: object, arguments: tuple[Tensor]) -> Tensor | None:
        nonlocal selected
        if not (selected := arguments[0].dim() == 3):
            return None
        return arguments[0].flatten(0, 1)[index.to(arguments[0].device)][None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        output = model(**inputs)
    logits = output.logits.flatten(0, 1)
    # Some models multiply by the output layer's weight without calling the layer.
    output.logits = logits if selected else logits[index]
    return output


@contextmanager
def computed_only_at(module: nn.Module, positions: Indexes) -> Iterator[None]:
    """Run a module that treats each token alone only at these positions. Elsewhere it gives 0."""
    index = OnDevices(positions if len(positions) else np.zeros(1, np.int64))  # experts need one
    shapes = []

    def select(_: object, arguments: tuple[Tensor]) -> Tensor:
        shapes.append(arguments[0].shape)
        return arguments[0].index_select(1, index.to(arguments[0].device))

    def spread(_: object, __: object, output: Any) -> Any:
        computed, *others = output if isinstance(output, tuple) else (output,)
        whole = computed.new_zeros(shapes.pop()).index_copy_(1, index.to(computed.device), computed)
        return (whole, *others) if others else whole

    with module.register_forward_pre_hook(select), module.register_forward_hook(spread):
        yield


def score_in_rows(
    choices: Sequence[Choice],
    forward: Callable[[list[Choice], np.ndarray, Indexes], Tensor],
    start: int,
    limits: Limits,
) -> None:
    """Score choices in batches of rows that are padded on the right, which needs no mask.

    `forward` gets a choice of each row, the rows from position `start` on, and the places whose
    logits are wanted.
    """
    by_row = defaultdict(list)
    for choice in sorted(choices, key=lambda choice: -len(choice.inputs)):
        by_row[choice.row_key].append(choice)
    rows = list(by_row.values())
    while rows:
        width = len(rows[0][0].inputs) - start
        fitting = rows[: max(limits.step_tokens // width, 1)]
        count = _batch_size([len(sharing[0].inputs) for sharing in fitting], limits.pass_tokens)
        batch, rows, places = rows[:count], rows[count:], {}
        tokens = np.zeros((len(batch), width), np.int64)
        for row, sharing in enumerate(batch):
            inputs = sharing[0].inputs
            tokens[row, : len(inputs) - start] = inputs[start:]
            for choice in sharing:
                places[choice] = row * width - start + np.arange(choice.cursor, len(inputs))
                choice.delivery.padding = max(choice.delivery.padding, width + start - len(inputs))
        wanted = np.unique(np.concatenate(list(places.values())))
        logits = forward([sharing[0] for sharing in batch], tokens, wanted)
        score_choices(logits, [(c, np.searchsorted(wanted, at)) for c, at in places.items()])


def _batch_size(lengths: list[int], pass_tokens: int) -> int:
    """How many of these ever shorter rows to take: not those whose padding costs another pass."""
    spared = (lengths[0] - np.array(lengths)) * np.arange(len(lengths), 0, -1)
    if spared[cut := int(spared.argmax())] <= pass_tokens:
        return len(lengths)
    return _batch_size(lengths[:cut], pass_tokens)


def score_choices(logits: Tensor, wanted: Sequence[tuple[Choice, Indexes]]) -> None:
    """Record each choice's next tokens, from the given rows of the logits."""
    if not wanted:
        return
    targets = [choice.next_targets(len(rows)) for choice, rows in wanted]
    pairs = np.stack([np.concatenate([rows for _, rows in wanted]), np.concatenate(targets)])
    rows, tokens = torch.from_numpy(pairs).to(logits.device, non_blocking=True)
    # In half precision, sums of log-probabilities round to ties.
    pieces = logits.split(_CPU_ROWS if logits.is_cpu else _GPU_ROWS)
    best_logprobs = torch.cat([p.log_softmax(-1, dtype=torch.float32).amax(-1) for p in pieces])
    best_logits, best_tokens = logits.max(-1)
    logprobs = (logits[rows, tokens].float() - best_logits[rows] + best_logprobs[rows]).tolist()
    is_best = (best_tokens[rows] == tokens).tolist()
    start = 0
    for choice, choice_rows in wanted:
        end = start + len(choice_rows)
        choice.record(logprobs[start:end], all(is_best[start:end]))
        start = end
