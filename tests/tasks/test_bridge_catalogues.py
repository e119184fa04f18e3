"""What the bridges find, what they refuse, and what they leave alone."""

import itertools
import json
import os
import subprocess
import sys
import zipfile
from unittest import mock

import pytest

from benchmarks import catalogues, peers
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.executors.kubernetes.detached import _bundle
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.seeding import seeded
from tests.conftest import COMMAND
from tests.support.mock_server import MockServer, chat

pytestmark = pytest.mark.bridges

QUIZ = {
    "task": "quiz",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}},
    "test_split": "test",
    "doc_to_text": "question",
    "doc_to_target": "answer",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 4},
    "metric_list": [{"metric": "exact_match"}],
}
CHOICE = {"output_type": "multiple_choice", "doc_to_choice": "options", "generation_kwargs": None}
CHOICE["metric_list"] = [{"metric": "acc"}]
MEAN = {"aggregation": "mean", "higher_is_better": True}
GROUP = "lm_eval/both:_average|1"
STEP = int(os.environ.get("BRIDGE_STEP", "25"))  # 1 checks every group and tag
TRANSLATE = """
import lighteval_batch as ours
from lighteval.metrics.metrics import Metrics
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc

TASKS_TABLE = [
    config(
        name, lambda row, _, doc=doc: doc(row["question"], ["a b c d e"], 0), "rows.jsonl", "",
        [metrics.chrf, metrics.ter], generation_size=12,
    )
    for name, config, doc, metrics in [
        ("theirs", LightevalTaskConfig, Doc, Metrics),
        ("ours", ours.LightevalTaskConfig, ours.Doc, ours.Metrics),
    ]
]
"""
AGGREGATED = "metric_list: [{metric: exact_match, aggregation: !function rules.lacking}]"
SHUFFLING = """
import random
generator = random.Random(42)

def shuffled(rows):
    def shuffle(row):
        return {"options": generator.sample([*row["options"], " a", " b"], 4)}
    return rows.map(shuffle)
"""
SAMPLED = """
from lighteval.metrics.metrics import Metrics
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc

metrics = [Metrics.pass_at_k_math({"k": 1}), Metrics.avg_at_n_math({"n": 4})]
prompt = lambda row, _: Doc(row["question"], ["4"], 0)
TASKS_TABLE = [LightevalTaskConfig("sums", prompt, "one.jsonl", "", metrics)]
"""
ASKING = """
import json, os, urllib.request
from statistics import fmean
from lighteval.metrics.metrics_sample import SampleLevelComputation
from lighteval.metrics.utils.metric_utils import SampleLevelMetric
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc, SamplingMethod

def ask(row, _=None):
    urllib.request.urlopen(os.environ["JUDGE"], json.dumps(row).encode()).close()
    return {"exact_match": 1}

class Asking(SampleLevelComputation):
    def compute(self, doc, model_response, **_):
        return ask(doc.query)["exact_match"]

metric = SampleLevelMetric("asked", True, SamplingMethod.GENERATIVE, Asking(), fmean)
prompt = lambda row, _: Doc(row["question"], [row["answer"]], 0)
TASKS_TABLE = [LightevalTaskConfig("asked", prompt, "rows.jsonl", "", [metric], generation_size=2)]
"""
JUDGED = """
import os
from statistics import fmean
from lighteval.metrics.metrics_sample import JudgeLLM
from lighteval.metrics.utils.metric_utils import SampleLevelMetric
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc, SamplingMethod

class Judge(JudgeLLM):
    def compute(self, doc, model_response, **_):
        return self.judge.evaluate_answer(doc.query, model_response.final_text[0])[0]

ask = lambda question, **_: [{"role": "user", "content": question}]
judge = Judge("gpt-4o", ask, lambda own: float(own[0]), "openai", url=os.environ["JUDGE"])
metric = SampleLevelMetric("judged", True, SamplingMethod.GENERATIVE, judge, fmean)
prompt = lambda row, _: Doc(row["question"], [row["answer"]], 0)
TASKS_TABLE = [LightevalTaskConfig("judged", prompt, "rows.jsonl", "", [metric], generation_size=2)]
"""


@pytest.fixture(autouse=True)
def hosts_asked_for():
    with catalogues.offline() as refused:
        yield refused


def with_quiz(project, spec="lm_eval/quiz", **keys):
    project.write("quiz.yaml", json.dumps(QUIZ | keys))
    project.manifest |= {"tasks": [spec], "custom_tasks": ["quiz.yaml"]}


def test_every_name_of_lightevals_leads_to_its_module_and_to_none_that_downloads(hosts_asked_for):
    from lighteval_batch.tasks.bridges import lighteval_index as index

    for module in index.name_patterns():
        if index.DOWNLOADING.intersection(module.split(".")):
            continue
        try:
            names = list(index.module_tasks(module))
        except InputError:  # it needs a package that is not installed
            continue
        for name in names[:: len(names) // 20 + 1]:
            for spelling in name, name.partition(":")[0]:
                found = index._modules_of(spelling)
                assert module in found, spelling
                assert not index.DOWNLOADING.intersection(".".join(found).split(".")), spelling
    assert len(index.listed_tasks()) > 50_000 and not hosts_asked_for


def test_groups_and_tags_have_the_members_that_lm_eval_gives_them(monkeypatch):
    from lm_eval.tasks import TaskManager, _factory

    from lighteval_batch.tasks.bridges.lm_eval_catalogue import Catalogue

    class Unloaded(_factory.ConfigurableTask):
        def __init__(self, config):
            self._config = mock.Mock(task=config["task"])

    def unloaded(factory, entry, overrides):
        return Unloaded(entry.cfg | (overrides or {}))

    monkeypatch.setattr(_factory.TaskFactory, "_build_task", unloaded)
    monkeypatch.setattr(_factory, "ConfigurableTask", Unloaded)
    catalogue, manager = Catalogue([]), TaskManager()
    for name in manager.all_subtasks[::STEP]:
        assert catalogue.index.find(name).yaml_path == manager.task_index[name].yaml_path
    differing, unread = {}, []
    for name in [*manager.all_groups[::STEP], *manager.all_tags[::STEP], "mmlu", "leaderboard"]:
        try:
            theirs = set(manager.load([name])["tasks"])
        except (TypeError, ValueError):  # lm-eval cannot read a few of its own
            unread.append(name)
            continue
        try:
            ours = {own.name for own in catalogue.members(name)}
        except InputError as error:
            ours = str(error)
        if ours != theirs:
            differing[name] = str(ours)[:150], str(theirs)[:150]
    # lm-eval gives all the tasks of its `mmlu` and `truthfulqa` one name, and keeps only the last.
    differing.pop("openllm", None)
    assert not differing and len(unread) < 10


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("lighteval/mmmu_pro", "images"),
        ("lighteval/mt_bench", "several turns"),
        ("lighteval/lcb:codegeneration", "outside a sandbox"),
        ("lighteval/emotion_classification", "grammar"),
        ("lighteval/piqa", "no labels"),
        ("lighteval/gsm8", "Did you mean 'lighteval/gsm8k'"),
        ("lighteval/xquad_eng", "lighteval[multilingual]"),
        ({"task": "lighteval/gsm8k", "metrics": "maj@4"}, "cannot judge"),
        ("lm_eval/mmmu_val_art", "images"),
        ("lm_eval/humaneval", "outside a sandbox"),
        ("lm_eval/ifeval", "immutabledict"),
        ("lm_eval/slr_bench_all", "SWI-Prolog"),
        ("lm_eval/helaswag", "Did you mean 'lm_eval/hellaswag'"),
        ({"task": "lm_eval/gsm8k", "metrics": "em"}, "its own metrics"),
        ({"task": "lm_eval/gsm8k", "num_samples": 4, "temperature": 1}, "repeats"),
    ],
)
def test_a_task_that_cannot_run_is_refused_when_planned(project, task, reason):
    project.manifest["tasks"] = [task]
    finished = project.run(command="plan")
    assert finished.code == 2 and reason in finished.stderr, finished.stderr


def test_a_dataset_out_of_reach_is_no_bad_input(project, monkeypatch):
    monkeypatch.setattr("lighteval_batch.storage.hub.FIRST_RETRY_SECONDS", 0)
    project.manifest["tasks"] = ["lm_eval/piqa"]
    finished = project.run(command="plan")
    assert finished.code == 1 and "Cannot fetch the dataset 'baber/piqa'" in finished.stderr


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"generation_kwargs": {"num_beams": 4}}, "beam search"),
        ({"generation_kwargs": {"no_repeat_ngram_size": 2}}, "no_repeat_ngram_size"),
        ({"doc_to_text": "{{ querstion }}"}, "'querstion' is undefined"),
        ({"doc_to_txt": "question"}, "doc_to_txt"),
        ({"num_fewshot": 10}, "shots"),
        ({"metric_list": [{"metric": "bypass"}]}, "no metric"),
        ({"dataset_kwargs": {"data_files": "absent.jsonl"}}, "absent.jsonl"),
        ({"dataset_path": "rows.jsonl"}, "belongs in data_files"),
        ({"task": None}, "needs a name"),
        ({"generation_kwargs": {"max_gen_toks": "1k"}}, "generation_kwargs"),
        ({"num_fewshot": "two"}, "'two'"),
        ({"metric_list": [MEAN | {"metric": "exact_mach"}]}, "load 'exact_mach'"),
        (CHOICE | {"metric_list": [{"metric": "bleu"}]}, "None of its metrics applies"),
        ({"include": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_a_fault_in_a_users_yaml_is_named(project, keys, reason):
    with_quiz(project, **keys)
    finished = project.run(command="plan")
    assert finished.code == 2 and reason in finished.stderr, finished.stderr


@pytest.mark.parametrize("step", ["process_results: !function rules.lacking", AGGREGATED])
def test_a_package_that_only_scoring_imports_is_missed_when_planned(project, step):
    project.write("rules.py", "def lacking(*values):\n    import not_installed")
    with_quiz(project)
    project.write("own.yaml", f"include: quiz.yaml\ntask: own\n{step}")
    project.manifest |= {"tasks": "lm_eval/own", "custom_tasks": "own.yaml"}
    finished = project.run(command="plan")
    assert finished.code == 2 and "not_installed" in finished.stderr


def test_a_modules_own_generator_shuffles_alike_with_a_cold_and_a_warm_cache(project):
    project.write("rules.py", SHUFFLING)
    with_quiz(project, **CHOICE, fewshot_split="test")
    project.write(
        "own.yaml", "include: quiz.yaml\ntask: own\nprocess_docs: !function rules.shuffled"
    )
    project.manifest |= {"tasks": "lm_eval/own|9", "custom_tasks": "own.yaml"}
    cold, warm = project.run(), project.run()
    assert (cold.computed, warm.computed) == (10, 0)
    rows = cold.details("lm_eval/own|9")
    assert [row["model_response"]["input"].count(row["doc"]["query"]) for row in rows] == [1] * 10


def test_data_is_found_above_the_yaml_and_a_repositorys_files_stay_its_own(project, monkeypatch):
    project.write("tasks/quiz.yaml", json.dumps(QUIZ))
    project.write("hub/org/rows/rows.jsonl", '{"question": "In the mirror?", "answer": "Yes"}')
    project.write(
        "tasks/other.yaml", json.dumps(QUIZ | {"task": "other", "dataset_path": "org/rows"})
    )
    project.manifest |= {"tasks": "lm_eval/quiz,lm_eval/other", "custom_tasks": "tasks"}
    project.manifest["datasets_dir"] = "hub"
    monkeypatch.chdir("/")
    assert [len(task.docs) for task in load_tasks(load_manifest(project.save()))] == [10, 1]


def first_prompt(project):
    [task] = load_tasks(load_manifest(project.save()))
    return task.docs[0].query


def with_processing(project, rules, process="rows.map(one)", **keys):
    project.write(
        "rules.py", f"import datasets, random\n{rules}\ndef process(rows): return {process}"
    )
    with_quiz(project, **keys)
    project.write(
        "own.yaml", "include: quiz.yaml\ntask: own\nprocess_docs: !function rules.process"
    )
    project.manifest |= {"tasks": "lm_eval/own|0", "custom_tasks": "own.yaml"}


def test_an_edit_of_a_function_that_maps_the_rows_changes_the_prompts(project):
    for word in "Old", "Newer":
        with_processing(project, f"def one(row): return {{'question': '{word}'}}")
        assert first_prompt(project) == word


@pytest.mark.parametrize("shots_split", ["train", None])
@pytest.mark.parametrize(
    "process", ["rows.map(one)", "datasets.Dataset.from_list([row | one(row) for row in rows])"]
)
def test_rows_are_shuffled_as_in_lm_eval_whatever_ran_before(project, process, shots_split):
    from lm_eval.tasks import TaskManager

    files = {"test": str(project.folder / "rows.jsonl")}
    files["train"] = str(
        project.write("shots.jsonl", '{"question": "1?", "answer": " 2", "options": [" 2"]}')
    )
    rules = "def one(row): return {'question': str(random.random())}"
    with_processing(
        project, rules, process, dataset_kwargs={"data_files": files}, training_split=shots_split
    )
    cold = first_prompt(project)
    manager = TaskManager(include_path=str(project.folder), include_defaults=False)
    with seeded(0):
        theirs = manager.load(["own"])["tasks"]["own"].task_docs[0]["question"]
    assert cold == theirs == first_prompt(project)


def test_rows_that_a_function_loads_as_a_list_are_processed(project):
    rules = "load = lambda **_: {'test': [{'question': 'Listed?', 'answer': 'Yes'}]}"
    with_processing(project, rules, "datasets.Dataset.from_list(rows)")
    with (project.folder / "own.yaml").open("a") as file:
        file.write("\ncustom_dataset: !function rules.load")
    assert first_prompt(project) == "Listed?"


def test_an_installed_task_that_shuffles_does_without_the_cache():
    from lighteval_batch.tasks.bridges.lm_eval_catalogue import Catalogue
    from lighteval_batch.tasks.bridges.lm_eval_recipe import may_shuffle

    recipes = [next(Catalogue([]).members(name)) for name in ("hellaswag", "gpqa_main_zeroshot")]
    assert [may_shuffle(recipe.config()) for recipe in recipes] == [False, True]


@pytest.mark.parametrize(
    "keys",
    [
        {"dataset_kwargs": {"data_files": {"test": "data/*.jsonl"}}},
        {"dataset_kwargs": {"data_dir": "data"}},
        {"dataset_kwargs": {"data_dir": "data", "data_files": {"test": "test.jsonl"}}},
        {"dataset_path": "data", "dataset_kwargs": None},
    ],
)
def test_data_beside_the_yaml_is_read_and_shipped_from_any_folder(project, monkeypatch, keys):
    folder = "tasks" if "dataset_path" in keys else "run[1]"
    project.write(f"{folder}/quiz.yaml", json.dumps(QUIZ | keys))
    project.write(f"{folder}/data/test.jsonl", '{"question": "Beside?", "answer": "Yes"}')
    project.manifest |= {"tasks": "lm_eval/quiz", "custom_tasks": folder}
    monkeypatch.chdir("/")
    assert first_prompt(project) == "Beside?"
    project.manifest["executor"] = {"kind": "kubernetes", "image": "image"}
    assert any(path.endswith("test.jsonl") for path in _bundle(load_manifest(project.save())))


def test_a_name_in_two_files_is_refused_only_if_it_is_run(project):
    with_quiz(project)
    for folder in "base", "mine":
        project.write(f"{folder}/twice.yaml", json.dumps(QUIZ | {"task": "twice"}))
    project.manifest["custom_tasks"] += ["base", "mine"]
    assert first_prompt(project) == "0 and 0?"
    refused = project.run("tasks=lm_eval/twice", command="plan")
    assert refused.code == 2 and "mine/twice.yaml" in refused.stderr


def test_a_script_above_lm_evals_yaml_is_not_run(project):
    project.write("tasks/below/quiz.yaml", json.dumps(QUIZ))
    project.write("tasks/generate.py", "raise RuntimeError")
    project.manifest |= {"tasks": "lm_eval/quiz", "custom_tasks": "tasks"}
    assert first_prompt(project) == "0 and 0?"


def test_a_rule_that_fails_on_a_made_up_answer_is_told_when_planned(project):
    project.write("rules.py", "score = lambda row, results: row['answr']")
    with_quiz(project)
    project.write(
        "own.yaml", "include: quiz.yaml\ntask: own\nprocess_results: !function rules.score"
    )
    project.manifest |= {"tasks": "lm_eval/own", "custom_tasks": "own.yaml"}
    planned = project.run(command="plan")
    assert planned.code == 0 and "answr" in planned.stderr


def test_a_name_of_both_a_task_and_a_group_runs_all_as_in_lighteval():
    selected = [entry for entry, _ in select_tasks([TaskEntry(task="lighteval/boolq|0")], [])]
    assert [own.name for own in selected] == ["lighteval/boolq", "lighteval/boolq:contrastset"]
    pinned = [own.model_copy(update={"revision": own.name}) for own in selected]
    assert [entry for entry, _ in select_tasks(pinned, [])] == pinned


def test_a_hub_dataset_is_asked_for_at_its_pinned_commit(project, monkeypatch):
    """The Hub's local cache gives the commit. `datasets` would need the Hub itself."""
    import datasets
    from huggingface_hub import constants

    project.write(f"hub/datasets--org--rows/snapshots/{'a' * 40}/README.md", "")
    project.write("hub/datasets--org--rows/refs/main", "a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(project.folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    rows = datasets.Dataset.from_list([{"question": "1?", "answer": "1"}])
    monkeypatch.setattr(datasets, "load_dataset", load := mock.Mock(return_value={"test": rows}))
    with_quiz(project, dataset_path="org/rows", dataset_kwargs=None)
    assert project.run().file["config_tasks"]["lm_eval/quiz|0"]["hf_revision"] == "a" * 40
    project.write("hub/datasets--org--rows/refs/main", "b" * 40)
    assert project.run(command="merge").code == 0
    asked = [(call.kwargs["path"], call.kwargs["revision"]) for call in load.call_args_list]
    assert asked == [("org/rows", "a" * 40)] * 2


def test_lightevals_sampled_metrics_see_every_answer_and_no_thought(project):
    project.write("sampled.py", SAMPLED)
    replies = itertools.cycle(["<think>4", "<think>4</think>4", "no", "no"])
    project.write("one.jsonl", '{"question": "2 and 2?"}')
    with MockServer() as server:
        server.reply = lambda body: chat(next(replies))
        model_args = {"model_name": "m", "base_url": server.url}
        project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
        project.manifest |= {"tasks": [{"task": "sums", "temperature": 1}]}
        scores = project.run("custom_tasks=" + str(project.folder / "sampled.py")).scores
    assert scores["sums|0"] == {"pass@k:k=1": 0.25, "avg@n:n=4": 0.25}


def test_lightevals_judge_is_called_by_the_merge_alone(project, monkeypatch):
    project.write("judged.py", JUDGED)
    project.manifest |= {"tasks": "judged", "custom_tasks": "judged.py"}
    with MockServer() as server:
        server.reply = lambda body: chat("1" if "3 and" in str(body) else "0")
        monkeypatch.setenv("JUDGE", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        assert project.run(command="plan").code == 0 and not server.requests
        assert project.run().scores["judged|0"]["judged"] == 0.1
    assert len(server.requests) == 10


@pytest.mark.parametrize(("task", "file"), [("asked", "asking.py"), ("lm_eval/quiz", "quiz.yaml")])
def test_only_real_answers_are_sent_to_a_metrics_own_judge(project, monkeypatch, task, file):
    project.write("asking.py", ASKING)
    project.write("quiz_yaml", json.dumps(QUIZ))
    project.write(
        "quiz.yaml", "include: quiz_yaml\ntask: quiz\nprocess_results: !function asking.ask"
    )
    project.manifest |= {"tasks": task, "custom_tasks": file}
    with MockServer() as judge:
        monkeypatch.setenv("JUDGE", judge.url)
        shown = project.cli("tasks", "show", task, "--custom-tasks", project.folder / file)
        assert shown.code == 0 and project.cli("run", project.save(), "--dry-run").code == 0
        assert not judge.requests
        assert project.run(command="plan").code == 0 and not judge.requests
        assert project.run().code == 0 and len(judge.requests) == 10


def test_cmmlu_loads_from_a_script_and_a_zip_in_both_packages(project):
    script = project.write("mirror/haonan-li/cmmlu/cmmlu.py", "raise SystemExit")
    with zipfile.ZipFile(script.with_name("cmmlu_v1_0_1.zip"), "w") as archive:
        for split in "dev", "test":
            archive.writestr(
                f"{split}/arts.csv", f",Question,A,B,C,D,Answer\n0,{split}?,a,b,c,d,B\n"
            )
    project.manifest["tasks"] = ["lm_eval/cmmlu_arts|1", "lighteval/cmmlu_zho_mcf:arts|1"]
    project.manifest["datasets_dir"] = "mirror"
    assert project.run().file["summary_general"]["samples"] == 2


def test_lightevals_question_template_keeps_the_order_of_the_golds():
    from lighteval.tasks.templates.qa import get_qa_prompt_function
    from lighteval.utils.language import Language

    from lighteval_batch.tasks.bridges import lighteval_task  # noqa: F401

    golds = [str(number) for number in range(20)]
    prompt = get_qa_prompt_function(Language.ENGLISH, lambda row: row)
    doc = prompt({"question": "Which?", "choices": golds}, "task")
    assert [choice.strip() for choice in doc.choices] == golds


def test_a_sample_is_never_its_own_shot_and_each_seed_has_other_shots(project):
    with_quiz(project, "lm_eval/quiz|6")
    project.manifest["num_fewshot_seeds"] = 2
    finished = project.run()
    rows = finished.details("lm_eval/quiz|6")
    assert all(row["model_response"]["input"].count(row["doc"]["query"]) == 1 for row in rows)
    assert len({row["model_response"]["input"] for row in rows}) == len(rows) == 20


def test_yaml_in_the_output_folder_is_not_run(project):
    with_quiz(project)
    project.write("outputs/runs/planted.yaml", json.dumps(QUIZ | {"task": "other"}))
    finished = project.run("custom_tasks=[" + str(project.folder) + "]")
    assert finished.code == 2 and "planted.yaml would be run as code" in finished.stderr


def test_the_stages_run_apart_and_a_worker_imports_neither_package(project, shared):
    with_quiz(project, **CHOICE)
    group = {"group": "both", "task": ["quiz", "arc_easy"], "num_fewshot": 1}
    project.write("both.yaml", json.dumps(group | {"aggregate_metric_list": [{"metric": "acc"}]}))
    project.manifest |= {"tasks": ["lm_eval/both", "lighteval/winogrande"], "max_samples": 12}
    project.manifest["custom_tasks"] += ["both.yaml"]
    project.manifest["datasets_dir"] = str(shared / "data/hub")
    assert project.run(command="plan").code == 0
    work = [sys.executable, "-X", "importtime", *COMMAND[1:], "work", project.save()]
    imports = subprocess.run(work, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "torch" in packages and not packages & {"lighteval", "lm_eval", "datasets"}

    merged = project.run(command="merge")
    quiz, arc = (merged.scores[f"lm_eval/{name}|1"]["acc"] for name in ("quiz", "arc_easy"))
    assert merged.scores[GROUP]["acc"] == pytest.approx((10 * quiz + 12 * arc) / 22)
    again = project.run()
    assert again.computed == 0 and again.scores == merged.scores

    urls = (finished.models[0]["results_url"] for finished in (merged, again))
    changes = json.loads(project.cli("compare", *urls, "--json").stdout)["changes"]
    [group] = [change for change in changes if change["task"] == GROUP]
    assert group["baseline"] == pytest.approx(merged.scores[GROUP]["acc"])


def test_a_derived_group_renames_its_tasks_and_averages(project):
    with_quiz(project, **CHOICE)
    means = {"aggregate_metric_list": [{"metric": "acc"}]}
    project.write("inner.yaml", json.dumps({"group": "inner", "task": ["quiz"]} | means))
    project.write("outer.yaml", json.dumps({"group": "outer", "task": ["inner"]} | means))
    project.manifest["custom_tasks"] += ["inner.yaml", "outer.yaml"]
    project.manifest["tasks"] += [{"task": "lm_eval/outer", "as": "told", "system_prompt": "Hi. "}]
    assert project.run().code == 0
    merged = project.run(command="merge")
    renamed = {"told:quiz|0", "told:inner:_average|0", "told:_average|0"}
    assert merged.scores.keys() == {"lm_eval/quiz|0", *renamed, "all"}
    assert merged.responses("told:quiz|0", "input")[0].startswith("Hi. ")
    assert merged.responses("lm_eval/quiz|0", "input")[0] == "0 and 0?"


def test_a_derived_task_of_lightevals_keeps_its_names_when_pinned():
    entry = TaskEntry.model_validate({"task": "lighteval/boolq|0", "as": "mine"})
    selected = [entry for entry, _ in select_tasks([entry], [])]
    assert [own.key for own in selected] == ["mine|0", "mine:contrastset|0"]
    assert [entry for entry, _ in select_tasks(selected, [])] == selected


def test_a_metric_written_for_lighteval_scores_any_task(project):
    project.write(
        "own.py",
        "from lighteval.metrics.utils.metric_utils import SampleLevelMetric\n"
        "from lighteval.metrics.metrics_sample import SampleLevelComputation\n"
        "from lighteval.tasks.requests import SamplingMethod\n"
        "class Half(SampleLevelComputation):\n"
        "    def compute(self, doc, model_response, **_): return 0.5\n"
        "METRICS_TABLE = [SampleLevelMetric('half', True, SamplingMethod.GENERATIVE, Half(), max)]",
    )
    project.manifest["custom_tasks"].append("own.py")
    assert project.run("tasks=[{task: say, metrics: half}]").scores["say|0"]["half"] == 0.5


def test_an_edited_prompt_is_planned_again_and_an_edited_metric_is_not(project):
    with_quiz(project)
    assert project.run().computed == 10
    with_quiz(project, metric_list=[{"metric": "chrf"}])
    finished = project.run()
    assert finished.computed == 0 and "chrf_stderr" in finished.scores["lm_eval/quiz|0"]
    with_quiz(project, description="Add.\n")
    assert "have changed" in project.run(command="merge").stderr
    assert project.run().computed == 10


def test_repeats_are_sampled_and_a_chat_server_gets_turns(project):
    sampled = {"until": ["\n"], "do_sample": True, "temperature": 0.5}
    votes = [
        {"name": "vote", "filter": [{"function": "majority_vote"}, {"function": "take_first"}]}
    ]
    with_quiz(project, "lm_eval/quiz|1", repeats=3, generation_kwargs=sampled, filter_list=votes)
    with MockServer() as server:
        server.reply = lambda body: chat(" 4")
        model_args = {"model_name": "m", "base_url": server.url}
        project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
        scores = project.run().scores
    assert scores["lm_eval/quiz|1"]["exact_match,vote"] == 0.1
    assert len({body["seed"] for body in server.bodies}) == 30
    assert [turn["role"] for turn in server.bodies[0]["messages"]] == ["user", "assistant", "user"]


def test_a_users_files_travel_with_a_detached_driver(project):
    project.write("common/base_yaml", "include: quiz_yaml\ndoc_to_target: !function below.gold.of")
    project.write("common/quiz_yaml", json.dumps(QUIZ))
    project.write("common/below/gold.py", "of = lambda row: row['answer']")
    project.write("tasks/rules.py", "text = lambda row: row['question']")
    project.write(
        "tasks/own.yaml", "include: ../common/base_yaml\ndoc_to_text: !function rules.text"
    )
    (project.folder / "rows.jsonl").rename(project.folder / "tasks/rows.jsonl")
    project.manifest |= {"tasks": ["lm_eval/quiz", "lighteval/gsm8k"], "custom_tasks": "tasks"}
    project.manifest["executor"] = {"kind": "kubernetes", "image": "image"}
    names = {path.rpartition("/")[2] for path in _bundle(load_manifest(project.save()))}
    assert names == {
        "manifest.yaml",
        "own.yaml",
        "base_yaml",
        "quiz_yaml",
        "rules.py",
        "gold.py",
        "rows.jsonl",
    }


def test_lightevals_pmi_and_translation_scores_are_the_right_ones(project, shared):
    """lighteval fails on the first, and misreads the references of the second."""
    peers.link_datasets(shared / "data/hub", project.folder / "hub")
    pmi = "cmmlu_zho_cf:anatomy|0"
    project.manifest |= {"datasets_dir": "hub", "max_samples": 8}
    project.write("translate.py", TRANSLATE)
    project.manifest |= {"custom_tasks": "translate.py"}
    project.manifest["tasks"] = [f"lighteval/{pmi}", pmi, "theirs", "ours"]
    scores = project.run().scores
    assert scores["theirs|0"] == scores["ours|0"] and scores["ours|0"]["ter"] > 0
    assert scores[f"lighteval/{pmi}"] == scores[pmi]


def test_lightevals_rolling_perplexity_equals_the_built_in_one(project, shared):
    """lighteval crashes on it. The parity suite compares the built-in one with lm-eval's."""
    name = "wikitext:103:document_level|0"
    project.manifest |= {"tasks": [name, f"lighteval/{name}"], "max_samples": 2}
    scores = project.run(f"datasets_dir={shared / 'data/hub'}").scores
    assert scores[f"lighteval/{name}"] == pytest.approx(scores[name], rel=1e-6)


def test_tasks_are_listed_and_shown(project, shared):
    mirror = f"--datasets-dir={shared / 'data/hub'}"
    shown = project.cli("tasks", "show", "lm_eval/winogrande|0", mirror, "--json")
    first, second = json.loads(shown.stdout)
    assert first["prompt"] != second["prompt"] and first["choices"] == second["choices"]
    listed = project.cli("tasks", "list", "lighteval/arc")
    assert "lighteval/arc:easy" in listed.stdout and 0 < listed.stderr.count("Not listed") < 8
    project.manifest |= {"tasks": "lm_eval/gsm8k", "datasets_dir": str(shared / "data/hub")}
    project.manifest["max_samples"] = 1
    assert [task.name for task in load_tasks(load_manifest(project.save()))] == ["lm_eval/gsm8k|5"]


@pytest.mark.parametrize(
    ("keys", "twin"), [(CHOICE, "pick"), ({}, "say"), ({"output_type": "loglikelihood"}, "say")]
)
def test_the_golds_bits_are_those_of_the_same_task_in_our_yaml(project, keys, twin):
    with_quiz(project, **keys, target_delimiter="")
    project.manifest["custom_tasks"].append("tasks.yaml")
    project.manifest["tasks"] = [
        {"task": name, "metrics": "gold_bits_per_byte"} for name in ("lm_eval/quiz", twin)
    ]
    finished = project.run()
    assert finished.scores["lm_eval/quiz|0"]["gold_bits_per_byte"] == pytest.approx(
        finished.scores[f"{twin}|0"]["gold_bits_per_byte"], rel=1e-5
    )
    assert not any(finished.responses("lm_eval/quiz|0", "text"))


def test_a_task_with_a_placeholder_for_its_gold_has_no_bits(project):
    with_quiz(project, doc_to_target=0)
    refused = project.run("tasks=[{task: lm_eval/quiz, metrics: gold_bits_per_byte}]")
    assert refused.code == 2 and "row 0 (counted from 0) has none" in refused.stderr


@pytest.mark.parametrize(("keys", "metric"), [(CHOICE, "acc"), ({}, "exact_match")])
def test_a_suite_takes_an_lm_eval_group_by_its_own_metric_or_its_golds_bits(project, keys, metric):
    with_quiz(project, **keys)
    group = {"group": "both", "aggregate_metric_list": [{"metric": metric}]}
    group["task"] = [{"task": "quiz", "num_fewshot": 1}]
    project.write("both.yaml", json.dumps(group))
    project.manifest["custom_tasks"].append("both.yaml")
    project.manifest["tasks"] = [{"task": "lm_eval/both", "as": "mine"}]
    project.manifest["suites"] = {
        "own": [{"task": "lm_eval/both", "metric": metric}],
        "bits": [{"task": "lm_eval/both", "metric": "gold_bits_per_byte"}],
        "derived": [{"task": "mine", "metric": "gold_bits_per_byte"}],
    }
    scores = project.run().scores
    average = scores["lm_eval/both:_average|1"]
    assert scores["suite:own"]["score"] == average[metric]
    assert scores["suite:bits"]["score"] == average["gold_bits_per_byte"] > 0
    assert scores["suite:derived"] == pytest.approx(scores["suite:bits"])
    assert project.run(command="merge").scores == scores
