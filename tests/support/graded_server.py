"""Served models of a known accuracy, for runs that stop early."""

import re
import time

from xxhash import xxh32_intdigest

from tests.support.mock_server import MockServer, chat

ROWS = 1200


def is_right(accuracy, row):
    """A better model gets right whatever a worse one does."""
    return xxh32_intdigest(str(row).encode()) % 100 < accuracy


def true_score(accuracy, rows=ROWS):
    return sum(is_right(accuracy, row) for row in range(rows)) / rows


def served(server, accuracy):
    model_args = {"model_name": str(accuracy), "base_url": server.url, "check_weights": False}
    return {"backend": "endpoint", "model_args": model_args | {"concurrency": 4}}


def grading(project):
    """For a fixture: each model is named for its accuracy on the project's generative task."""

    def reply(body):
        time.sleep(server.seconds)
        prompt = body["messages"][-1]["content"]
        if body["model"] == "judge":
            return chat("Correct: no" if "wrong answer" in prompt else "Correct: yes")
        row = int(re.findall(r"(\d+) and \1\?", prompt)[-1])
        return chat(f" {2 * row}" if is_right(int(body["model"]), row) else "wrong answer")

    with MockServer() as server:
        server.reply, server.seconds = reply, 0.005
        project.write_rows(ROWS)
        project.manifest |= {"models": [served(server, 70)], "tasks": ["say"]}
        project.say["metrics"] = ["em"]
        yield server
