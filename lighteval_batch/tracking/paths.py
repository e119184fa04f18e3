"""Where a model's results are, below the output folder."""

from lighteval_batch.config.outputs import Outputs
from lighteval_batch.storage import safe_path


def results_path(outputs: Outputs, model_name: str, date: str) -> str:
    folder = f"results/{safe_path(model_name)}"
    if template := outputs.results_path_template:
        org, _, model = safe_path(model_name).rpartition("/")
        folder = template.format(output_dir="", org=org, model=model)
    return "/".join([*filter(None, folder.split("/")), f"results_{date}.json"])
