"""Whole runs: outputs, the cache's hits and misses, and the separate stages."""

import itertools
import json
import math
import re
import shutil
import time
from pathlib import Path

import fsspec
import pytest
import torch

from lighteval_batch.backends.protocol import Delivery
from lighteval_batch.plan import model_plan
from lighteval_batch.storage.folder import Folder
from tests.support.tiny_models import VOCABULARY, byte_tokenizer, random_model, save_model

SECTIONS = {
    "config_general",
    "summary_general",
    "config_tasks",
    "summary_tasks",
    "versions",
    "results",
}
SAMPLED = "tasks=[{task: say, num_samples: %d, temperature: 0.8, seed: 7}]"


def test_results_and_details(project):
    start = time.time()
    finished = project.run()
    results = finished.file
    general = results["config_general"]
    assert results.keys() == SECTIONS
    assert re.search(r"/results/tiny/results_[\d-]{10}T[\d-]{8}\.\d{6}\.json", finished.stdout)
    assert start <= general["start_time"] < general["end_time"] <= time.time()
    assert general["model_config"]["dtype"] == "float32"
    assert general["engines"][0]["device"] == "cpu"
    assert results["versions"] == {"pick|2": 0, "say|0": 0}
    assert results["config_tasks"]["say|0"]["generation_size"] == 6

    rows = finished.details("pick|2")
    assert sorted(int(row["doc"]["id"]) for row in rows) == list(range(10))
    assert results["results"]["pick|2"]["acc"] == sum(row["metric"]["acc"] for row in rows) / 10
    summary = results["summary_tasks"]["pick|2"]
    tokens = [
        [r["model_response"]["input_tokens"], *r["model_response"]["output_tokens"]] for r in rows
    ]
    assert summary["prompt_tokens"] == sum(len(piece) for pieces in tokens for piece in pieces)
    assert (summary["samples"], summary["requests"], summary["cached_requests"]) == (10, 10, 0)
    cut_off = finished.responses("say|0", "finish_reasons").count(["length"])
    assert results["summary_general"]["length_limited"] == cut_off > 0


def test_the_table_and_plain_progress_lines(project):
    finished = project.cli("run", project.save())
    assert re.search(r"pick\|2 +acc +\d\.\d{4} +± 0\.\d{4}", finished.stdout)
    assert "tiny: 20 of 20 requests answered" in finished.stderr


def test_the_cache_file_and_the_details_load_with_datasets(project):
    import datasets

    finished = project.run("details_columns=bare")
    [cache_file] = project.files("cache/tiny/*/say|0.parquet")
    cache, details = (
        datasets.load_dataset("parquet", data_files=str(path), cache_dir=project.folder / "hf")
        for path in (cache_file, finished.details_file("say|0"))
    )
    assert details["train"].column_names == ["doc", "model_response", "metric"]
    texts = [row["model_response"]["text"][0] for row in details["train"]]
    assert sorted(cache["train"]["text"]) == sorted(texts)


def test_what_cannot_change_an_answer_computes_nothing(project, monkeypatch):
    first = project.run()
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", None)
    project.pick["metrics"] = ["acc", "acc_norm"]
    placement = ["models.0.model_args.batch_size=2", "models.0.model_args.dp_size=2"]
    for overrides in [], ["shards=5"], ["output_dir=" + str(project.folder / "b")], placement:
        again = project.run(*overrides)
        assert again.computed == 0
        assert again.scores["pick|2"].items() > first.scores["pick|2"].items()


@pytest.mark.parametrize(
    ("override", "computed"),
    [
        ("models.0.model_args.dtype=bfloat16", 20),
        ("models.0.model_args.system_prompt=Hi", 20),
        ("models.0.model_args.generation_parameters.max_new_tokens=3", 20),
        ("tasks.1.max_new_tokens=3", 10),
        ("tasks.1.stop=x", 10),
        ("tasks.1.temperature=0.5", 10),
        ("tasks.0.few_shots_select=sequential", 10),
    ],
)
def test_what_can_change_an_answer_is_computed_again(project, override, computed):
    project.run()
    assert project.run(override).computed == computed


def test_new_weights_or_a_new_template_at_the_same_path_miss(project):
    folder = project.model_args["model_name"] = str(save_model(project.folder / "m"))
    first = project.run()
    save_model(folder, seed=1)
    second = project.run()
    byte_tokenizer(chat_template="{{ messages[-1].content }}").save_pretrained(folder)
    assert (second.computed, project.run().computed) == (20, 20)
    assert first.file["config_general"]["model_sha"] != second.file["config_general"]["model_sha"]


def test_only_new_rows_and_repeats_are_computed(project):
    assert project.run("tasks=say", "max_samples=3").computed == 3
    assert project.run("tasks=say").computed == 7
    project.write("rows.jsonl", (project.folder / "rows.jsonl").read_text().replace("3 and", "3 &"))
    assert project.run("tasks=say").computed == 1

    four, six = project.run(SAMPLED % 4), project.run(SAMPLED % 6)
    assert (four.computed, six.computed) == (40, 20)
    samples = six.responses("say|0", "output_tokens")
    assert [own[:4] for own in samples] == four.responses("say|0", "output_tokens")
    assert len({tuple(tokens) for own in samples for tokens in own}) == 60


def test_settings_come_from_the_entry_then_the_model_then_the_task(project):
    project.say |= {"temperature": 0.5, "top_k": 5, "top_p": 0.5}
    project.model_args["generation_parameters"] = {"temperature": 0, "top_k": 6}
    config = project.run("tasks=[{task: say, top_k: 7}]").file["config_tasks"]["say|0"]
    settings = config["generation_parameters"]
    assert (settings["temperature"], settings["top_k"], settings["top_p"]) == (0, 7, 0.5)


def test_rolling_perplexity_of_a_uniform_model(project):
    model = random_model("llama")
    torch.nn.init.zeros_(model.lm_head.weight)
    model.save_pretrained(folder := save_model(project.folder / "m"))
    project.model_args.update(model_name=str(folder), max_length=4)
    project.say["metrics"] = ["bits_per_byte"]
    score = project.run("tasks=say").scores["say|0"]["bits_per_byte"]
    assert score == pytest.approx(math.log2(VOCABULARY))


def test_truncation_and_padding_are_counted(project):
    project.model_args.update(
        model_name=str(save_model(project.folder / "m", "lfm2")), max_length=12
    )
    questions = [f"{n}?" for n in range(10)] + ["a long question", "the longest question"]
    rows = ({"question": text, "options": ["a", "b"], "answer": "a"} for text in questions)
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    finished = project.run("tasks=[pick, {task: say, max_new_tokens: 3}]")
    summary = finished.file["summary_tasks"]["say|0"]
    assert (summary["truncated"], summary["padded"], summary["non_padded"]) == (2, 10, 2)
    assert "say|0: 2 prompts lose their start" in finished.stderr


def test_stages_one_by_one_and_a_shard_that_never_runs(project, monkeypatch):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 20)
    project.manifest["shards"] = 3
    assert "has not been planned" in project.run(command="work").stderr
    [plan] = json.loads(project.run(command="plan").stdout)
    assert (plan["requests"], plan["shards"]) == (20, 3)

    early = project.run(command="merge")
    assert early.code == 3
    assert "pick|2 (10 of 10 requests)" in early.stderr and "shard 1" in early.stderr
    assert not project.files("outputs/results/**/*")

    project.write_rows(0)  # work reads no dataset
    assert project.cli("work", plan["run"], "--shard=2").code == 0
    project.write_rows(10)
    merged = project.cli("merge", plan["run"], "--json")
    assert merged.computed == 20
    assert len(project.files("outputs/runs/*/attempts/*/claims/*")) == 1
    pinned = project.cli("run", Path(plan["run"]) / "manifest.yaml", "--json")
    assert (pinned.computed, pinned.scores) == (0, merged.scores)


def test_changes_after_planning_are_refused(project):
    folder = project.model_args["model_name"] = str(save_model(project.folder / "m"))
    project.run(command="plan")
    save_model(folder, seed=1)
    refused = project.run(command="work")
    assert refused.code == 1 and "differ from those that were planned" in refused.stderr

    project.run()
    project.write_rows(9)
    refused = project.run(command="merge")
    assert refused.code == 2 and "changed since it was planned" in refused.stderr


def test_a_glob_adds_new_checkpoints_and_survives_bad_ones(project):
    for step in 10, 2:
        save_model(project.folder / f"ckpt[a]/step-{step}", seed=step)
    project.manifest["models"] = [{"model_args": "model_name=ckpt[a]/step-*,device=cpu"}]
    first = project.run().models
    assert [model["model_name"] for model in first] == ["ckpt[a]/step-2", "ckpt[a]/step-10"]

    project.write("ckpt[a]/step-3/config.json", "{}")
    (save_model(project.folder / "ckpt[a]/step-4") / "model.safetensors").write_text("cut")
    save_model(project.folder / "ckpt[a]/step-20")
    finished = project.run()
    printed = json.loads(finished.stdout)
    *old, new = printed["models"]
    assert (finished.code, old, new["model_name"]) == (3, first, "ckpt[a]/step-20")
    assert "step-3 was skipped" in printed["errors"][0] and "cut short" in printed["errors"][1]


def test_missing_weights_are_not_made_up(project):
    folder = save_model(project.folder / "m")
    shutil.copy(save_model(project.folder / "deep", num_hidden_layers=3) / "config.json", folder)
    finished = project.run(f"models.0.model_args.model_name={folder}")
    assert finished.code == 3 and "would be random" in finished.stderr


def test_failed_requests_are_not_cached_and_work_tries_them_again(project, monkeypatch):
    project.run(command="plan")
    with monkeypatch.context() as patch:
        patch.setattr(Delivery, "finish", lambda delivery, _: delivery.fail("It broke."))
        assert project.run(command="work").code == 1
    incomplete = project.run(command="merge")
    assert incomplete.code == 3 and re.search(r"Shard 0: \S+, row \d: It broke", incomplete.stderr)
    assert project.run(command="work").code == 0
    assert project.run(command="merge").computed == 20


def test_a_worker_outlasts_a_short_outage(project, monkeypatch):
    project.run(command="plan")
    calls = itertools.count()

    def flaky(method):
        def call(*arguments):
            if next(calls) in (0, 2, 5, 9):
                raise ConnectionError
            return method(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "create", flaky(Folder.create))
        patch.setattr(Folder, "write", flaky(Folder.write))
        assert project.run(command="work").code == 0
    assert project.run(command="merge").computed == 20


def test_a_trainers_logs_beside_the_weights_change_nothing(project):
    project.model_args["model_name"] = str(save_model(project.folder / "m"))
    project.run()
    project.write("m/train_log.txt", "step 1")
    project.write("m/trainer_state.json", "{}")
    assert project.run().computed == 0


def test_two_models_of_one_name_keep_their_own_results(project):
    project.manifest["models"].append(
        {"name": "tiny", "model_args": project.model_args | {"dtype": "bfloat16"}}
    )
    project.run()
    assert len(project.files("outputs/results/tiny/*.json")) == 2


def test_weights_cache_and_outputs_on_fsspec_storage(project, tiny_model):
    memory, root = fsspec.filesystem("memory"), f"memory://{project.folder}/run[1]"
    for file in tiny_model.iterdir():
        memory.pipe_file(f"{root}/model/{file.name}", file.read_bytes())
    remote = f"output_dir={root}/out", f"cache_dir={root}/cache"
    finished = project.run(*remote, f"models.0.model_args.model_name={root}/model")
    stored = json.loads(memory.cat_file(finished.models[0]["results_url"]))
    assert stored["results"] == project.run().scores


def test_a_metric_that_raises_loses_no_answer_and_extras_may_differ(project):
    source = """
from lighteval_batch import *
EXTRAS = [{}, {"a": 1}, {"a": "x"}, {"b": [2]}]
print('noise')
def prompt(row, name):
    return Doc(row["question"], row["options"], 0, specific=EXTRAS[row["__index"] %% 4])
def length(doc, model_response):
    return len(model_response.text[0]) / %d
own = SampleLevelMetric("length", True, SamplingMethod.GENERATIVE, length)
metrics = [own, Metrics.loglikelihood_acc]
TASKS_TABLE = [LightevalTaskConfig("both", prompt, "rows.jsonl", None, metrics, generation_size=4)]
"""
    project.manifest |= {"custom_tasks": ["own.py"], "tasks": ["both"]}
    project.write("own.py", source % 0)
    failed = project.run()
    assert failed.code == 1 and "The metric length raised ZeroDivisionError" in failed.stderr
    project.write("own.py", source % 1)
    finished = project.run()
    assert finished.computed == 0
    extras = {row["doc"]["specific"] for row in finished.details("both|0")}
    assert extras == {"{}", '{"a":1}', '{"a":"x"}', '{"b":[2]}'}
    assert finished.scores["both|0"].keys() == {"length", "length_stderr", "acc", "acc_stderr"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("max_sampels=1", "Unknown key 'max_sampels'. Did you mean 'max_samples'?"),
        ("tasks=gsm8|0", "Unknown task 'gsm8'. Did you mean 'gsm8k'?"),
        ("tasks.0.metrics=acc_nrom", "Unknown metric 'acc_nrom'. Did you mean 'acc_norm'?"),
        ("tasks.1.num_samples=4", "Set a temperature above 0"),
        ("tasks=say|10", "only 9 other rows"),
        ("tasks=[say, {task: say, seed: 1}]", "listed twice"),
        ("custom_tasks=/nowhere.yaml", "/nowhere.yaml does not exist"),
        ("models.0.model_args=model_name=a,dtype", "Malformed model_args at character 19"),
        ("models.0.model_args=/nowhere.yaml", "Cannot read /nowhere.yaml"),
        ("models.0.model_args.dtyp=float32", "Did you mean 'dtype'?"),
        ("models.0.model_args.model_name=/no/model", "Cannot find the model folder /no/model"),
        ("models.0.model_args.model_name=not a name", "Cannot find the model 'not a name'"),
        ("models.0.model_args.override_chat_template=true", "the tokenizer has no template"),
        ("models.3.backend=x", "must be a list index below 1"),
        ("tasks.1.metrics=acc", "needs wrong choices beside the gold"),
        ("cache_dir=/dev/null/cache", "Cannot write to /dev/null/cache"),
        ("output_dir=/dev/null/out", "Cannot write to /dev/null/out"),
        ({"gold": "answer"}, "'answer' is a column. Write it as '{{ answer }}'"),
        ({"prompt": "{{ range }}"}, "gives a function"),
        ({"name": "pick"}, "'pick' is defined twice"),
        ({"dataset": "gone.csv"}, "gone.csv does not exist"),
        ({"prompt": "{{ qestion }}"}, "no column 'qestion'. Did you mean 'question'?"),
        ({"prompt": "{{ question"}, "not valid Jinja"),
        ({"metrics": ["acc"]}, "needs the key 'choices'"),
    ],
)
def test_bad_input_exits_2_before_a_model_loads(project, monkeypatch, override, message):
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", None)
    if isinstance(override, dict):
        project.say |= override
    finished = project.run(*[override] * isinstance(override, str))
    assert (finished.code, finished.stdout) == (2, "")
    assert message in finished.stderr and "Traceback" not in finished.stderr
