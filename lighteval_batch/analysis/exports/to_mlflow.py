"""One MLflow run for each curve. MLflow finds its server and key in its own variables."""

import contextlib
import io
import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from operator import attrgetter

from mlflow import MlflowClient
from mlflow.entities import Metric, Run
from mlflow.exceptions import MlflowException

from lighteval_batch.analysis.exports.curves import Point, curves
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results

_CURVE_TAG = "lighteval_batch.curve"


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    client = MlflowClient()
    experiment_id = _experiment_id(client, target.place)
    for name, points in curves(results).items():
        run = _run_of(client, experiment_id, name)
        logged = cache(partial(_logged, client, run))
        for point in points:
            _log(client, run, point, logged)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints the server's address
            client.set_terminated(run.info.run_id)


def _experiment_id(client: MlflowClient, name: str) -> str:
    if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return chosen
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "lighteval-batch"
    if experiment := client.get_experiment_by_name(name):
        return experiment.experiment_id
    try:
        return client.create_experiment(name)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # another job was first
            return experiment.experiment_id
        raise


def _run_of(client: MlflowClient, experiment_id: str, name: str) -> Run:
    """Returns the curve's run, and creates it if there is none."""
    curve = short_hash(name)  # which needs no quoting in a filter
    search = partial(client.search_runs, [experiment_id], f"tags.`{_CURVE_TAG}` = '{curve}'")
    if found := search():
        return found[-1]
    made = client.create_run(experiment_id, tags={_CURVE_TAG: curve}, run_name=name)
    oldest = [made, *search()][-1]  # another job may have made one too
    if oldest.info.run_id != made.info.run_id:
        client.delete_run(made.info.run_id)
    return oldest


def _logged(client: MlflowClient, run: Run, key: str) -> dict[int, float]:
    """Returns a metric's latest value at each step."""
    history = client.get_metric_history(run.info.run_id, key) if key in run.data.metrics else []
    return {entry.step: entry.value for entry in sorted(history, key=attrgetter("timestamp"))}


def _log(
    client: MlflowClient, run: Run, point: Point, logged: Callable[[str], dict[int, float]]
) -> None:
    """Logs the values of a point that the run does not hold yet."""
    if run.data.tags.get(tag := f"lighteval_batch.point.{point.key}") == point.digest:
        return
    values = {_key(name): value for name, value in point.values.items()}
    new = {key: value for key, value in values.items() if logged(key).get(point.step) != value}
    # MLflow stores equal points once, so jobs that export at once must give the same time.
    moment = _milliseconds(point.date)
    metrics = [Metric(key, value, moment, point.step) for key, value in new.items()]
    client.log_batch(run.info.run_id, metrics, synchronous=True)
    client.set_tag(run.info.run_id, tag, point.digest, synchronous=True)
    run.data.tags[tag] = point.digest
    for key, value in new.items():
        logged(key)[point.step] = value


def _milliseconds(date: str) -> int:
    day, _, clock = date.partition("T")
    try:
        return int(datetime.fromisoformat(f"{day}T{clock.replace('-', ':')}Z").timestamp() * 1000)
    except ValueError:  # the file was renamed
        return int(time.time() * 1000)


def _key(name: str) -> str:
    """Spells a name in the characters that MLflow allows."""
    return re.sub(r"[^/\w.\- :]", "_", name.replace("|", ":").replace("@", "_at_"))
