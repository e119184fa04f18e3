"""A folder for each curve and an event file for each point, on any storage."""

import contextlib
import time
from collections.abc import Sequence

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from lighteval_batch.analysis.exports.curves import Point, curves
from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results
from lighteval_batch.storage.folder import Folder, safe_path

# So that a long backlog, which `watch` takes newest first, does not copy every point each time.
MOST_RENAMED = 100


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    for name, points in curves(results).items():
        folder = Folder(target.place) / safe_path(name)
        files = sorted(name for name in folder.files() if name.startswith("events.out.tfevents."))
        stored = {file.partition("~")[0]: file for file in files}
        for point in points:
            _write(folder, stored.get(_name(point), _name(point)), point, prefix)
        if new := [_name(point) for point in points if _name(point) not in stored]:
            _show_again(folder, [file for file in files if file > min(new)])


def _name(point: Point) -> str:
    """TensorBoard reads files in the order of their names. A second export replaces the first."""
    return f"events.out.tfevents.{point.step:015d}.{point.key}"


def _show_again(folder: Folder, later: list[str]) -> None:
    """Renames files, so that a running TensorBoard reads them again.

    It takes an earlier step for a restart of the training, and drops the later ones that it has.
    """
    for file in later[:MOST_RENAMED]:
        with contextlib.suppress(FileNotFoundError):  # another export has just renamed it
            folder.write(f"{file.partition('~')[0]}~{time.time_ns()}", folder.read(file))
            folder.delete(file)


def _write(folder: Folder, name: str, point: Point, prefix: str) -> None:
    values = [
        Summary.Value(tag=f"{prefix}/{tag}" if prefix else tag, simple_value=value)
        for tag, value in point.values.items()
    ]
    header = Event(wall_time=time.time(), file_version="brain.Event:2")
    scores = Event(wall_time=time.time(), step=point.step, summary=Summary(value=values))
    with folder.writing(name) as file:
        for event in header, scores:
            RecordWriter(file).write(event.SerializeToString())
