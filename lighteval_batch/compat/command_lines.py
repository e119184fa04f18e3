"""The manifest that one of lighteval's command lines stands for."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

from lighteval_batch.compat.flags import BACKENDS
from lighteval_batch.compat.parameters import PipelineParameters
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.outputs import Outputs, switched_on
from lighteval_batch.config.parsing.model_args import expand_model_args
from lighteval_batch.config.parsing.overrides import apply_override
from lighteval_batch.errors import InputError


def _model_args(options: Namespace) -> Any:
    """Returns the model's arguments, with the flags that lighteval has since turned into some."""
    flags = {
        "override_chat_template": options.use_chat_template,
        "system_prompt": options.system_prompt,
        "batch_size": options.override_batch_size,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    model_args = expand_model_args(options.model_args)
    return model_args | given if isinstance(model_args, dict) else model_args


def manifest_of(options: Namespace) -> Manifest:
    given: dict[str, Any] = vars(options)
    if options.vision_model:
        raise InputError("--vision-model is not supported.")
    names = [field.name for field in fields(PipelineParameters) if field.name in given]
    parameters = PipelineParameters(**{name: given[name] for name in names})
    keys = parameters.manifest_keys(BACKENDS[options.command], _model_args(options), options.tasks)
    keys |= {name: given[name] for name in Outputs.model_fields if name in given}
    keys["exports"] = switched_on(
        options.output_dir, tensorboard=options.push_to_tensorboard, wandb=options.wandb
    )
    keys["name"] = options.command
    for override in options.set:
        apply_override(keys, override)
    return Manifest.parse(keys, options.command)
