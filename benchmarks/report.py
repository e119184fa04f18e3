"""How fast a report of ten models on all of MMLU is written and opens. The answers are made up."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import Browser, expect, sync_playwright

from benchmarks.growth import MODEL, fill_cache, write_manifest
from benchmarks.measure import OURS, measure
from benchmarks.table import Row

MODELS = 10
OPENINGS = 3
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """Debian's, so that Playwright downloads none."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium", args=OFFLINE)


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    write_manifest(scratch, tasks=["mmlu_mcf|5"], datasets_dir=str(datasets_dir.resolve()))
    measure([OURS, "plan", "eval.yaml"], scratch)
    fill_cache(scratch)
    measure([OURS, "merge", "eval.yaml"], scratch)
    _write_checkpoints(scratch / "outputs", scratch / "sweep")
    written = measure([OURS, "report", "sweep", "--output", "report.html"], scratch)
    file, name = scratch / "report.html", f"a report of {MODELS} models on all of MMLU"
    beside = f"{file.stat().st_size / 1e6:.1f} MB file, {written.peak_bytes / 1e9:.2f} GB of memory"
    yield Row("Report", f"Write {name}", written.seconds, "s", None, True, beside)
    with chromium() as browser:
        opened, searched = zip(*(_open(browser, file) for _ in range(OPENINGS)), strict=True)
    beside = f"until samples show; median of {OPENINGS}, slowest {max(opened):.2f} s"
    yield Row("Report", f"Open {name}", median(opened), "s", 2, True, beside)
    yield Row("Report", "Unpack all its tasks for a search", median(searched), "s", None, True)


def _open(browser: Browser, file: Path) -> tuple[float, float]:
    with contextlib.closing(browser.new_page()) as page:
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.locator("article").first.wait_for()
        opened = time.perf_counter()
        page.select_option("#task", label="All tasks")
        expect(page.locator("#count")).to_contain_text("of 14,042 samples", timeout=60_000)
        return opened - start, time.perf_counter() - opened


def _write_checkpoints(outputs: Path, sweep: Path) -> None:
    """Each has log-probabilities of its own, so that they compress no better than real ones."""
    [results_file] = outputs.glob("results/**/*.json")
    results, draws = json.loads(results_file.read_text()), np.random.default_rng(0)
    names = [f"run/step-{1000 * (number + 1)}" for number in range(MODELS)]
    for name in names:
        results["config_general"]["model_name"] = name
        (sweep / "results" / name).mkdir(parents=True)
        (sweep / "results" / name / results_file.name).write_text(json.dumps(results))
    for file in (outputs / "details" / MODEL).glob("*/*.parquet"):
        table = pq.ParquetFile(file).read()
        for name in names:
            target = sweep / "details" / name / file.parent.name / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as content:
                pq.write_table(_varied(table, draws), content)


def _varied(table: pa.Table, draws: np.random.Generator) -> pa.Table:
    doc, response, _ = (column.combine_chunks() for column in table.columns)
    logprobs = -draws.exponential(3, (len(table), 4))
    fields = dict(zip(response.type.names, response.flatten(), strict=True))
    fields["logprobs"] = pa.array(logprobs.tolist())
    right = logprobs.argmax(axis=1) == doc.field("gold_index").to_numpy()
    varied = pa.StructArray.from_arrays(fields.values(), list(fields))
    metric = pa.StructArray.from_arrays([right.astype(int)], ["acc"])
    return pa.table([doc, varied, metric], names=table.column_names)
