"""Runs the benchmarks, and writes their results as one table and one plot."""

import argparse
import importlib
import json
import multiprocessing
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.table import Row, markdown
from benchmarks.workloads import WORKLOADS

PARTS = ("model_time", "commands", "growth", "storage", "scaling", "watching", "gate", "report")


def run_part(part: str, options: argparse.Namespace) -> None:
    own = (options.peers.resolve(), options.workloads, options.all_peers) * (part == "model_time")
    module = importlib.import_module(f"benchmarks.{part}")
    file = options.out / f"{part}.jsonl"
    rows = {row.name: row for row in read_rows(file) if part == "model_time"}
    with tempfile.TemporaryDirectory() as scratch:
        for row in module.rows(options.datasets_dir.resolve(), Path(scratch), *own):
            print(row.markdown(), flush=True)
            rows[row.name] = row
            file.write_text("".join(json.dumps(asdict(row)) + "\n" for row in rows.values()))


def read_rows(file: Path) -> list[Row]:
    lines = file.read_text().splitlines() if file.exists() else []
    return [Row(**json.loads(line)) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets-dir", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True, help="made by install_peers.sh")
    parser.add_argument("--out", type=Path, default=Path("bench"), help="keeps rows not rerun")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--all-peers", action="store_true", help="and not only the faster one")
    options = parser.parse_args()

    options.out.mkdir(exist_ok=True)
    failed = []
    for part in options.parts:
        # A process each, so that none inherits another's imports and threads.
        process = multiprocessing.get_context("spawn").Process(None, run_part, args=(part, options))
        process.start()
        process.join()
        failed += [part] * bool(process.exitcode)

    from benchmarks.plot import save_plot

    rows = [row for part in PARTS for row in read_rows(options.out / f"{part}.jsonl")]
    (options.out / "table.md").write_text(markdown(rows))
    save_plot(rows, options.out / "performance.svg")
    print(f"Wrote table.md and performance.svg to {options.out}.")
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
