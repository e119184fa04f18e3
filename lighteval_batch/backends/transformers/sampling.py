"""Picks the next token of each generation."""

from collections import defaultdict

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from lighteval_batch.backends.transformers.jobs import Generation

# Spreads the steps of one generation over the space of seeds.
_STEP_STRIDE = 0x9E3779B97F4A7C15
# A generation, and how many of its tokens come before the one to pick.
Step = tuple[Generation, int]


def advance(logits: Tensor, drafts: dict[Generation, list[int]]) -> None:
    """Give each generation its next token, and one more for each token of its draft that is right.

    The logits have a row for each generation's latest token and each token of its draft.
    """
    if not drafts:
        return
    steps = [(g, len(g.tokens) + n) for g, draft in drafts.items() for n in range(len(draft) + 1)]
    picked = _pick(logits.to(torch.float32, copy=True), steps)
    logprobs = logits.log_softmax(-1, dtype=torch.float32).gather(1, picked[:, None])[:, 0].tolist()
    tokens, start = picked.tolist(), 0
    for generation, draft in drafts.items():
        right = next((n for n, guess in enumerate(draft) if guess != tokens[start + n]), len(draft))
        kept = slice(start, start + right + 1)
        generation.record(tokens[kept], logprobs[kept])
        start += len(draft) + 1


def _pick(scores: Tensor, steps: list[Step]) -> Tensor:
    sampled = defaultdict(list)
    for row, (generation, step) in enumerate(steps):
        decoding = generation.decoding
        _penalize(scores, row, generation)
        if step < decoding.min_new_tokens:
            scores[row, sorted(generation.rules.end_tokens)] = -torch.inf
        if decoding.temperature:
            filters = decoding.temperature, decoding.top_k, decoding.top_p, decoding.min_p
            sampled[filters].append(row)
    for filters, rows in sampled.items():
        noise = _gumbel_noise([steps[row] for row in rows], scores)
        scores[rows] = _filtered(scores[rows], *filters) + noise
    return scores.argmax(-1)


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


def _filtered(scores: Tensor, temperature: float, top_k: int, top_p: float, min_p: float) -> Tensor:
    scores = scores / temperature
    if top_k > 0:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return MinPLogitsWarper(min_p)(None, scores) if min_p else scores


def _gumbel_noise(steps: list[Step], like: Tensor) -> Tensor:
    """The best score after this noise is an exact sample.

    It depends only on the request and the step, so no batch, draft or restart changes a draw.
    """
    uniform = like.new_empty(len(steps), like.shape[1])
    source = torch.Generator(like.device)
    for row, (generation, step) in zip(uniform, steps, strict=True):
        source.manual_seed((generation.decoding.seed + step * _STEP_STRIDE) % 2**64)
        row.uniform_(generator=source)
    return uniform.clamp_min_(torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()
