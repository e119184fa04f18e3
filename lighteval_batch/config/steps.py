"""A checkpoint's training step, which is in its name, so that each step has its own results."""

import re

_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter(?:ation)?)[-_=]?(\d+)", re.IGNORECASE)
_EPOCH = re.compile(r"(epoch[-_=]?)(\d+)", re.IGNORECASE)
_TOKENS = re.compile(r"(?<=tokens)\d+[KMBT]?")  # as in OLMo's `step1000-tokens5B`


def training_step(model_name: str) -> int | None:
    """Returns the step that a checkpoint's name gives, or else its epoch."""
    counts = _STEP.findall(model_name) or [count for _, count in _EPOCH.findall(model_name)]
    return int(counts[-1]) if counts else None


def sweep_name(model_name: str) -> str:
    """Returns the name that a sweep's checkpoints share, with N for each count that grows."""
    if steps := list(_STEP.finditer(model_name)):
        start, end = steps[-1].span(1)
        model_name = _TOKENS.sub("N", f"{model_name[:start]}N{model_name[end:]}")
    return _EPOCH.sub(r"\1N", model_name)


def name_at_step(model_name: str, source: str, step: int) -> str:
    """Returns the name of a model's checkpoint at a step, given where its weights are.

    A folder such as `checkpoint-500` keeps its name, which its neighbours' curve rests on.
    """
    is_said = training_step(model_name) == training_step(source) == step
    return model_name if is_said else f"{model_name}@step{step}"
