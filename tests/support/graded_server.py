"""Served models of a known accuracy, for runs that stop early."""

import json
import re
import time
from statistics import fmean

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


def make_race(project, server):
    """Returns where each of three models stops when the race is run here."""
    project.manifest["models"] = [served(server, accuracy) for accuracy in (30, 70, 64)]
    project.manifest["stop_early"] = {"goal": "best", "score": "say|0"}
    here = [f"{key}_dir={project.folder}/local-{key}" for key in ("cache", "output")]
    models = project.run("executor={kind: local}", *here).models
    server.requests.clear()
    server.seconds = 0.1  # so that jobs which start some seconds apart are still in one race
    return stops_in(model["results"] for model in models)


def stops_in(results):
    generals = [own["config_general"] for own in results]
    return {general["model_name"]: general["stopped_early"] for general in generals}


def grading(project, rows=ROWS, seconds=0.005):
    """For a fixture: each model is named for its accuracy on the project's generative task."""

    def reply(body):
        time.sleep(server.seconds)
        prompt = body["messages"][-1]["content"]
        if body["model"] == "judge":
            return chat("Correct: no" if "wrong answer" in prompt else "Correct: yes")
        row = int(re.findall(r"(\d+) and \1\?", prompt)[-1])
        return chat(f" {2 * row}" if is_right(int(body["model"]), row) else "wrong answer")

    with MockServer() as server:
        server.reply, server.seconds = reply, seconds
        project.write_rows(rows)
        project.manifest |= {"models": [served(server, 70)], "tasks": ["say"]}
        project.say["metrics"] = ["em"]
        yield server


def stops(finished):
    models = json.loads(finished.stdout)["models"]
    return [model["results"]["config_general"].get("stopped_early") for model in models]


def mean_of_details(finished, task, metric):
    return fmean(row["metric"][metric] for row in finished.details(task))
