"""`vllm`, `sglang` and `accelerate`: lighteval's own command lines."""

import argparse
from typing import Any

BACKENDS = {"vllm": "vllm", "sglang": "sglang", "accelerate": "transformers"}
_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
_IGNORED = "accepted; has no effect"
_FLAGS: dict[str, dict[str, Any]] = {
    "--custom-tasks": {"dest": "custom_tasks_directory", "help": "a file, folder or module"},
    "--max-samples": {"type": int, "help": "of each task"},
    "--num-fewshot-seeds": {"type": int, "default": 1},
    "--remove-reasoning-tags": _SWITCH | {"default": True},
    "--reasoning-tags": {"help": "such as \"[('<think>', '</think>')]\""},
    "--datasets-dir": {"help": "a local mirror of the Hub's datasets"},
    "--allow-code-execution": _SWITCH | {"default": False},
    "--output-dir": {"default": "results"},
    "--results-path-template": {"help": "such as {output_dir}/scores/{org}_{model}"},
    "--save-details": _SWITCH | {"default": False},
    "--push-to-hub": _SWITCH,
    "--results-org": {"dest": "hub_results_org"},
    "--public-run": _SWITCH | {"dest": "public"},
    "--push-to-tensorboard": _SWITCH | {"default": False, "help": "in OUTPUT_DIR/tensorboard"},
    "--wandb": _SWITCH | {"default": False, "help": "in the project WANDB_PROJECT"},
    "--use-chat-template": _SWITCH | {"help": "sets override_chat_template"},
    "--system-prompt": {"help": "sets system_prompt"},
    "--override-batch-size": {"type": int, "help": "sets batch_size"},
    "--job-id": {"help": _IGNORED},
    "--dataset-loading-processes": {"help": _IGNORED},
    "--load-tasks-multilingual": _SWITCH | {"help": _IGNORED},
    "--cot-prompt": {"help": _IGNORED},
    "--load-responses-from-details-date-id": {"help": argparse.SUPPRESS},
    "--vision-model": _SWITCH | {"help": argparse.SUPPRESS},
}


def add_lighteval_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("model_args", metavar="MODEL_ARGS", help="key=value,… or a model YAML")
    command.add_argument("tasks", metavar="TASKS", help="name|shots,… or a .txt file")
    for flag, settings in _FLAGS.items():
        command.add_argument(flag, **settings)
