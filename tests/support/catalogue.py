"""The dataset mirror, with invented rows for the datasets that it lacks.

GPQA's authors ask that it not be copied.
"""

from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.library.mmlu import SUBJECTS

GPQA_SUBSETS = ("gpqa_main", "gpqa_diamond", "gpqa_extended")
GPQA_ROWS = [
    {"Question": f"What is {n} squared? ", "Correct Answer": f"{n * n} exactly\n"}
    | {f"Incorrect Answer {off}": f"{n * n + off} or so" for off in (1, 2, 3)}
    for n in range(60)
]
COMMONSENSEQA_ROWS = [
    {
        "question": f"what follows {n}?",
        "choices": {
            "label": list("ABCDE"),
            "text": [f"just {n + 1 + k - n % 5}" for k in range(5)],
        },
        "answerKey": "ABCDE"[n % 5],
    }
    for n in range(10)
]
SIQA_ROWS = [
    {"context": f"Ash lost {n} keys.", "question": "How does Ash feel?", "label": "2"}
    | {"answerA": "proud", "answerB": "upset", "answerC": "sleepy"}
    for n in range(10)
]
GLOBAL_MMLU_ROWS = [
    {"subject": subject, "question": f"Was folgt in {subject} auf {n}?", "answer": "C"}
    | {f"option_{letter}": f"genau {n - 1 + k}" for k, letter in enumerate("abcd")}
    for subject in SUBJECTS.split()
    for n in range(4)
]
# Each dataset's subsets, their splits, and the rows of every one.
INVENTED = {
    "Idavidrein/gpqa": (GPQA_SUBSETS, ["train"], GPQA_ROWS),
    "tau/commonsense_qa": (["default"], ["train", "validation"], COMMONSENSEQA_ROWS),
    "lighteval/siqa": (["default"], ["train", "validation"], SIQA_ROWS),
    "CohereLabs/Global-MMLU": (["de"], ["dev", "test"], GLOBAL_MMLU_ROWS),
}


def build_mirror(folder, shared):
    for dataset in (shared / "data/hub").glob("*/*"):
        (folder / dataset.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / dataset.parent.name / dataset.name).symlink_to(dataset)
    for name, invented in INVENTED.items():
        if not (folder / name).exists():
            write_dataset(folder / name, *invented)
    return folder


def write_dataset(folder, subsets, splits, rows):
    folder.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")
    configs = [
        {"config_name": name, "data_files": [{"split": s, "path": "rows.parquet"} for s in splits]}
        for name in subsets
    ]
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")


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
