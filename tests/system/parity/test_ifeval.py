"""IFEval beside lighteval's, which runs with NLTK's trained sentence model."""

import json
import os
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from benchmarks import peers
from lighteval_batch import ModelResponse
from lighteval_batch.metrics.ifeval.accuracy import ifeval_metrics
from lighteval_batch.tasks.library.ifeval import TASKS_TABLE, ifeval_prompt
from lighteval_batch.tasks.prompts import chat_prompt, plain_prompt

pytestmark = pytest.mark.parity
PEERS = Path(os.environ.get("PEERS", ".peers")).absolute()
SETTINGS = ["name", "hf_repo", "hf_subset", "few_shots_select", "generation_size"]
SCRIPT = """
import json, sys
import langdetect
from lighteval.models.model_output import ModelResponse
from lighteval.tasks.prompt_manager import PromptManager
from lighteval.tasks.tasks.ifeval.main import IFEvalMetrics, ifeval
langdetect.DetectorFactory.seed = 0
manager, rows = PromptManager(), []
for row in json.load(open("rows.json")):
    doc = ifeval.prompt_function(row, "ifeval")
    scores = IFEvalMetrics().compute(doc, ModelResponse(text=[row["response"]]))
    rows.append([manager.prepare_prompt(doc), manager.prepare_prompt_api(doc), scores])
settings = [getattr(ifeval, name) for name in sys.argv[1:]]
open("theirs.json", "w").write(json.dumps([settings, rows]))
"""


def test_prompts_and_verdicts_equal_lightevals(shared, tmp_path):
    rows = pq.read_table(shared / "data/oracles/ifeval_gpt4/outputs.parquet").to_pylist()
    # GPT-4 mostly obeys. Halved answers and other rows' answers test the refusals.
    halved = [row | {"response": row["response"][: len(row["response"]) // 2]} for row in rows]
    swapped = [row | {"response": rows[n - 1]["response"]} for n, row in enumerate(rows)]
    rows += halved + swapped
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    aside = PEERS / "aside"
    paths = {"PYTHONPATH": str(aside), "NLTK_DATA": str(aside / "nltk_data")}
    command = [PEERS / "bin/python", "-c", SCRIPT, *SETTINGS]
    subprocess.run(command, cwd=tmp_path, env=peers.offline_environment() | paths, check=True)
    settings, theirs = json.loads((tmp_path / "theirs.json").read_text())

    assert [getattr(TASKS_TABLE[0], name) for name in SETTINGS] == settings
    differences = []
    for row, (plain, turns, expected) in zip(rows, theirs, strict=True):
        doc = ifeval_prompt(row, "ifeval")
        assert (plain_prompt(doc, None), chat_prompt(doc, None)) == (plain, turns)
        # Asked to count `#` or `!`, lighteval counts a random letter.
        if not all((kwargs["letter"] or "a").isalpha() for kwargs in row["kwargs"]):
            continue
        scores = ifeval_metrics.compute_sample(doc, ModelResponse(text=[row["response"]]))
        assert list(scores) == list(expected)
        for mode in ("strict", "loose"):
            key = f"inst_level_{mode}_acc"
            verdicts = zip(row["instruction_id_list"], scores[key], expected[key], strict=True)
            differences += [(name, mode) for name, ours, their in verdicts if ours != their]
        assert (
            scores == expected
            or "length_constraints:number_sentences" in row["instruction_id_list"]
        )
    # The one answer in which the trained model's sentences change a verdict.
    assert differences == [("length_constraints:number_sentences", "loose")]
