"""compare over several checkpoints and seeds, and the side-by-side table."""

import json

import numpy as np
import pytest
from markdown_it import MarkdownIt

from lighteval_batch.analysis.compare import significance
from lighteval_batch.analysis.exports.curves import curves
from lighteval_batch.analysis.report import scores as report
from lighteval_batch.results.latest import results_in
from tests.support.report import HOSTILE, sample, write_run

ROWS = 40


def write(folder, name, right, tasks=("a|0", "b|0"), weight=3):
    """The model gets the first rows right. A suite weighs the first two tasks."""
    rows = [sample(n, f"{n}?", {"acc": float(n < right)}) for n in range(ROWS)]
    file = write_run(folder, name, dict.fromkeys(tasks, rows), model_hash=f"{folder}/{name}")
    data = json.loads(file.read_text())
    members = [
        {"name": task, "metric": "acc", "weight": own, "tasks": {task: 1}}
        for task, own in zip(tasks, (weight, 1), strict=False)
    ]
    suite = {"higher_is_better": True, "members": members, "shared_rows": [tasks[:2]]}
    data["config_suites"] = {"suite:core": suite}
    data["results"]["suite:core"] = {"score": right / ROWS, "score_stderr": 0.05}
    file.write_text(json.dumps(data))
    return file


def compared(project, *arguments):
    finished = project.cli("compare", *arguments, "--suite=core", "--json")
    assert finished.code == 0, finished.stderr
    summary = json.loads(finished.stdout)
    return summary, summary["changes"][0]


def test_the_last_checkpoints_are_pooled_by_step(project):
    for run, counts in ("old", [0, 10, 12, 14]), ("new", [40, 20, 24, 28]):
        for step, right in zip((9, 10, 20, 100), counts, strict=True):
            write(project.folder, f"{run}/step-{step}", right)
    old, new = (project.folder / "results" / name for name in ("old", "new"))
    summary, change = compared(project, old, new, "--last=3")
    pooled = [run["model_name"] for run in summary["candidate"]["pooled"]]
    assert pooled == ["new/step-10", "new/step-20", "new/step-100"]
    assert (change["baseline"], change["candidate"]) == pytest.approx((0.3, 0.6))
    assert (change["samples"], change["verdict"]) == (ROWS, "better")
    [single] = (old / "step-100").iterdir()
    assert compared(project, single, new, "--last=3")[1]["baseline"] == pytest.approx(0.35)
    assert project.cli("compare", new, old, "--last=2", "--fail-on-regression").code == 4
    for arguments, told in [
        ([new, "--last=5"], "has 4 of old/step-N"),
        ([new, "--last=0"], "at least 1"),
        ([old, "--last=2"], "Both sides hold"),
        ([project.folder, "--last=2"], "add --seeds"),
        ([f"{new}x*", "--last=2"], "No results match"),
        ([new, "--last=2", "--suite=cor"], "Did you mean 'core'"),
    ]:
        refused = project.cli("compare", old, *arguments)
        assert refused.code == 2 and told in refused.stderr, arguments


def test_seeds_that_disagree_widen_the_interval(project):
    """They have one name, each in an output folder of its own."""
    for recipe, counts in ("base", [10, 11, 9]), ("steady", [20, 21, 19]), ("wild", [4, 36, 20]):
        for seed, right in enumerate(counts):
            write(project.folder / f"{recipe}-{seed}", "model/step-5", right)
    steady, wild = (
        compared(project, project.folder / "base-*", project.folder / name, "--seeds")[1]
        for name in ("steady-*", "wild-*")
    )
    assert steady["difference"] == pytest.approx(0.25) == wild["difference"]
    assert (steady["verdict"], wild["verdict"]) == ("better", "unclear")


@pytest.mark.parametrize("seeds", [3, 1])
def test_seeds_of_one_recipe_rarely_differ(monkeypatch, seeds):
    """Each seed lifts all of its samples, which a test over samples alone takes for a gain."""
    monkeypatch.setattr(significance, "DRAWS", 50)
    generator, alarms = np.random.default_rng(0), []
    for _ in range(300):
        chances = generator.uniform(0.2, 0.8, 400) + generator.normal(0, 0.05, (2, 3, 1))
        baseline, candidate = generator.random(chances.shape) < chances
        sides = baseline, candidate[:seeds]
        paired = significance.of_means(*(side.mean(axis=0) for side in sides))
        tests = paired, significance.across_seeds(paired, [side.mean(axis=1) for side in sides])
        alarms.append([test.p_value() < 0.05 for test in tests])
    naive, pooled = np.mean(alarms, axis=0)
    print("False alarms:", naive, pooled)
    assert naive > 0.25 and pooled <= 0.05


def test_a_suite_is_a_curve_while_its_weights_hold(tmp_path):
    for step, weight in (1, 1), (2, 3), (3, 3):
        write(tmp_path, f"run/step-{step}", 10 * step, weight=weight)
    runs = results_in([str(tmp_path)])
    [points] = curves(runs).values()
    assert [point.values["suite:core/score"] for point in points] == [0.25, 0.5, 0.75]
    chart = report.curves(runs, report.score_rows(runs))[0]
    assert chart["title"].startswith("suite:core")
    assert chart["lines"] == [("run/step-N", [(2, 0.5, 0.05), (3, 0.75, 0.05)])]


def exported(project, name="card.md"):
    assert project.cli("export", project.folder, "--to", project.folder / name).code == 0
    return (project.folder / name).read_text()


def test_a_model_card_keeps_its_text_and_names_stay_text(project):
    names, task = ["a|b_*c*_ www.x.org", "[d](e)`f`<i>"], f"http://x.org{HOSTILE}|0"
    for name, right in zip(names, (10, 30), strict=True):
        write(project.folder, name, right, (task, "b|0"))
    project.write("card.md", "# Mine\n")
    first = exported(project)
    project.write("card.md", f"{first}\nMore.\n")
    assert first.startswith("# Mine\n") and exported(project) == f"{first}\nMore.\n"
    tokens = MarkdownIt("commonmark").enable("table").parse(first)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for own in inline for child in own} == {
        "text",
        "strong_open",
        "strong_close",
    }
    texts = ["".join(child.content for child in own) for own in inline]
    assert {*names, " ".join(task.split())} <= set(texts)
    assert "| suite:core | score | **0.7500** ± 0.0500 | 0.2500 ± 0.0500 |" in first
    assert "://" not in first.replace(r"\://", "") and "www." not in first


def test_a_long_sweep_has_a_row_for_each_checkpoint(project):
    for step in range(2, 11):
        write(project.folder, f"run/step-{step}", step)
    lines = exported(project).splitlines()
    assert lines[2] == r"| Model | suite:core score | a\|0 acc | b\|0 acc |"
    assert [line.split()[1] for line in lines[4:13]] == [f"step-{n}" for n in range(2, 11)]
