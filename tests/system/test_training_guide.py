"""docs/training.md, run as it is written, with only its data taken from the mirror."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.clusters import wait_until
from tests.test_docs import GUIDE, blocks

STEPS = 40, 80, 120, 160, 200


def bits_per_byte(checkpoint, details):
    """The suite's score, from whole forward passes over the questions that were asked."""
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    tokenizer, scores = AutoTokenizer.from_pretrained(checkpoint), []
    for file in details:
        nats = size = 0
        for row in pq.ParquetFile(file).read().to_pylist():
            doc = next(cell for name, cell in row.items() if name.strip("_") == "doc")
            answer = doc["choices"][doc["gold_index"]]
            prompt, gold = tokenizer([doc["query"], answer])["input_ids"]
            ids, labels = torch.tensor([[prompt + gold], [[-100] * len(prompt) + gold]])
            with torch.no_grad():
                nats += model(ids, labels=labels).loss.item() * len(gold)
            size += len(answer.encode())
        scores.append(nats / math.log(2) / size)
    return fmean(scores)


@pytest.mark.slow
def test_the_guide_leads_to_a_curve_and_the_best_checkpoint(shared, tmp_path, monkeypatch):
    [manifest], [script], [shown] = (blocks(GUIDE, kind) for kind in ("yaml", "python", "text"))
    train, watch, draw, compare = blocks(GUIDE, "bash")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    Path("allenai").symlink_to(shared / "data/hub/allenai")
    Path("eval.yaml").write_text(f"{manifest}datasets_dir: .\n")
    Path("train.py").write_text(script)

    def shell(commands):
        print(output := subprocess.check_output(["bash", "-ec", commands], text=True))
        return output

    with subprocess.Popen(["bash", "-ec", train]) as trainer:
        wait_until(lambda: trainer.poll() is not None or any(Path().glob("tiny/checkpoint-*")))
        table = shell(watch)
    assert trainer.returncode == 0
    if len(list(Path().glob("outputs/results/tiny/*"))) < len(STEPS):
        table = shell(watch)  # as the guide says, if a busy machine ended it early
    shell(draw)
    comparison = shell(compare)

    scores = {}
    for step in STEPS:
        [file] = Path().glob(f"outputs/results/tiny/checkpoint-{step}/*.json")
        scores[step] = json.loads(file.read_text())["results"]["suite:science"]["score"]
        details = Path().glob(f"outputs/details/tiny/checkpoint-{step}/*/*.parquet")
        assert scores[step] == pytest.approx(
            bits_per_byte(f"tiny/checkpoint-{step}", details), 1e-4
        )
    [events] = {file.parent for file in Path("boards").rglob("events.*")}
    curve = EventAccumulator(str(events)).Reload().Scalars("eval/suite:science/score")
    assert {point.step: point.value for point in curve} == pytest.approx(scores)
    assert len(curve) == len(STEPS)
    assert '<section id="training">' in Path("report.html").read_text()

    best = min(scores, key=scores.get)
    assert scores[best] < min(scores[STEPS[0]], scores[STEPS[-1]]) - 0.05  # it learns, and overfits
    assert re.search(rf"suite:science .*{scores[best]:.4f}\*", table)
    assert f"**{scores[best]:.4f}" in Path("scores.md").read_text()
    assert f"Step {best} has the star" in GUIDE.read_text()
    assert f"checkpoint-{best} --suite" in compare
    assert re.findall(r"suite:science .* (\w+) *\n", comparison) == ["better", "better"]
    printed = map(float, re.findall(r"([\d.]+)\*? ±", shown))
    assert list(printed) == pytest.approx(list(scores.values()), abs=0.05)
