"""Chooses how to run a model, by trying the fast paths against its own whole forward passes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from lighteval_batch.backends.transformers.architectures import (
    depends_on_length,
    ignores_given_positions,
    takes_left_padding,
)
from lighteval_batch.backends.transformers.branches import branches_of
from lighteval_batch.backends.transformers.fork_runner import (
    ForkRunner,
    goes_on_from_states,
    ignores_padding,
)
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.logits import as_tensor
from lighteval_batch.backends.transformers.plain_runner import PlainRunner
from lighteval_batch.backends.transformers.runner import Runner, is_out_of_memory
from lighteval_batch.backends.transformers.tree.runner import TreeRunner
from lighteval_batch.backends.transformers.tree.survey import survey_attention
from lighteval_batch.errors import describe
from lighteval_batch.models.completion import StopRules
from lighteval_batch.requests import Decoding, Request, Tokens

logger = logging.getLogger(__name__)

type Path = Callable[[Any, Limits], Runner]

# Under these, the few tokens of the trial are shared, forked and batched as long prompts are.
_TRIAL_LIMITS = Limits(64, 64, rows=8, row_bytes=2**30, least_spared_tokens=1, pass_tokens=1)
_TRIAL_TEXT = "One day the old man took his boat out to sea, and he did not come back till dark."
# The mean error in a log-probability that rounding may cause.
_FULL_PRECISION_ERROR, _HALF_PRECISION_ERROR = 0.0005, 0.2
_CLEAR_MARGIN = 4


def choose_path(model: Any, rules: StopRules) -> Path:
    """The fastest path that gives this model's own answers."""
    # What these do with long prompts would not show in a short trial.
    is_remote_code = not type(model).__module__.startswith("transformers.models.")
    if is_remote_code or depends_on_length(model.config):
        return partial(PlainRunner, pads_left=takes_left_padding(model))
    with _quiet_transformers():
        for path in _candidates(model):
            if _holds(_passes_trial, path, model, rules):
                return path
    logger.warning("%s passed no trial of batches, so it runs slowly.", type(model).__name__)
    return _one_row_at_a_time


def _one_row_at_a_time(model: Any, limits: Limits) -> Runner:
    return PlainRunner(model, replace(limits, rows=1), pads_left=False)


def _candidates(model: Any) -> Iterator[Path]:
    may_move_tokens = not ignores_given_positions(model.config)
    if may_move_tokens and (survey := survey_attention(model)):
        yield partial(TreeRunner, survey=survey)
    if _holds(goes_on_from_states, model):
        if may_move_tokens and _holds(ignores_padding, model):
            yield partial(ForkRunner, pads_left=True)
        yield partial(ForkRunner, pads_left=False)
    logger.info("%s cannot share prefixes, so it reads each prompt whole.", type(model).__name__)
    yield partial(PlainRunner, pads_left=False)


def _holds(check: Callable[..., bool], *arguments: Any) -> bool:
    try:
        return check(*arguments)
    except Exception as failure:  # a model refuses what it cannot do in a way of its own
        if is_out_of_memory(failure):  # which says nothing about the path
            raise
        logger.debug("%s fails: %s", check.__name__, describe(failure))
        return False


def _passes_trial(path: Path, model: Any, rules: StopRules) -> bool:
    answers: dict[Request, Any] = {}
    runner, text = path(model, _TRIAL_LIMITS), _trial_tokens(model, rules)
    # To the model, every step of the tree is alike. The rest of a trial tests only a GPU's
    # kernels, and would cost a CPU a second.
    is_short = isinstance(runner, TreeRunner) and model.device.type == "cpu"
    requests = [Request(text[:2], [text[2:5], text[6:9]])] if is_short else _trial_requests(text)
    runner.run(branches_of(r, answers.__setitem__, rules) for r in requests)
    cases = [
        (request.context, targets, logprobs)
        for request, answer in answers.items()
        for targets, logprobs in zip(
            request.continuations or [np.array(answer.tokens)], answer.logprobs, strict=True
        )
    ]
    error, logit_size = _mean_error(model, cases)
    logger.debug("%s is off by %.2g in its trial.", path, error)
    return error < _allowed_error(model, logit_size)


def shows_faults(model: Any, rules: StopRules) -> bool:
    """Tells whether a wrong path would fail its trial on these weights.

    Only then does the choice hold for other weights. Early in training, a model may give much the
    same answer whatever it attends to.
    """
    text = _trial_tokens(model, rules)
    contexts = np.stack([text[:4], np.append(text[8:11], text[3])])
    logits = model(input_ids=as_tensor(contexts, model), use_cache=False).logits[:, -1].float()
    one, other = logits.log_softmax(-1)
    allowed = _allowed_error(model, logits.amax(-1).abs().mean().item())
    return (one - other).abs().mean().item() > _CLEAR_MARGIN * allowed


def _allowed_error(model: Any, logit_size: float) -> float:
    is_coarse = (
        model.dtype.itemsize < 4
        or getattr(model, "is_quantized", False)
        or (model.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32")
    )
    # GPT-2's logits lie near -100, where bfloat16 has only a number every 0.5.
    rounding = logit_size * torch.finfo(model.dtype).eps
    return max(_HALF_PRECISION_ERROR if is_coarse else _FULL_PRECISION_ERROR, rounding)


def _trial_tokens(model: Any, rules: StopRules) -> Tokens:
    start = getattr(model.config.get_text_config(), "bos_token_id", None)
    words = ([] if start is None else [start]) + rules.text.encode(_TRIAL_TEXT)
    # A config may name a start token that the model lacks, such as GPT-2's default.
    vocabulary = range(model.config.get_text_config().vocab_size)
    return np.resize(np.array([word for word in words if word in vocabulary] or [0], np.int32), 16)


def _trial_requests(text: Tokens) -> list[Request]:
    """Choices and generations that part ways at several depths."""
    first, second = text[:9], np.concatenate([text[:6], text[10:15]])
    decoding = Decoding(2, min_new_tokens=2)
    return [
        Request(first, [text[9:11], text[12:15]]),
        Request(second, [text[1:3]]),
        Request(first, decoding=decoding),
        Request(first, decoding=replace(decoding, temperature=1)),
        Request(second, decoding=decoding),
        # These two share too little, and are padded instead.
        Request(text[:2], decoding=decoding),
        Request(text[2:12], decoding=decoding),
    ]


def _mean_error(
    model: Any, cases: list[tuple[np.ndarray, np.ndarray, list[float]]]
) -> tuple[float, float]:
    """The mean distance from whole passes' log-probabilities, and the mean size of their logits.

    Not the largest, since in half precision rounding can send a token to another expert.
    """
    rows = [np.concatenate([context, targets]) for context, targets, _ in cases]
    width = max(map(len, rows))
    ids = as_tensor(np.stack([np.pad(row, (0, width - len(row)), "edge") for row in rows]), model)
    logits = model(input_ids=ids[:, :-1], use_cache=False).logits.float()
    logprobs = logits.log_softmax(-1)
    whole = logprobs.gather(2, ids[:, 1:, None].to(logprobs.device))[..., 0].cpu().numpy()
    errors = [
        np.abs(row[len(context) - 1 :][: len(given)] - given).mean()
        for row, (context, _, given) in zip(whole, cases, strict=True)
    ]
    return float(np.mean(errors)), logits.amax(-1).abs().mean().item()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its warnings about a path that is only being tried would mislead."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
