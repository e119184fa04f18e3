"""A folder for each curve and an event file for each point, on any storage."""

import time
from collections.abc import Sequence

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from lighteval_batch.analysis.exports.curves import Point, curves
from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results
from lighteval_batch.storage.folder import Folder, safe_path


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    for name, points in curves(results).items():
        folder = Folder(target.place) / safe_path(name)
        for point in points:
            _write(folder, point, prefix)


def _write(folder: Folder, point: Point, prefix: str) -> None:
    values = [
        Summary.Value(tag=f"{prefix}/{name}" if prefix else name, simple_value=value)
        for name, value in point.values.items()
    ]
    header = Event(wall_time=time.time(), file_version="brain.Event:2")
    scores = Event(wall_time=time.time(), step=point.step, summary=Summary(value=values))
    # TensorBoard reads files in the order of their names. A second export replaces the first.
    with folder.writing(f"events.out.tfevents.{point.step:015d}.{point.key}") as file:
        for event in header, scores:
            RecordWriter(file).write(event.SerializeToString())
