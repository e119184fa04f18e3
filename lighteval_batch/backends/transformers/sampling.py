"""Picks the next token of each generation."""

import math
from collections import defaultdict

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from lighteval_batch.backends.transformers.branches import Generation

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), as signed numbers.
_STRIDE, *_MULTIPLIERS = (
    n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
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
            # A config may name an end token that the model lacks.
            ends = [token for token in generation.rules.end_tokens if 0 <= token < scores.shape[1]]
            scores[row, ends] = -torch.inf
        if decoding.temperature:
            filters = decoding.temperature, decoding.top_k, decoding.top_p, decoding.min_p
            sampled[filters].append(row)
    if [len(rows) for rows in sampled.values()] == [len(steps)]:
        return _draw(_filtered(scores, *next(iter(sampled))), steps)
    picked = scores.argmax(-1)
    for filters, rows in sampled.items():
        picked[rows] = _draw(_filtered(scores[rows], *filters), [steps[row] for row in rows])
    return picked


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
    scores = scores.div_(temperature)
    if top_k > 0:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return MinPLogitsWarper(min_p)(None, scores) if min_p else scores


def _draw(scores: Tensor, steps: list[Step]) -> Tensor:
    """An exact sample from each row: a block of tokens, then a token of it.

    Each is the best after Gumbel noise, which rounding seldom changes. Two stages need far less
    noise than a number for each token.
    """
    side = math.isqrt(scores.shape[1] - 1) + 1
    padded = torch.nn.functional.pad(scores, (0, side**2 - scores.shape[1]), value=-torch.inf)
    chances = padded.softmax(-1).view(-1, side, side)
    block_noise, token_noise = _gumbel_noise(steps, 2 * side, scores.device).chunk(2, dim=1)
    blocks = (chances.sum(-1).log() + block_noise).argmax(-1)
    within = chances[torch.arange(len(blocks), device=blocks.device), blocks]
    return blocks * side + (within.log() + token_noise).argmax(-1)


def _gumbel_noise(steps: list[Step], count: int, device: torch.device) -> Tensor:
    """Noise that depends only on the request and the step, and on no batch, draft or device."""
    pairs = [(generation.decoding.seed % 2**63, step * count) for generation, step in steps]
    seeds, counters = torch.tensor(pairs).to(device, non_blocking=True)[:, :, None].unbind(1)
    bits = _mixed(_mixed(seeds) + (counters + torch.arange(1, count + 1, device=device)) * _STRIDE)
    uniform = (_shifted(bits, 12).double() + 0.5) / 2**52
    return uniform.log_().neg_().log_().neg_()


def _mixed(bits: Tensor) -> Tensor:
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        bits = (bits ^ _shifted(bits, shift)) * multiplier
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shift to the right as if the numbers had no sign."""
    return (bits >> count) & (2 ** (64 - count) - 1)
