"""What a checkpoint's name says of its place in a training run."""

import re

_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter(?:ation)?)[-_=]?(\d+)", re.IGNORECASE)
_EPOCH = re.compile(r"(epoch[-_=]?)(\d+)", re.IGNORECASE)
_TOKENS = re.compile(r"(?<=tokens)\d+[KMBT]?")  # as in OLMo's `step1000-tokens5B`


def training_step(model_name: str) -> int | None:
    """Its epoch, if it names no step."""
    counts = _STEP.findall(model_name) or [count for _, count in _EPOCH.findall(model_name)]
    return int(counts[-1]) if counts else None


def sweep_name(model_name: str) -> str:
    """With N for its step, and for the counts that grow with that."""
    if steps := list(_STEP.finditer(model_name)):
        start, end = steps[-1].span(1)
        model_name = _TOKENS.sub("N", f"{model_name[:start]}N{model_name[end:]}")
    return _EPOCH.sub(r"\1N", model_name)
