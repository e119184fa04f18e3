"""A deterministic model. Each answer holds a mark of its request, so a part shows what it saves."""

import io
import json
import time
import zlib

import pyarrow.parquet as pq

from tests.support.mock_server import completion

ROWS, MANY_ROWS = 16, 300
CONCURRENCY = 3
_COMMON = {"dataset": "rows.jsonl", "gold": "{{ answer }}"}
_SAYING = _COMMON | {"max_new_tokens": 16, "metrics": ["f1"]}
TASKS = [
    _COMMON | {"name": "pick", "prompt": "Pick {{ question }}", "choices": "options"},
    _SAYING | {"name": "say", "prompt": "Say {{ question }}"},
    _SAYING | {"name": "tell", "prompt": "Tell {{ question }}"},
    _SAYING | {"name": "many", "prompt": "Guess {{ question }}", "dataset": "many.jsonl"},
]


def rows(count):
    table = [
        {"question": f"{n}?", "options": [" 0", " 1"], "answer": f" {n % 2}"} for n in range(count)
    ]
    return "".join(json.dumps(row) + "\n" for row in table)


def mark_of(body):
    """Small enough to be exact as a float32. A row's choices share it."""
    asked = body["model"] + body["prompt"].partition("?")[0]
    return zlib.crc32(asked.encode()) % 2**22


def reply(body):
    time.sleep(0.01)
    mark, words = mark_of(body), body["prompt"].split()
    if not body.get("echo"):
        return completion(f"{mark % (9 if body['model'] == 'rival' else 3)} {mark}")
    last = -mark - (0.5 if words[-1] == str(mark % 2) else 0.25)
    logprobs = {"tokens": [*words, "x"], "token_logprobs": [*[last] * len(words), -1]}
    return completion("x", logprobs=logprobs)


def marks_in(part):
    table = pq.ParquetFile(io.BytesIO(part)).read(["text", "logprobs"], use_threads=False)
    return {
        int(row["text"].split()[1] if row["text"] else -row["logprobs"][0][0])
        for row in table.to_pylist()
    }
