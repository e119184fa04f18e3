"""Picks the next token of each generation."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from lighteval_batch.backends.transformers.jobs import Generation

# Spreads the steps of one generation over the space of seeds.
_STEP_STRIDE = 0x9E3779B97F4A7C15


def advance(logits: Tensor, generations: Sequence[Generation]) -> None:
    """Give each generation one more token, from its row of the logits."""
    if not generations:
        return
    scores = logits.to(torch.float32, copy=True)
    sampled = defaultdict(list)
    for row, generation in enumerate(generations):
        _penalize(scores, row, generation)
        decoding = generation.decoding
        if decoding.temperature:
            filters = decoding.temperature, decoding.top_k, decoding.top_p, decoding.min_p
            sampled[filters].append(row)
    for filters, rows in sampled.items():
        noise = _gumbel_noise([generations[row] for row in rows], scores)
        scores[rows] = _filtered(scores[rows], *filters) + noise
    tokens = scores.argmax(-1, keepdim=True)
    logprobs = logits.log_softmax(-1, dtype=torch.float32).gather(1, tokens)
    for generation, [token], [logprob] in zip(
        generations, tokens.tolist(), logprobs.tolist(), strict=True
    ):
        generation.record(token, logprob)


def _penalize(scores: Tensor, row: int, generation: Generation) -> None:
    decoding = generation.decoding
    if (penalty := decoding.repetition_penalty) != 1:
        seen = torch.from_numpy(generation.inputs).to(scores.device, torch.long)
        before = scores[row, seen]
        scores[row, seen] = torch.where(before > 0, before / penalty, before * penalty)
    if generation.tokens and (decoding.frequency_penalty or decoding.presence_penalty):
        tokens, counts = torch.tensor(generation.tokens).unique(return_counts=True)
        penalties = counts * decoding.frequency_penalty + decoding.presence_penalty
        scores[row, tokens] -= penalties.to(scores.device)
    if len(generation.tokens) < decoding.min_new_tokens:
        scores[row, sorted(generation.rules.end_tokens)] = -torch.inf


def _filtered(scores: Tensor, temperature: float, top_k: int, top_p: float, min_p: float) -> Tensor:
    scores = scores / temperature
    if top_k > 0:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return MinPLogitsWarper(min_p)(None, scores) if min_p else scores


def _gumbel_noise(generations: list[Generation], like: Tensor) -> Tensor:
    """The best score after this noise is an exact sample.

    It depends only on the request and the step, so no batch or restart changes a draw.
    """
    uniform = like.new_empty(len(generations), like.shape[1])
    source = torch.Generator(like.device)
    for row, generation in zip(uniform, generations, strict=True):
        source.manual_seed(
            (generation.decoding.seed + len(generation.tokens) * _STEP_STRIDE) % 2**64
        )
        row.uniform_(generator=source)
    return uniform.clamp_min_(torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()
