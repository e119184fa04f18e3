"""Where a model's results and details are, below the output folder."""

import re

from lighteval_batch.config.outputs import Outputs
from lighteval_batch.storage.folder import safe_name, safe_path

RESULTS_FILE = re.compile(r"results_(\d{4}-\d\d-\d\dT[\d.-]+)\.json")


def results_path(outputs: Outputs, model_name: str, date: str) -> str:
    """Returns the path of a results file, by `results_path_template` if that is set."""
    folder = f"results/{safe_path(model_name)}"
    if template := outputs.results_path_template:
        org, _, model = safe_path(model_name).rpartition("/")
        folder = template.format(output_dir="", org=org, model=model)
    return "/".join([*filter(None, folder.split("/")), f"results_{date}.json"])


def details_folder(model_name: str, date: str) -> str:
    return f"details/{safe_path(model_name)}/{date}"


def details_name(task_name: str, date: str) -> str:
    return f"details_{safe_name(task_name)}_{date}.parquet"
