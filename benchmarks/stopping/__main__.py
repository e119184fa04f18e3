"""Replays runs that stop early, and fails if one of the figures misses its goal."""

import argparse
from pathlib import Path

from benchmarks.stopping import all_rows, savings

DATA = Path(__file__).parents[3] / "shared/data"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="holds oracles/item_results")
    parser.add_argument("--seed", type=int, default=0, help="of orders, pairs and made-up models")
    options = parser.parse_args()
    if not (answers := options.data / savings.ANSWERS).is_dir():
        parser.error(f"There is no folder {answers}. See tests/README.md.")

    missed = []
    for row in all_rows(options.data, options.seed):
        print(row.markdown(), flush=True)
        if row.goal and not row.is_met:
            missed.append(f"{row.name}: {row.result}, and not {row.target}")
    if missed:
        raise SystemExit("Missed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
