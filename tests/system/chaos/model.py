"""A deterministic model. Each answer holds a mark of its request, so a part shows what it saves."""

import io
import json
import time
import zlib

import pyarrow.parquet as pq

from tests.support.mock_server import completion

ROWS = 16
CONCURRENCY = 3
_COMMON = {"dataset": "rows.jsonl", "gold": "{{ answer }}"}
_SAYING = _COMMON | {"max_new_tokens": 16, "metrics": ["f1"]}
TASKS = [
    _COMMON | {"name": "pick", "prompt": "Pick {{ question }}", "choices": "options"},
    _SAYING | {"name": "say", "prompt": "Say {{ question }}"},
    _SAYING | {"name": "tell", "prompt": "Tell {{ question }}"},
]


def rows():
    table = [
        {"question": f"{n}?", "options": [" 0", " 1"], "answer": f" {n % 2}"} for n in range(ROWS)
    ]
    return "".join(json.dumps(row) + "\n" for row in table)


def mark_of(body):
    """Small enough to be exact as a float32. A row's choices share it."""
    return zlib.crc32(body["prompt"].partition("?")[0].encode()) % 2**20


def reply(body):
    time.sleep(0.01)
    mark, words = mark_of(body), body["prompt"].split()
    if not body.get("echo"):
        return completion(f"{mark % 3} {mark}")
    last = -mark - (0.5 if words[-1] == str(mark % 2) else 0.25)
    logprobs = {"tokens": [*words, "x"], "token_logprobs": [*[last] * len(words), -1]}
    return completion("x", logprobs=logprobs)


def marks_in(part):
    table = pq.ParquetFile(io.BytesIO(part)).read(["text", "logprobs"], use_threads=False)
    return {
        int(row["text"].split()[1] if row["text"] else -row["logprobs"][0][0])
        for row in table.to_pylist()
    }
