"""The dataset mirror, with invented rows for GPQA, whose authors ask that it not be copied."""

from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from lighteval_batch.tasks.library import built_in_tasks

GPQA_SUBSETS = ("gpqa_main", "gpqa_diamond", "gpqa_extended")
GPQA_ROWS = [
    {"Question": f"What is {n} squared? ", "Correct Answer": f"{n * n} exactly\n"}
    | {f"Incorrect Answer {off}": f"{n * n + off} or so" for off in (1, 2, 3)}
    for n in range(60)
]


def build_mirror(folder, shared):
    folder.mkdir(exist_ok=True)
    for owner in (shared / "data/hub").iterdir():
        (folder / owner.name).symlink_to(owner)
    gpqa = folder / "Idavidrein/gpqa"
    gpqa.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(GPQA_ROWS), gpqa / "rows.parquet")
    files = [{"split": "train", "path": "rows.parquet"}]
    card = {"configs": [{"config_name": name, "data_files": list(files)} for name in GPQA_SUBSETS]}
    (gpqa / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    return folder


def split_files(mirror, config):
    """The Parquet files of each split that the mirror has of a task's subset."""
    folder = mirror / config.hf_repo
    subsets = _subsets(folder)
    only = next(iter(subsets)) if len(subsets) == 1 else "default"
    return {
        entry["split"]: sorted(map(str, folder.glob(entry["path"])))
        for entry in subsets.get(config.hf_subset or only, [])
    }


def mirrored_tasks(mirror):
    return {
        name: config
        for name, config in built_in_tasks().items()
        if split_files(mirror, config).keys() >= set(config.evaluation_splits)
    }


@cache
def _subsets(folder):
    if not folder.is_dir():
        return {}
    card = yaml.load((folder / "README.md").read_text().split("---\n")[1], yaml.CSafeLoader)
    return {config["config_name"]: config["data_files"] for config in card["configs"]}
