"""The manifest that one of lighteval's command lines stands for."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

from lighteval_batch.cli.lighteval_flags import BACKENDS
from lighteval_batch.config.export_targets import switched_on
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.outputs import Outputs
from lighteval_batch.config.overrides import apply_override
from lighteval_batch.config.pipeline_parameters import PipelineParameters
from lighteval_batch.errors import InputError


def manifest_of(options: Namespace) -> Manifest:
    given: dict[str, Any] = vars(options)
    if options.vision_model:
        raise InputError("--vision-model is not supported.")
    names = [field.name for field in fields(PipelineParameters) if field.name in given]
    parameters = PipelineParameters(**{name: given[name] for name in names})
    keys = parameters.manifest_keys(BACKENDS[options.command], options.model_args, options.tasks)
    keys |= {name: given[name] for name in Outputs.model_fields if name in given}
    keys["exports"] = switched_on(
        options.output_dir, tensorboard=options.push_to_tensorboard, wandb=options.wandb
    )
    keys["name"] = options.command
    for override in options.set:
        apply_override(keys, override)
    return Manifest.parse(keys, options.command)
