"""Other ways to answer the same requests: lm-eval's transformers model, and transformers alone.

Each returns the seconds that it took.
"""

from typing import Any

import numpy as np
import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.floor import seconds
from lighteval_batch.requests import Request


class LmEval:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        from lm_eval.models.huggingface import HFLM

        self._peer = HFLM(model, tokenizer=tokenizer)

    def __call__(self, requests: list[Request], batch_size: int) -> float:
        return seconds(self._ask, requests, batch_size)

    def _ask(self, requests: list[Request], batch_size: int) -> None:
        from lm_eval.api.instance import Instance

        peer = self._peer
        peer.batch_size_per_gpu = batch_size
        if decoding := requests[0].decoding:
            settings = {"until": list(decoding.stop), "max_gen_toks": decoding.max_new_tokens}
            settings |= {"do_sample": True, "temperature": decoding.temperature, "top_k": 0}
            prompts = peer.tokenizer.batch_decode([r.context.tolist() for r in requests])
            asked = [Instance("generate_until", {}, (prompt, settings), 0) for prompt in prompts]
            peer.generate_until(asked, disable_tqdm=True)
        else:
            asked = [
                (None, r.context.tolist(), c.tolist()) for r in requests for c in r.continuations
            ]
            peer._loglikelihood_tokens(asked, disable_tqdm=True)


@torch.no_grad()
def transformers_alone(model: Any, requests: list[Request], batch_size: int) -> float:
    """Padded batches for choices. For generations, its continuous batching without the set-up."""
    if not (decoding := requests[0].decoding):
        return seconds(_padded_batches, model, requests, batch_size)
    settings = GenerationConfig(
        max_new_tokens=decoding.max_new_tokens,
        do_sample=True,
        top_k=0,
        eos_token_id=model.config.eos_token_id,
    )
    prompts = [request.context.tolist() for request in requests]
    # By default it takes most of the memory, which suits only a GPU.
    memory = (
        ContinuousBatchingConfig(max_memory_percent=0.01) if model.device.type == "cpu" else None
    )
    outputs = model.generate_batch(prompts, settings, memory, progress_bar=False).values()
    if sum(bool(output.generated_tokens) and not output.error for output in outputs) < len(prompts):
        raise RuntimeError("generate_batch left requests unanswered.")
    starts, ends = zip(*(output.lifespan for output in outputs), strict=True)
    return max(ends) - min(starts)


def _padded_batches(model: Any, requests: list[Request], batch_size: int) -> None:
    """Sorted by length, with one-token choices in one pass and logits only at the end."""
    rows = {
        (tokens := np.concatenate([request.context, choice[:-1]])).tobytes(): (tokens, len(choice))
        for request in requests
        for choice in request.continuations
    }
    ordered = sorted(rows.values(), key=lambda row: -len(row[0]))
    for start in range(0, len(ordered), batch_size):
        sequences, scored = zip(*ordered[start : start + batch_size], strict=True)
        width = len(sequences[0])
        ids = np.stack([np.pad(tokens, (width - len(tokens), 0)) for tokens in sequences])
        mask = np.stack([np.arange(width) >= width - len(tokens) for tokens in sequences])
        inputs, mask = (torch.from_numpy(part).to(model.device, torch.long) for part in (ids, mask))
        logits = model(inputs, mask, logits_to_keep=max(scored), use_cache=False).logits
        logits.log_softmax(-1, dtype=torch.float32)
