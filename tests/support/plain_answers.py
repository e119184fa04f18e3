"""What every backend must equal: one plain forward pass for each request and token."""

from collections import Counter

import numpy as np
import pytest
import torch

from lighteval_batch.requests import Answer, Decoding, Request
from tests.support.tiny_models import EOS, VOCABULARY


def tokens(values):
    return np.array(values, np.int32)


def answers_of(backend, requests):
    delivered = []
    backend.answer(iter(requests), lambda *pair: delivered.append(pair))
    assert Counter(request for request, _ in delivered) == Counter(requests)
    return [dict(delivered)[request] for request in requests]


@torch.no_grad()
def plain_logprobs(model, sequence):
    inputs = torch.tensor([list(sequence)], device=model.device)
    return model(inputs).logits[0].float().log_softmax(-1).cpu()


def plain_answer(model, request):
    context = request.context.tolist()
    if not request.decoding:
        answer = Answer([])
        for targets in map(np.ndarray.tolist, request.continuations):
            rows = plain_logprobs(model, context + targets[:-1])[len(context) - 1 :]
            answer.logprobs.append(rows[range(len(targets)), targets].tolist())
            answer.greedy.append(rows.argmax(-1).tolist() == targets)
        return answer
    answer = Answer([[]])
    while len(answer.tokens) < request.decoding.max_new_tokens and answer.tokens[-1:] != [EOS]:
        logprob, token = plain_logprobs(model, context + answer.tokens)[-1].max(-1)
        answer.tokens.append(token.item())
        answer.logprobs[0].append(logprob.item())
    return answer


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert isinstance(got, Answer), got
        assert (got.tokens, got.greedy) == (wanted.tokens, wanted.greedy)
        for own, plain in zip(got.logprobs, wanted.logprobs, strict=True):
            assert own == pytest.approx(plain, abs=1e-3)


def mixed_requests():
    """Shared and unshared prefixes, copies, a prefix of another request, and long choices."""
    generator = np.random.default_rng(0)

    def text(length):
        return tokens(generator.integers(2, VOCABULARY, length))

    shots, requests = text(53), []
    for length in (1, 7, 7, 30):
        context, ending = np.concatenate([shots, text(length)]), text(6)
        choices = [text(1), text(1), ending, ending[:3], ending, text(45)]
        requests += [Request(context, choices), Request(context, [text(2)])]
        requests += [Request(context, decoding=Decoding(n)) for n in (1, 3 + length % 9, 4)]
    requests += [Request(shots[:20], [shots[20:40]]), Request(text(1), [text(150)])]
    return [*requests, Request(text(1), decoding=Decoding(12))]
