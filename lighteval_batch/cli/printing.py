"""The two forms of a command's output."""

import json
from collections.abc import Mapping, Sequence

from lighteval_batch.results.score_table import print_table


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        print_table([key[0].upper() + key[1:] for key in rows[0]], (row.values() for row in rows))
