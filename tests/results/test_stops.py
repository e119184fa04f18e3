"""A score from a run that stopped early is marked wherever it is, and passes for no full one."""

import csv
import json
import re
import shutil

import pytest
from huggingface_hub import constants

from lighteval_batch.analysis.exports.curves import curves
from lighteval_batch.analysis.exports.hub_push import push
from lighteval_batch.analysis.report import scores as report
from lighteval_batch.cli.output import print_side_by_side
from lighteval_batch.config.outputs import Outputs
from lighteval_batch.results.latest import find_results, results_in
from lighteval_batch.results.reading import Results
from lighteval_batch.results.score_table import headline, print_scores
from tests.support.mock_hub import MockHub
from tests.support.mock_server import MockServer, chat
from tests.support.report import write_stopped

TOLD = "stopped early at 40 of 200 samples, 95% interval 0.2500 to 0.7500"
RESTS_ON = {
    "g:a|0": ("20", "100"),
    "g:b|0": ("20", "100"),
    "c|0": ("", ""),
    "g:a[kind=x]|0": ("5", ""),
    "g:_average|0": ("40", "200"),
    "all": ("140", "300"),
    "suite:core": ("40", "200"),
}


def exported(project):
    table = project.folder / "scores.csv"
    assert project.cli("export", project.folder, "--to", table).code == 0
    return {row["task"]: row for row in csv.DictReader(table.read_text().splitlines())}


def estimates(rows):
    return {task for task, row in rows.items() if row["stopped_early"] == "true"}


def test_the_terminal_marks_what_rests_on_a_cut_task(tmp_path, capsys):
    content = Results.read(str(write_stopped(tmp_path, "m", 5, 20, "beaten"))).content
    print_scores(content)
    printed = capsys.readouterr().out
    assert set(re.findall(r"(\S+) +\w+ +~0.5000", printed)) == RESTS_ON.keys() - {"c|0"}
    assert printed.count("interval") == printed.count(f"{TOLD}, beaten") == 1
    assert headline(content) == f"suite:core score ~0.5000 ± 0.0500 {TOLD}, beaten"
    content.config_general.stopped_early.score = "g:_average|0"
    content.config_general.stopped_early.metric = "acc"
    assert headline(content).startswith(f"g:_average|0 acc ~0.5000 {TOLD}")


def test_exports_and_the_report_mark_it(project):
    write_stopped(project.folder, "m", 5, 20, "beaten")
    rows = exported(project)
    assert {t: (r["stopped_samples"], r["stopped_of"]) for t, r in rows.items()} == RESTS_ON
    assert estimates(rows) == RESTS_ON.keys() - {"c|0"}
    settled = [rows["suite:core"][key] for key in ("interval_low", "interval_high", "verdict")]
    assert settled == ["0.25", "0.75", "beaten"] and not rows["all"]["interval_low"]

    [[point]] = curves(results_in([str(project.folder)])).values()
    assert {name for name in point.values if "_stopped" not in name} == {
        "c|0/acc",
        "c|0/acc_stderr",
    }
    endings = "", "_samples", "_of", "_low", "_high", "_verdict"
    told = [point.values[f"suite:core/score_stopped{ending}"] for ending in endings]
    assert told == [0.5, 40, 200, 0.25, 0.75, -1]

    card, page = project.folder / "card.md", project.folder / "page.html"
    project.cli("export", project.folder, "--to", card)
    project.cli("report", project.folder, "--output", page)
    for text in card.read_text(), page.read_text():
        assert f"{TOLD}, beaten" in text and "is an estimate" in text
    assert page.read_text().count("~0.5000") == 6 and r"| score | \~0.5000" in card.read_text()


def test_a_curve_tells_its_estimates(tmp_path):
    write_stopped(tmp_path, "run/step-1", 5, 20)
    write_stopped(tmp_path, "run/step-2", 6)
    runs = results_in([str(tmp_path)])
    chart, *_ = report.curves(runs, report.score_rows(runs))
    assert chart["lines"] == [("run/step-N", [(1, 0.5, 0.05, TOLD), (2, 0.6, 0.05)])]


@pytest.mark.parametrize(
    ("models", "winner"),
    [
        ([(7, 10, "beaten"), (6, 50, "best"), (8, 50, "close")], "m1"),
        ([(7, 10, "beaten"), (5,), (6,)], "m2"),
        ([(6, 50, "best"), (7,)], "m0"),
        ([(3, 50, "best"), (9,)], "m1"),  # which was not in the race
        ([(9, 10, "beaten"), (6,)], "m1"),
        ([(9, 10, "beaten"), (6, 10, "beaten")], None),  # the winner is not among them
        ([(6, 50, "best"), (7, 50, "best")], None),  # of two races
        ([(6, 50), (7, 50)], None),  # of no race
    ],
)
def test_a_lucky_estimate_is_never_the_best(tmp_path, capsys, models, winner):
    for number, model in enumerate(models):
        write_stopped(tmp_path, f"m{number}", *model)
    runs = results_in([str(tmp_path)])
    best = {
        row.task: [
            run.model_name for run, cell in zip(runs, row.cells, strict=True) if cell.is_best
        ]
        for row in report.score_rows(runs)
    }
    assert best.pop("suite:core") == ([winner] if winner else [])
    assert best.pop("c|0") and not any(best.values())
    print_side_by_side(runs, ("suite:core", "score"))
    last = capsys.readouterr().out.splitlines()[-1]
    told = f"Winner on suite:core score: {winner}." if winner else "No winner on suite:core score."
    assert last == told


def test_a_race_names_its_winner_and_spares_full_scores(project):
    def race(*names):
        project.manifest["models"] = [
            {"backend": "endpoint", "model_args": {"model_name": name, "base_url": server.url}}
            for name in names
        ]
        return project.cli("run", project.save()).stdout

    def reply(body):
        row = int(body["messages"][-1]["content"].split()[0])
        return chat(str(2 * row) if body["model"] == "good" else "no")

    project.manifest |= {"tasks": ["say"], "stop_early": {"goal": "best", "score": "say"}}
    with MockServer() as server:
        server.reply = reply
        project.write_rows(120)
        assert "~" not in race("good")  # alone, it has none to beat
        printed = race("bad", "good")
        assert "Winner on say|0 em: good." in printed and "~1.0000*" in printed
        found = results_in([str(project.folder / "outputs")])
        assert [run.cut_tasks for run in found] == [{"say|0"}, set()]
        project.manifest["max_samples"] = 4
        printed = race("bad", "good")
        assert "Winner on say|0 em: good." in printed and "~" not in printed


def test_a_full_run_outlasts_a_later_estimate_of_it(project):
    full = write_stopped(project.folder, "m", 5)
    stopped = write_stopped(project.folder, "m", 5, 20, day=2)
    write_stopped(project.folder, "m", 5, 30, day=3)
    rows = exported(project)
    assert rows.keys() == RESTS_ON.keys() and not estimates(rows)
    assert rows["suite:core"]["results"] == rows["g:a|0"]["results"] == str(full)
    [found] = find_results(str(project.folder))
    assert found.url == str(full) and found.attempt_date.startswith("2026-01-03")
    assert find_results(str(stopped))[0].cut_tasks == {"g:a|0", "g:b|0"}


@pytest.mark.parametrize("change", [{"model_hash": "other"}, {"query": "!"}, {"right": 6}, None])
def test_an_estimate_of_something_else_is_the_latest(project, caplog, change):
    write_stopped(project.folder, "m", 5)
    stopped = write_stopped(project.folder, "m", **{"right": 5} | (change or {}), asked=20, day=2)
    if not change:
        shutil.rmtree(project.folder / "details")
    assert [results.url for results in find_results(str(project.folder))] == [str(stopped)]
    assert ("replaces the full score" in caplog.text) == (not change)
    assert estimates(exported(project)) == RESTS_ON.keys() - {"c|0"}


def test_an_estimate_stays_marked_among_a_later_runs_scores(project):
    write_stopped(project.folder, "m", 5, 20)
    later = write_stopped(project.folder, "m", 5, day=2)
    data = json.loads(later.read_text())
    later.write_text(json.dumps(data | {"results": {"c|0": {"acc": 1}}, "config_suites": {}}))
    rows = exported(project)
    assert {t: (r["stopped_samples"], r["stopped_of"]) for t, r in rows.items()} == RESTS_ON
    assert rows["suite:core"]["health"] == TOLD and rows["c|0"]["value"] == "1"


def test_it_is_no_baseline_and_in_no_pool_or_gate(project):
    full = write_stopped(project.folder, "full", 5)
    stopped = write_stopped(project.folder, "stopped", 5, 20).parent
    refusals = [project.run(f"baseline={{results: {stopped}, common_samples: true}}")]
    for sides in (full, stopped), (stopped, full):
        for option in "--fail-on-regression", "--last=1", "--seeds":
            refusals.append(project.cli("compare", *sides, option, "--common-samples"))
    for refused in refusals:
        assert refused.code == 2 and TOLD in refused.stderr
        assert "remove stop_early" in refused.stderr


def test_compare_names_the_stop(project):
    sides = write_stopped(project.folder, "a", 9), write_stopped(project.folder, "b", 5, 20)
    refused = project.cli("compare", *sides)
    assert refused.code == 2 and f"b {TOLD}" in refused.stderr and "only in" not in refused.stderr
    printed = project.cli("compare", *sides, "--common-samples").stdout
    assert re.search(r"suite:core +score +40 +~0.9000 +~0.5000", printed)
    assert re.search(r"c\|0 +acc +100 +0.9000 +0.5000", printed) and f"Note: b {TOLD}" in printed
    summary = json.loads(project.cli("compare", *sides, "--common-samples", "--json").stdout)
    assert summary["changes"][-1]["candidate_health"]["stopped"]["interval"] == [0.25, 0.75]
    assert summary["changes"][-1]["baseline_health"]["stopped"] is None


def test_on_the_hub_it_has_configs_of_its_own(tmp_path, monkeypatch):
    def pushed(day, *asked):
        file = write_stopped(tmp_path, "m", 5, *asked, day=day)
        outputs = Outputs(output_dir=str(tmp_path), hub_results_org="lab")
        repository = push(outputs, "m", Results.read(str(file)).date)
        card = (hub.folder / repository / "README.md").read_text()
        configs = re.findall(r"config_name: (\S+)\n.*\n.*\n +path: (.+)", card)
        assert all((hub.folder / repository / path).exists() for _, path in configs)
        return card, {name: int(re.search(r"2026-01-(..)", path)[1]) for name, path in configs}

    with MockHub(tmp_path / "hub") as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_one")
        whole = pushed(1)[1]
        card, days = pushed(2, 20)
        own = {f"{name}_stopped_early": 2 for name in ("results", "g_a_0", "g_b_0")}
        assert days == whole | own | {"c_0": 2} and TOLD in card
        card, days = pushed(3)
        assert days == dict.fromkeys(whole, 3) and "stopped" not in card
        hub.shutdown()
