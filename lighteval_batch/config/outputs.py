"""Where results and details go: the keys that a manifest and an EvaluationTracker share."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from lighteval_batch.config.export_targets import TargetText
from lighteval_batch.config.fields import Config, Location, OneOrMany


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
    """CSV or Parquet files, `tensorboard:FOLDER`, `mlflow[:EXPERIMENT]` or `wandb[:PROJECT]`."""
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
