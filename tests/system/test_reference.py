"""Real models on real benchmarks, against what lighteval 0.13.0 gave for each sample."""

import json

import pytest

from tests.support.engines import ENGINES, SERVED, model_arguments


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["transformers", *ENGINES, SERVED])
@pytest.mark.parametrize(("model", "samples"), [("SmolLM2-135M", 12), ("SmolLM2-135M-Instruct", 6)])
def test_every_reference_sample_is_matched(project, shared, backend, model, samples):
    reference = json.loads((shared / f"reference/{model}.results.json").read_text())
    lines = (shared / f"reference/{model}.samples.jsonl").read_text().splitlines()
    tasks = list(reference["config_tasks"])
    with model_arguments(backend, f"HuggingFaceTB/{model}") as model_args:
        project.manifest |= {
            "models": [{"backend": backend, "model_args": model_args}],
            "tasks": tasks,
            "max_samples": samples,
            "datasets_dir": str(shared / "data/hub"),
        }
        finished = project.run()

    rows = {(task, int(r["doc"]["id"])): r for task in tasks for r in finished.details(task)}
    assert len(rows) == len(lines) == samples * len(tasks)
    for expected in map(json.loads, lines):
        row = rows[expected["task"], expected["row"]]
        doc, response = row["doc"], row["model_response"]
        for field in "query", "choices", "gold_index":
            assert doc[field] == expected[field]
        assert [int(shot["id"]) for shot in doc["fewshot_samples"]] == expected["fewshot_rows"]
        for field in "input_tokens", "text":
            assert response[field] == expected[field]
        # lighteval lists no more choices than the longest has tokens.
        listed = max(map(len, response["output_tokens"]))
        assert response["output_tokens"][:listed] == expected["output_tokens"]
        if expected["logprobs"]:
            assert response["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-3)
        assert row["metric"].items() >= expected["metric"].items()

    results = finished.file
    assert results["results"].keys() == reference["results"].keys()
    for key, scores in reference["results"].items():
        # An average's error is combined in quadrature here, and averaged there.
        names = [name for name in scores if key in tasks or not name.endswith("_stderr")]
        assert [results["results"][key][n] for n in names] == pytest.approx(
            [scores[n] for n in names]
        )
    for task in tasks:
        ours, theirs = (r["summary_tasks"][task]["hashes"] for r in (results, reference))
        assert ours["hash_examples"] == theirs["hash_examples"]
    ours, theirs = (r["summary_general"]["hashes"] for r in (results, reference))
    assert ours["hash_examples"] == theirs["hash_examples"]
