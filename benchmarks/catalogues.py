"""How many of lighteval's and lm-eval's tasks load, and why the others do not.

python -m benchmarks.catalogues DATASETS_DIR, in an environment with both extras. A definition
loads if its code imports and nothing in it is refused. Those whose data is in the mirror are also
read, as a plan would. No other host is reached.
"""

import contextlib
import logging
import math
import os
import re
import socket
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks import peers
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.task_entries import LM_EVAL
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.tasks.loading import load_tasks

LOADS = "loads"
READ_OF_EACH = 40  # tasks of a dataset, evenly spaced: FLORES alone has 38,612


class Definition(NamedTuple):
    name: str
    dataset: str
    verdict: str


def lighteval_definitions() -> Iterator[Definition]:
    from lighteval_batch.tasks.bridges.lighteval_index import module_tasks, name_patterns
    from lighteval_batch.tasks.bridges.lighteval_task import converted

    for module in name_patterns():
        try:
            for name, config in module_tasks(module).items():
                yield Definition(name, config.hf_repo, converted(config, name).refusal or LOADS)
        except InputError as error:
            yield Definition(module, "", "A whole module: " + str(error).replace(module, "it"))


def lm_eval_definitions() -> Iterator[Definition]:
    from lighteval_batch.tasks.bridges.lm_eval_catalogue import Catalogue
    from lighteval_batch.tasks.bridges.lm_eval_task import sampling_from

    catalogue = Catalogue([])
    for name, entry in catalogue.index.entries().items():
        if entry.kind.name.endswith("TASK"):
            try:
                [recipe] = catalogue.members(name)
                config = recipe.config()
                sampling_from(config.get("generation_kwargs") or {})
                yield Definition(LM_EVAL + name, config.get("dataset_path") or "", LOADS)
            except InputError as error:
                yield Definition(LM_EVAL + name, "", str(error))


def mirrored(definitions: list[Definition], mirror: Path) -> Iterator[str]:
    names = defaultdict(list)
    for own in definitions:
        if own.verdict == LOADS and own.dataset:
            names[own.dataset].append(own.name)
    for dataset, own_names in sorted(names.items()):
        if (mirror / dataset).is_dir():
            yield from own_names[:: math.ceil(len(own_names) / READ_OF_EACH)]


def read(name: str, mirror: Path) -> str:
    keys = {"models": [{"model_args": "model_name=none"}], "tasks": name, "max_samples": 2}
    try:
        load_tasks(Manifest.parse(keys | {"datasets_dir": str(mirror)}, name))
    except EvaluationError as error:  # also a second dataset, on the Hub
        return str(error).partition(": ")[2]
    return LOADS


def print_counts(title: str, verdicts: dict[str, str]) -> None:
    kinds = {name: _kind(verdict) for name, verdict in verdicts.items()}
    print(f"\n{title}: {len(verdicts):,}", flush=True)
    for kind, count in Counter(kinds.values()).most_common():
        example = next(name for name in kinds if kinds[name] == kind)
        print(f"{count:7,}  {kind}  ({example})", flush=True)


def _kind(verdict: str) -> str:
    line = " ".join(verdict.split())
    return re.sub(
        r"(subset|Config|split) '.*|(?<=Row )\d+|(?<=\w)\(host=.*| \(from YAML.*", r"\1", line
    )[:170]


@contextlib.contextmanager
def offline() -> Iterator[list[str]]:
    """Some definitions download files when imported. Yields the hosts that were refused."""
    look_up, refused = socket.getaddrinfo, []

    def loopback_only(host: str, *arguments: Any, **keywords: Any) -> Any:
        if host != "127.0.0.1":
            refused.append(host)
            raise OSError("It needs the network")
        return look_up(host, *arguments, **keywords)

    with (
        mock.patch.dict(os.environ, peers.OFFLINE | {"no_proxy": "*"}),
        mock.patch.object(socket, "getaddrinfo", loopback_only),
    ):
        yield refused


def main(datasets_dir: str) -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, offline():
        peers.link_datasets(Path(datasets_dir), mirror := Path(folder))
        for title, found in ("lighteval", lighteval_definitions), ("lm-eval", lm_eval_definitions):
            definitions = list(found())
            print_counts(f"{title}'s definitions", {own.name: own.verdict for own in definitions})
            verdicts = {name: read(name, mirror) for name in mirrored(definitions, mirror)}
            print_counts("Those that were read from the mirror", verdicts)


if __name__ == "__main__":
    main(*sys.argv[1:])
