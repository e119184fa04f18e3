"""A stored plan is reused until `PLANNER_VERSION` changes, so other requests need another version.

If a case fails and the change is meant, raise the version, and write it and the digests here.
"""

import hashlib
import json

import pyarrow.parquet as pq
import pytest
import yaml

from lighteval_batch.plan.model_plan import PLANNER_VERSION
from tests.support.tiny_models import byte_tokenizer, save_model

VERSION = 4
DIGESTS = {
    "plain": "1d9d88413a4c3108",
    "short window": "8ea4fb3a46cea4d9",
    "chat": "64047572fe5f4369",
    "thoughts": "46dab9a74635227b",
    "sglang": "c84b00685d41910a",
    "completions API": "a56c758d34be71d8",
    "chat API": "9496ef33545b4911",
}
CHAT = (
    "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
TEMPLATES = {"chat": CHAT, "thoughts": CHAT.replace("<assistant>", "<assistant><think>\n")}
SAMPLED = {"task": "say|1", "temperature": 0.7, "top_p": 0.9, "num_samples": 3, "stop": ["\n"]}
SERVER = {"model_name": "served", "base_url": "http://127.0.0.1:9/v1", "check_weights": False}


def describe(project, case):
    """Makes the project's manifest that of a case, with each kind of task that its model takes."""
    model, tasks = project.manifest["models"][0], project.manifest["tasks"]
    tasks.append(SAMPLED)
    if case.endswith("API"):
        model |= {"backend": "endpoint", "model_args": SERVER | {"api": case.split()[0]}}
        if case == "chat API":
            tasks.remove("pick|2")
        return
    tokenizer = byte_tokenizer(adds_bos=True, chat_template=TEMPLATES.get(case))
    folder = save_model(project.folder / "model", tokenizer=tokenizer)
    project.model_args["model_name"] = str(folder)
    text = {"name": "read", "dataset": "rows.jsonl", "prompt": "{{ question * 3 }}"}
    project.write("read.yaml", yaml.safe_dump([text | {"metrics": ["word_perplexity"]}]))
    project.manifest["custom_tasks"].append("read.yaml")
    tasks.append("read|0")
    if case == "short window":
        project.model_args["max_length"] = 16
    if case == "chat":
        project.model_args["system_prompt"] = "Be brief."
    if case == "sglang":
        model["backend"] = "sglang"
        project.model_args["generation_parameters"] = {"repetition_penalty": 1.1, "seed": 3}


@pytest.mark.parametrize("case", DIGESTS)
def test_the_requests_change_only_with_the_version(project, case):
    describe(project, case)
    finished = project.run(command="plan")
    assert finished.code == 0, finished.stderr
    [file] = project.files("outputs/runs/*/requests.parquet")
    # Sorted, since how requests are cut into units changes no answer.
    rows = sorted(json.dumps(row, sort_keys=True) for row in pq.read_table(file).to_pylist())
    digest = hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16]
    assert (PLANNER_VERSION, digest) == (VERSION, DIGESTS[case]), __doc__
