"""What slow object storage costs a shard. Run it under tests/system/clusters/with_s3.sh."""

import os
import time
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import fsspec

from benchmarks.proxy import Proxy, Relay
from benchmarks.sleeping import Shard, Workload, run_shards
from benchmarks.table import Row
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.storage.folder import Folder

SECTION = "Storage (S3, +50 ms)"
# Short answers in real time. Units are of the smallest size, so a shard has as many at any count.
WORKLOAD = Workload(
    requests_per_shard=256, median_tokens=100, sigma=0.6, max_new_tokens=256, token_seconds=0.025
)
SHARD_COUNTS = 2, 8, 16  # with more, their clients and the server fill two cores
ADDED_SECONDS = 0.05


class _Delayed(Relay):
    def serve(self, body: bytes) -> None:
        self.server.context.append(self.path)
        time.sleep(ADDED_SECONDS)
        super().serve(body)


def _connect(url: str, attempt: Attempt) -> Attempt:
    """Making the client takes only CPU, which all the shards here would want at once."""
    os.environ["AWS_ENDPOINT_URL"] = url
    fsspec.config.conf["s3"] = {"endpoint_url": url}
    own = Attempt(Folder(attempt.run.url), attempt.date)
    own.folder.fs.connect()
    return own


def new_bucket_folder() -> str:
    if urlsplit(os.environ.get("AWS_ENDPOINT_URL", "")).hostname != "127.0.0.1":
        raise RuntimeError("Run this under tests/system/clusters/with_s3.sh.")
    return f"s3://{os.environ['S3_BUCKET']}/{uuid.uuid4().hex}"


def measured(count: int, scratch: Path) -> tuple[float, float]:
    """The share of the shards' time in which their engines stood still, and requests a shard."""
    attempt = WORKLOAD.planned(count, scratch / f"storage-{count}", new_bucket_folder())
    requests: list[str] = []
    with Proxy(os.environ["AWS_ENDPOINT_URL"], _Delayed, requests) as proxy:
        try:
            _, reports = run_shards(
                attempt, WORKLOAD, [Shard()] * count, partial(_connect, proxy.url, attempt)
            )
        finally:
            proxy.shutdown()
    seconds = sum(report.seconds - report.idle_seconds for report in reports)
    engine_seconds = sum(report.engine_seconds for report in reports)
    return 1 - engine_seconds / seconds, len(requests) / count


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    requests = []
    for count in SHARD_COUNTS:
        waiting, per_shard = measured(count, scratch)
        requests.append(per_shard)
        name, beside = f"{count} shards: time in storage", f"{per_shard:.0f} requests a shard"
        yield Row(SECTION, name, 100 * waiting, "%", 5, lower_is_better=True, beside=beside)
    name = f"Requests a shard, {SHARD_COUNTS[-1]} shards against {SHARD_COUNTS[0]}"
    # The goal allows for chance: a shard's last few listings depend on who finishes when.
    yield Row(SECTION, name, requests[-1] / requests[0], "×", 1.05, lower_is_better=True)
