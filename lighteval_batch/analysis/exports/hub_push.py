"""Puts saved results and details in a dataset on the Hugging Face Hub, in one commit."""

import glob
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
import yaml

from lighteval_batch.analysis.markdown import as_text
from lighteval_batch.config.outputs import Outputs
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.results.paths import details_folder, details_name, results_path
from lighteval_batch.results.schema import ResultsFile, StoppedEarly
from lighteval_batch.results.stops import cut_tasks, described
from lighteval_batch.storage.folder import Folder

logger = logging.getLogger(__name__)

MAX_REPOSITORY_NAME = 96
# The folder of the files that hold estimates, and the ending of their configs' names.
_STOPPED = "stopped_early"
_PUSHED = re.compile(
    rf"(?P<stopped>{_STOPPED}/)?"
    r"(?:[^/]+/details_(?P<task>.+)|results)_(?P<date>\d{4}-[\d.T-]+)\.parquet"
)


def repository_of(outputs: Outputs, model_name: str) -> str:
    """Returns the id of a model's dataset: lighteval's, changed if the Hub would refuse it."""
    name = "details_" + model_name.strip("/").replace("/", "__")
    valid = re.sub(r"[^A-Za-z0-9_.-]|[.-](?=[.-]|$)", "_", name)
    suffix = "" if outputs.public else "_private"
    if valid != name or len(name + suffix) > MAX_REPOSITORY_NAME:
        valid = f"{valid[: MAX_REPOSITORY_NAME - 17]}_{xxhash.xxh32_hexdigest(name.encode())}"
    return f"{outputs.hub_results_org}/{valid}{suffix}"


def push(outputs: Outputs, model_name: str, date: str) -> str:
    """Pushes a run's saved files, so it can be repeated. Returns the repository's id."""
    repository = repository_of(outputs, model_name)
    try:
        with tempfile.TemporaryDirectory() as stage:
            stop = _stage_files(outputs, model_name, date, Path(stage))
            _commit(repository, model_name, date, Path(stage), stop, public=outputs.public)
    except Exception as error:
        cause = " ".join(describe(error).split())
        raise EvaluationError(
            f"The results of {model_name} are saved, but not pushed to {repository}: {cause}\n"
            "Check that HF_TOKEN may write there. To try again, use 'lighteval-batch push', or "
            "run again: nothing is computed twice."
        ) from error
    return repository


def _stage_files(outputs: Outputs, model_name: str, date: str, stage: Path) -> StoppedEarly | None:
    """Copies a run's files as they are to lie on the Hub, and returns its stop, if any."""
    output = Folder(outputs.output_dir)
    content = output.read(results_path(outputs, model_name, date))
    results = ResultsFile.model_validate(json.loads(content))
    cut = {details_name(task, date) for task in cut_tasks(results)}
    own = stage / _STOPPED if cut else stage
    for folder in stage, own:
        (folder / date).mkdir(parents=True, exist_ok=True)
    (own / f"results_{date}.json").write_bytes(content)
    sections = {name: [json.dumps(section)] for name, section in json.loads(content).items()}
    pq.write_table(pa.table(sections), own / f"results_{date}.parquet")
    details = output / details_folder(model_name, date)
    if not (names := details.files()):
        logger.warning(
            "The run of %s saved no details, so only its results are pushed.", model_name
        )
    for name in names:
        path = (own if name in cut else stage) / date / name
        with details.reading(name) as file, path.open("wb") as staged:
            shutil.copyfileobj(file, staged)
    return results.config_general.stopped_early


def _commit(
    repository: str,
    model_name: str,
    date: str,
    stage: Path,
    stop: StoppedEarly | None,
    *,
    public: bool,
) -> None:
    from huggingface_hub import CommitOperationAdd, HfApi

    hub = HfApi()
    hub.create_repo(repository, repo_type="dataset", private=not public, exist_ok=True)
    if not public and not hub.dataset_info(repository).private:
        raise EvaluationError("It exists and is public. Make it private, or set public: true.")
    staged = [path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()]
    files = [*hub.list_repo_files(repository, repo_type="dataset"), *staged]
    operations = [CommitOperationAdd(name, stage / name) for name in sorted(staged)]
    operations.append(
        CommitOperationAdd("README.md", _card(repository, model_name, files, stop).encode())
    )
    hub.create_commit(repository, operations, commit_message=f"Add {date}", repo_type="dataset")


def _card(repository: str, model_name: str, files: Iterable[str], stop: StoppedEarly | None) -> str:
    """Writes the dataset's card, in which each task's latest run is its only split.

    The splits of one config would need the same columns. A later run that stopped early has
    configs of its own.
    """
    pushed = sorted(filter(None, map(_PUSHED.fullmatch, files)), key=lambda match: match["date"])
    latest: dict[str, str] = {}
    for match in pushed:
        task = match["task"] or "results"
        latest.pop(stopped := f"{task}_{_STOPPED}", None)
        latest[stopped if match["stopped"] else task] = match[0]
    configs: dict[str, dict[str, Any]] = {}
    for task, file in sorted(latest.items()):
        name = re.sub(r"\W", "_", task, flags=re.ASCII)
        name += f"_{xxhash.xxh32_hexdigest(task.encode())}" if name in configs else ""
        splits = [{"split": "latest", "path": glob.escape(file)}]
        configs[name] = {"config_name": name, "data_files": splits}
    header = {"pretty_name": f"Evaluation of {model_name}", "configs": list(configs.values())}
    told = f"**This run {as_text(described(stop))}.**\n\n" if stop else ""
    if any(file.startswith(f"{_STOPPED}/") for file in latest.values()):
        told += (
            f"A config whose name ends in `_{_STOPPED}` is of a run that stopped before its last "
            f"sample. Its scores are estimates, which `config_general.{_STOPPED}` describes.\n\n"
        )
    shown = f"results_{_STOPPED}" if f"results_{_STOPPED}" in configs else "results"
    return (
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n"
        "Written by lighteval-batch. `results` holds the scores, and each other config a task's "
        "samples. The split `latest` is the latest run; earlier runs are among the files.\n\n"
        f'{told}```python\ndatasets.load_dataset("{repository}", "{shown}", split="latest")\n```\n'
    )
