"""Where results, details and exports go: the keys that a manifest and a tracker share."""

import os
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lighteval_batch.config.fields import Config, Location, OneOrMany
from lighteval_batch.config.parsing.text import Text, absolute, base_of, is_url, located
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.config.spellings import TARGETS
from lighteval_batch.errors import InputError

TABLES = "csv", "parquet", "md"
# Each with the variable that holds its server's address.
SERVICES = {"mlflow": "MLFLOW_TRACKING_URI", "wandb": "WANDB_BASE_URL"}


class Target(NamedTuple):
    """One place that scores are exported to, as `--to` and a manifest's `exports` spell it."""

    kind: str
    place: str  # a file, a folder, an experiment or a project

    @classmethod
    def parse(cls, text: str) -> "Target":
        kind, _, place = text.partition(":")
        for part in text, place:
            refuse_secret("exports", part)
        if kind in SERVICES:
            if is_url(text):
                message = (
                    f"After '{kind}:' comes a name. The server's address comes from "
                    f"{SERVICES[kind]}."
                )
                raise InputError(located(text, message))
            return cls(kind, place)
        if kind == "tensorboard" and place:
            return cls(kind, absolute(Text.at(place, "", base_of(text))))
        if text.lower().endswith(tuple(f".{table}" for table in TABLES)):
            return cls(text.lower().rpartition(".")[2], absolute(text))
        message = f"Unknown export target {text!r}. Use {TARGETS}."
        raise InputError(located(text, message))

    def __str__(self) -> str:
        return self.place if self.kind in TABLES else ":".join(filter(None, self))


def switched_on(output_dir: str | os.PathLike[str], *, tensorboard: bool, wandb: bool) -> list[str]:
    """Returns the export targets that lighteval's TensorBoard and W&B switches stand for."""
    folder = absolute(os.fspath(output_dir))
    targets = {f"tensorboard:{folder.rstrip('/')}/tensorboard": tensorboard, "wandb": wandb}
    return [target for target, is_on in targets.items() if is_on]


def _resolved(value: Any) -> Any:
    return str(Target.parse(value)) if isinstance(value, str) else value


TargetText = Annotated[str, BeforeValidator(_resolved)]


class Outputs(Config):
    output_dir: Location = Field("outputs", validate_default=True)
    """A folder or fsspec URL for results, details and runs. `s3://` needs the extra `[s3]`.
    Default: `outputs`, beside the manifest."""
    results_path_template: str | None = None
    """The folder of a model's results, from `{output_dir}/` on, such as
    `{output_dir}/scores/{org}_{model}`."""
    save_details: bool = True
    """Write each sample's prompt, answer and scores. `push_to_hub` turns it on."""
    details_columns: Literal["dunder", "bare"] = "dunder"
    """`bare` names the details' columns `doc`, `model_response` and `metric`, as lighteval 0.13
    does."""
    push_to_hub: bool = False
    """Also put results and details in a dataset on the Hugging Face Hub."""
    hub_results_org: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    """The user or organization that owns that dataset."""
    public: bool = False
    """Make that dataset public."""
    exports: Annotated[list[TargetText], OneOrMany] = []
    """CSV, Parquet or Markdown files, `tensorboard:FOLDER`, `mlflow[:EXPERIMENT]` or
    `wandb[:PROJECT]`."""
    tensorboard_metric_prefix: str = "eval"
    """Starts each TensorBoard tag."""

    @field_validator("results_path_template")
    @classmethod
    def _check_template(cls, template: str) -> str:
        below = re.fullmatch(r"\{output_dir\}(/(?:[^{}]|\{org\}|\{model\})*)?", template)
        # {org} is empty for a name without a slash.
        if not below or ".." in template.replace("{org}", "").split("/"):
            raise ValueError(
                "Start it with {output_dir}/, and use only {org} and {model} after that"
            )
        return template

    @model_validator(mode="after")
    def _check_owner(self) -> Self:
        if self.push_to_hub and not self.hub_results_org:
            raise ValueError("push_to_hub needs hub_results_org (--results-org)")
        return self
