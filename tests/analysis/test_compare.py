"""compare and the gate, on runs against a server whose answers the test chooses."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.conftest import ROOT
from tests.support.mock_server import MockServer, chat
from tests.support.report import ODD_METRIC, ODD_TASKS, write_odd_run

ROWS = 40


@pytest.fixture
def evaluate(project):
    """A model named `wrong-N` gets the first N rows wrong."""

    def reply(body):
        number = int(body["messages"][-1]["content"].split()[0])
        is_wrong = number < int(body["model"].split("-")[1])
        return chat("it is not known" if is_wrong else f"the sum is {2 * number}")

    project.write_rows(ROWS)
    project.say["gold"] = "the sum is{{ answer }}"
    project.manifest["tasks"] = ["say|0"]
    with MockServer() as server:
        server.reply = reply

        def run(name, *overrides):
            model_args = {"model_name": name, "base_url": server.url}
            project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
            return project.run(*overrides)

        yield run


def url(finished):
    return finished.models[0]["results_url"]


def compared(project, *arguments):
    finished = project.cli("compare", *arguments, "--json")
    return finished.code, json.loads(finished.stdout)


def test_a_drop_is_counted_tested_and_gated(project, evaluate):
    old, new = url(evaluate("wrong-2")), url(evaluate("wrong-14"))
    code, summary = compared(project, old, new)
    [change] = summary["changes"]
    assert (code, summary["gate"], change["test"]) == (0, None, "McNemar")
    assert (change["worse_samples"], change["better_samples"], change["samples"]) == (12, 0, ROWS)
    assert (change["difference"], change["p_value"]) == pytest.approx((-0.3, 2 / 2**12))
    gate = "--fail-on-regression"
    assert compared(project, old, new, gate)[0] == 4
    assert compared(project, old, new, gate, "--tolerance=0.29")[0] == 4
    assert compared(project, old, new, gate, "--tolerance=0.3")[0] == 0
    assert compared(project, new, old, gate)[1]["changes"][0]["verdict"] == "better"
    assert compared(project, old, url(evaluate("wrong-5")), gate)[0] == 0


def test_corpus_metrics_are_rescored_and_lower_may_be_better(project, evaluate):
    project.say["metrics"] = ["bleu", "ter"]
    old, new = evaluate("wrong-2"), evaluate("wrong-24")
    bleu, ter = compared(project, url(old), url(new))[1]["changes"]
    for change in bleu, ter:
        before, after = (run.scores["say|0"][change["metric"]] for run in (old, new))
        assert change["difference"] == pytest.approx(after - before)
        assert (change["verdict"], change["test"]) == ("worse", "bootstrap")
    assert bleu["interval"][1] < 0 < ter["interval"][0]


def test_lists_of_verdicts_and_of_golds(project, evaluate):
    module = """
from lighteval_batch import *
def verdicts(doc, model_response):
    return [True, "sum" in model_response.text[0]]
pooled = lambda rows: sum(map(sum, rows)) / sum(map(len, rows))
metric = SampleLevelMetric("share", True, SamplingMethod.GENERATIVE, verdicts, pooled)
prompt = lambda row, name: Doc(row["question"], [["a", "GOLD"]], 0)
TASKS_TABLE = [LightevalTaskConfig("own", prompt, "rows.jsonl", None, [metric], generation_size=5)]
"""
    project.manifest |= {"tasks": ["own|0"], "custom_tasks": [str(project.write("a.py", module))]}
    old = url(evaluate("wrong-0"))
    [change] = compared(project, old, url(evaluate("wrong-20")))[1]["changes"]
    assert (change["difference"], change["verdict"]) == (-0.25, "worse")
    project.manifest["custom_tasks"] = [str(project.write("b.py", module.replace("GOLD", "b")))]
    assert "the choices differ" in project.cli("compare", old, url(evaluate("wrong-1"))).stderr


OWN_CORPUS = """
from lighteval_batch import *
right = lambda doc, model_response: float("sum" in model_response.text[0])
squared = lambda rows: (sum(rows) / len(rows)) ** 2
metrics = [
    CorpusLevelMetric("squared", True, SamplingMethod.GENERATIVE, right, squared),
    Metrics.exact_match,
]
prompt = lambda row, name: Doc(row["question"], ["never said"], 0)
TASKS_TABLE = [LightevalTaskConfig("own", prompt, "rows.jsonl", None, metrics, generation_size=5)]
"""


@pytest.mark.parametrize(
    ("settings", "verdict", "codes"),
    [
        ([], "worse", [4, 0, 0, 0]),
        (["bootstrap_iters=0"], "not tested", [4, 4, 0, 0]),
        (["max_samples=30"], "not tested", [4, 4, 4, 4]),
    ],
)
def test_a_corpus_score_of_ones_own_fails_the_gate(project, evaluate, settings, verdict, codes):
    project.write("own.py", OWN_CORPUS)
    project.manifest |= {"tasks": ["own|0"], "custom_tasks": ["own.py"]}
    old = url(evaluate("wrong-4"))
    far, near, better = (url(evaluate(f"wrong-{count}", *settings)) for count in (30, 5, 1))
    gate = old, "--fail-on-regression", "--common-samples"
    cases = [far], [near], [better], [far, "--tolerance=0.9"]
    outcomes = [compared(project, *gate, *case) for case in cases]
    assert [code for code, _ in outcomes] == codes
    assert [change["verdict"] for change in outcomes[0][1]["changes"]] == [verdict, "same"]


def test_the_seeds_of_a_sample_are_one_cluster(project, evaluate):
    project.manifest |= {"tasks": ["say|1"], "num_fewshot_seeds": 3}
    [change] = compared(project, url(evaluate("wrong-0")), url(evaluate("wrong-4")))[1]["changes"]
    assert (change["samples"], change["worse_samples"], change["p_value"]) == (ROWS, 4, 0.125)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("max_samples", 30, "10 samples are only in the baseline"),
        ("tasks", "[say|1, say|0]", "Only the other has say|0"),
        ("tasks", "[{task: say|1, few_shots_select: random_sampling}]", "the shots differ"),
        ("tasks", "[{task: say|1, metrics: [f1]}]", "only the baseline has em"),
        ("models.0.model_args.system_prompt", "Add.", "the prompts differ in 40 samples"),
    ],
)
def test_runs_that_differ_are_paired_only_when_asked(project, evaluate, key, value, cause):
    project.manifest["tasks"], project.say["metrics"] = ["say|1"], ["em", "f1"]
    old, new = url(evaluate("wrong-0")), url(evaluate("wrong-3", f"{key}={value}"))
    refused = project.cli("compare", old, new)
    assert refused.code == 2 and cause in refused.stderr and not refused.stdout
    code, summary = compared(project, old, new, "--common-samples")
    assert code == 0 and cause in summary["notes"][0]
    assert summary["changes"][0]["samples"] == (30 if key == "max_samples" else ROWS)


def test_reworded_questions_have_nothing_in_common(project, evaluate):
    old = url(evaluate("wrong-0"))
    project.say["prompt"] += " Think."
    refused = project.cli("compare", old, url(evaluate("wrong-1")), "--common-samples")
    assert refused.code == 2 and "the questions differ in 40 samples" in refused.stderr


def test_the_baseline_itself_or_a_leftover_does_not_pass(project, evaluate):
    old, again = url(evaluate("wrong-1", f"output_dir={project.folder}/old")), evaluate("wrong-1")
    gated = project.cli("compare", old, url(again), "--fail-on-regression")
    assert gated.code == 4 and "the baseline itself" in gated.stderr
    assert gated.stdout.count(again.file["config_general"]["model_hash"]) == 2

    shutil.rmtree(outputs := project.folder / "outputs")
    evaluate("wrong-0")
    assert compared(project, old, outputs, "--fail-on-regression")[0] == 0
    project.run(command="plan")
    code, summary = compared(project, old, outputs, "--fail-on-regression")
    assert code == 4 and "has no results" in summary["gate"]["reasons"][0]
    evaluate("wrong-0")
    assert project.run("tasks=[nonesuch]").code == 2
    code, summary = compared(project, old, outputs, "--fail-on-regression")
    assert code == 4 and "could not be planned" in summary["gate"]["reasons"][0]


def test_models_that_share_a_folder_are_told_apart(project, evaluate):
    project.manifest["results_path_template"] = "{output_dir}/results"
    old, new = url(evaluate("wrong-0")), url(evaluate("wrong-1"))
    shutil.copy(old, f"{old}.bak")
    assert "wrong-0, wrong-1" in project.cli("compare", old, project.folder / "outputs").stderr
    assert compared(project, old, new, "--fail-on-regression")[0] == 0


def test_a_merge_job_leaves_the_baselines_own_model_ungated(project, evaluate):
    project.manifest["baseline"] = url(evaluate("wrong-0"))
    [served] = project.manifest["models"]
    other = {"backend": "endpoint", "model_args": served["model_args"] | {"model_name": "wrong-1"}}
    project.manifest["models"].append(other)
    assert len(json.loads(project.run().stdout)["comparisons"]) == 1
    runs = [file.parent for file in project.files("outputs/runs/*/plan.json")]
    assert [project.cli("merge", run).code for run in runs] == [0, 0]


def test_a_skipped_checkpoint_does_not_pass(project, evaluate, tiny_model):
    old = url(evaluate("wrong-40", f"output_dir={project.folder}/old"))
    shutil.copytree(tiny_model, project.folder / "ckpt/step-1")
    project.write("ckpt/step-2/config.json", "{}")
    project.manifest["models"] = [{"model_args": "model_name=ckpt/step-*,device=cpu"}]
    assert project.run().code == 3
    arguments = old, project.folder / "outputs", "--fail-on-regression", "--common-samples"
    code, summary = compared(project, *arguments)
    assert code == 4 and "step-2 was skipped" in summary["gate"]["reasons"][0]


def test_a_manifests_baseline_gates_the_run(project, evaluate):
    evaluate("wrong-2")
    project.manifest["baseline"] = "outputs/results/wrong-2"
    assert evaluate("wrong-3").code == 0
    failed = evaluate("wrong-20")
    printed = json.loads(failed.stdout)
    assert failed.code == 4 and printed["comparisons"][0]["changes"][0]["verdict"] == "worse"
    assert printed["models"] and project.files("outputs/results/wrong-20/*.json")
    assert project.run(command="merge").code == 4
    assert "the baseline itself" in evaluate("wrong-2").stderr
    for override, cause in ("max_samples=5", "40 samples there"), ("save_details=false", "true"):
        refused = evaluate("wrong-9", override)
        assert refused.code == 2 and cause in refused.stderr
    assert not project.files("cache/wrong-9/**/*")


def test_names_stay_text_in_every_format(project, evaluate):
    name = "wrong-20-<b>[x](y)|&\x01"
    arguments = "compare", url(evaluate("wrong-0")), url(evaluate(name)), "--fail-on-regression"
    suite = ElementTree.fromstring(project.cli(*arguments, "--format=junit").stdout)
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (
        name[:-1] + " ",
        "2",
        "2",
    )
    markdown = project.cli(*arguments, "--format=markdown").stdout
    assert r"\<b\>\[x\](y)\|\&" in markdown and r"| say\|0 | em | 40 |" in markdown


def test_commas_slashes_and_colons_in_names(project):
    old, new = (write_odd_run(project.folder, name, value) for name, value in (("a", 1), ("b", 0)))
    arguments = "compare", old, new, "--metric", ODD_METRIC
    changes = compared(project, *arguments[1:])[1]["changes"]
    expected = [(task, ODD_METRIC) for task in (*ODD_TASKS, "all")]
    assert [(c["task"], c["metric"]) for c in changes if c["verdict"] == "worse"] == expected
    cases = ElementTree.fromstring(project.cli(*arguments, "--format=junit").stdout)
    assert [(c.get("classname"), c.get("name")) for c in cases.iter("testcase")] == expected
    markdown = project.cli(*arguments, "--format=markdown").stdout
    assert r"| lm\_eval/a::b\|0 | exact\_match,strict-match | 10 |" in markdown
    assert all(name in project.cli(*arguments).stdout for name in (*ODD_TASKS, ODD_METRIC))


def test_unreadable_inputs_name_their_cause(project, evaluate):
    good, bare = url(evaluate("wrong-0")), url(evaluate("wrong-1", "save_details=false"))
    cut = evaluate("wrong-2")
    cut.details_file("say|0").write_bytes(b"PAR1")
    causes = {
        (project.folder / "absent.json",): "Cannot read",
        (project.folder / "cache",): "no folder that holds any",
        (project.write("a.json", "{"),): "not JSON",
        (project.write("b.json", "[1]"),): "no results file",
        (project.folder / "outputs",): "holds results of wrong-0, wrong-1, wrong-2",
        (bare,): "has no details",
        (url(cut),): "details_say|0",
        (good, "--metric=me"): "no metric 'me'",
        (good, "--tolerance=-1"): "tolerance",
    }
    for arguments, cause in causes.items():
        refused = project.cli("compare", good, *arguments)
        assert refused.code == 2 and cause in refused.stderr, arguments


@pytest.mark.slow
def test_the_example_repository_gates(project, evaluate, tmp_path_factory):
    evaluate("wrong-0")
    folder = shutil.copytree(ROOT / "examples/mlops", tmp_path_factory.mktemp("mlops") / "own")
    served = json.dumps(project.manifest["models"], separators=(",", ":"))
    text = (folder / "eval.yaml").read_text()
    tasks = f"tasks: [say|0]\ncustom_tasks: {project.folder}/tasks.yaml\ncache_dir: cache\n"
    (folder / "eval.yaml").write_text(f"models: {served}\n{tasks}{text[text.index('max_s') :]}")
    settings = (
        f"EVALUATE={sys.executable} -m lighteval_batch",
        "PRODUCTION=wrong-1",
        "MODEL=wrong-20",
        "ARGS=",  # not those of `make test`
    )
    made = subprocess.run(
        ["make", "-k", "baseline", "gate", "summary", *settings],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert made.stderr.count("Error") == 1 and "gate] Error 4" in made.stderr, made.stderr
    assert "| worse |" in (folder / "comparison.md").read_text()
    assert (folder / "report.html").exists()
