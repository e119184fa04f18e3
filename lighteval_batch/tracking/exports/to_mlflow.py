"""One MLflow run for each curve. MLflow finds its server and key in its own variables."""

import contextlib
import io
import os
import re
import time
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Run

from lighteval_batch.analysis.results import Results
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.export_targets import Target
from lighteval_batch.tracking.exports.curves import Point, curves

_CURVE_TAG = "lighteval_batch.curve"


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    client = MlflowClient()
    experiment_id = _experiment_id(client, target.place)
    for name, points in curves(results).items():
        run = _run_of(client, experiment_id, name)
        for point in points:
            _log(client, run, point)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints the server's address
            client.set_terminated(run.info.run_id)


def _experiment_id(client: MlflowClient, name: str) -> str:
    if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return chosen
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "lighteval-batch"
    experiment = client.get_experiment_by_name(name)
    return experiment.experiment_id if experiment else client.create_experiment(name)


def _run_of(client: MlflowClient, experiment_id: str, name: str) -> Run:
    curve = short_hash(name)  # which needs no quoting in a filter
    if found := client.search_runs([experiment_id], f"tags.`{_CURVE_TAG}` = '{curve}'"):
        return found[-1]  # the oldest, should two jobs have raced to create it
    return client.create_run(experiment_id, tags={_CURVE_TAG: curve}, run_name=name)


def _log(client: MlflowClient, run: Run, point: Point) -> None:
    if run.data.tags.get(tag := f"lighteval_batch.point.{point.key}") == point.digest:
        return
    now = int(time.time() * 1000)
    metrics = [Metric(_key(name), value, now, point.step) for name, value in point.values.items()]
    client.log_batch(run.info.run_id, metrics, synchronous=True)
    client.set_tag(run.info.run_id, tag, point.digest, synchronous=True)
    run.data.tags[tag] = point.digest


def _key(name: str) -> str:
    """In the characters that MLflow allows."""
    return re.sub(r"[^/\w.\- :]", "_", name.replace("|", ":").replace("@", "_at_"))
