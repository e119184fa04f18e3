"""Entries with a name, a system prompt or a metric of their own."""

import pytest

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import InputError
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import Style
from tests.conftest import ROOT
from tests.support.mock_server import chat, serving

LENGTH = str(ROOT / "examples/tasks/length.py")
OWN = """
from lighteval_batch import *
metric = SampleLevelMetric({!r}, True, SamplingMethod.GENERATIVE, lambda doc, model_response: 1)
METRICS_TABLE = [metric]
"""


@pytest.fixture
def server(project):
    yield from serving(project, 0)


def loaded(project, *entries, custom=()):
    project.save()
    files = [str(file) for file in (project.folder / "tasks.yaml", *custom)]
    keys = project.manifest | {"tasks": list(entries), "custom_tasks": files}
    return load_tasks(Manifest.parse(keys, "eval.yaml"))


def test_one_run_asks_equal_requests_once(project, server):
    server.reply = lambda body: chat("4" if body["messages"][0]["role"] == "system" else "it is 4")
    project.manifest["custom_tasks"].append(LENGTH)
    project.manifest["tasks"] = [
        "say",
        {"task": "say", "as": "counted", "metrics": ["words"]},
        {"task": "say", "as": "brief", "system_prompt": "Be brief.", "metrics": ["em", "words"]},
    ]
    finished = project.run()
    scores, configs = finished.scores, finished.file["config_tasks"]
    assert (scores["say|0"]["em"], scores["brief|0"]["em"]) == (0, 0.1)
    assert (scores["counted|0"]["words"], scores["brief|0"]["words"]) == (3, 1)
    assert len(server.requests) == 20
    assert (configs["brief|0"]["name"], configs["brief|0"]["system_prompt"]) == ("say", "Be brief.")
    assert "system_prompt" not in configs["say|0"]
    assert {row["doc"]["task_name"] for row in finished.details("brief|0")} == {"brief|0"}
    # From the stored settings alone, as a cluster's merge job does.
    [run] = project.files("outputs/runs/*/manifest.yaml")
    assert "as: brief" in run.read_text()
    assert project.cli("merge", run.parent, "--json").scores == scores


def test_a_copy_of_a_task_does_not_shrink_the_error_of_all(project, server):
    server.reply = lambda body: chat("4")
    scores = project.run("tasks=[say, {task: say, as: copy}]").scores
    assert scores["all"] == scores["say|0"] == pytest.approx({"em": 0.1, "em_stderr": 0.1})


def test_a_new_name_keeps_the_answers_and_a_new_system_prompt_does_not(project, server):
    sampled = {"task": "say|2", "temperature": 1, "num_samples": 2, "max_samples": 3}
    for changes, computed in [
        ({}, 6),
        ({"as": "more", "num_samples": 3}, 3),
        ({"as": "more", "system_prompt": "A"}, 6),
        ({"as": "more", "system_prompt": "B"}, 6),
    ]:
        project.manifest["tasks"] = [sampled | changes]
        server.requests.clear()
        assert (project.run().code, len(server.requests)) == (0, computed)


def test_a_group_keeps_its_subsets_and_has_its_own_average(project, server):
    project.pick = project.say | {"name": "both:a"}
    project.say |= {"name": "both:b"}
    project.manifest["tasks"] = ["both|1", {"task": "both|1", "as": "again", "max_samples": 2}]
    keys = [f"{group}:{end}|1" for group in ("both", "again") for end in ("a", "b", "_average")]
    assert project.run().scores.keys() == {*keys, "all"}
    [run] = project.files("outputs/runs/*/manifest.yaml")
    assert project.cli("merge", run.parent, "--json").scores.keys() == {*keys, "all"}


@pytest.mark.parametrize("selection", ["balanced", "random", "random_sampling"])
def test_the_rows_and_shots_are_the_originals(project, selection):
    entry = {"task": "pick|3", "few_shots_select": selection, "max_samples": 4}
    original, derived = (
        [(doc.id, [shot.id for shot in doc.fewshot_samples]) for doc in task.docs]
        for task in loaded(project, entry, entry | {"as": "other", "system_prompt": "Hi"})
    )
    assert original == derived and len(derived) == 4


@pytest.mark.parametrize(("own", "sent"), [(None, "model's"), ("entry's", "entry's"), ("", None)])
def test_an_entrys_system_prompt_replaces_the_models(project, own, sent):
    project.model_args["system_prompt"] = "model's"
    [task] = loaded(project, {"task": "say", "system_prompt": own})
    model = Manifest.parse(project.manifest, "eval.yaml").models[0].model_args
    assert task.style(model, uses_chat=True) == Style(sent, True)


def test_an_entrys_system_prompt_replaces_the_tasks(project):
    file = project.write(
        "talk.py",
        "from lighteval_batch import *\n"
        "turns = [{'role': 'system', 'content': 'old'}, {'role': 'user', 'content': 'q'}]\n"
        "ask = lambda row, name: Doc('q', ['a'], 0, messages=turns)\n"
        "TASKS_TABLE = [LightevalTaskConfig('t', ask, 'rows.jsonl', None, [Metrics.exact_match])]",
    )
    tasks = loaded(project, "t", {"task": "t", "as": "u", "system_prompt": "new"}, custom=[file])
    prompts = [task.prompts(slice(1), "GENERATIVE", Style("new"))[0][0] for task in tasks]
    assert [prompt.content for prompt in prompts] == ["old\n\nq", "new\n\nq"]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        *(([("say", bad)], "is no name") for bad in ("", "a b", "a|5", "a,b", "../a", "lm_eval/a")),
        *(([("say", bad)], "an average or a suite") for bad in ("all", "suite:a", "a:_average")),
        ([("say", "pick")], "pick is already a task"),
        ([("say", "GSM8K")], "gsm8k is already a task"),
        ([("say", "mmlu:mine")], "mmlu is already a task or a group"),
        ([("say|0", "a"), ("pick|1", "a")], "Both say and pick"),
        ([("arc", "a:b")], "arc|0 is a group"),
        ([("arc", "a"), ("say", "a:easy")], "a:easy|0 is listed twice"),
    ],
)
def test_a_bad_name_is_refused(project, entries, cause):
    with pytest.raises(InputError) as refused:
        loaded(project, *({"task": task, "as": name} for task, name in entries))
    assert cause in str(refused.value)


def test_perplexity_takes_no_system_prompt(project):
    project.say["metrics"] = ["word_perplexity"]
    with pytest.raises(InputError, match="takes no system_prompt"):
        loaded(project, {"task": "say", "system_prompt": "Hi"})


def test_a_yaml_task_names_a_metric_of_a_later_file(project):
    project.say["metrics"] = ["words", "em"]
    [task] = loaded(project, "say", custom=[LENGTH])
    assert [metric.names for metric in task.config.metrics] == [["words"], ["em"]]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (OWN.format("em"), "'em' is a built-in metric"),
        (OWN.format("words"), "'words' is defined twice"),
        (OWN.format("qem"), "Both the task and a METRICS_TABLE"),
        (OWN.format("qen"), "Unknown metric 'qem'"),
        ("METRICS_TABLE = [len]", "must list metrics"),
        ("METRICS = []", "or its metrics in METRICS_TABLE"),
    ],
)
def test_a_metric_of_the_users_needs_its_own_name(project, code, cause):
    task = "say" if "qen" in code else "triviaqa"
    custom = [LENGTH, project.write("own.py", code)]
    with pytest.raises(InputError, match=cause):
        loaded(project, {"task": task, "metrics": ["qem"]}, custom=custom)
