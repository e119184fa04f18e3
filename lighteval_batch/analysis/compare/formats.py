"""A comparison as JSON, rows of text, Markdown or JUnit XML. All show the same summary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from lighteval_batch.analysis.compare.comparison import Change, Comparison
from lighteval_batch.analysis.compare.sides import Side
from lighteval_batch.analysis.markdown import as_text, table
from lighteval_batch.results.health import Health, health_of_scores
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import StoppedEarly
from lighteval_batch.results.stops import Stop

_OF_A_TEST = "interval", "p_value", "corrected_p_value", "detectable_difference"
type Summary = dict[str, Any]
type Healths = defaultdict[tuple[str, str], Health]  # of one run
_ROLES = "baseline", "candidate"


def summary_of(comparison: Comparison, objections: list[str] | None) -> Summary:
    """Returns a comparison as JSON values. `objections` is None if no gate was asked for."""
    rules, tests = comparison.rules, sum(bool(change.difference) for change in comparison.changes)
    healths = [
        [health_of_scores(run.content, comparison.suites) for run in side.runs]
        for side in (comparison.baseline, comparison.candidate)
    ]
    untested = [
        f"{c.task} {c.metric}: {c.why_untested}" for c in comparison.changes if c.why_untested
    ]
    return {
        "baseline": _side(comparison.baseline),
        "candidate": _side(comparison.candidate),
        "confidence": rules.confidence,
        "tolerance": rules.tolerance,
        "changes": [
            _entry(comparison, change, tests) | _health(change, healths)
            for change in comparison.changes
        ],
        "notes": [*comparison.notes, *untested],
        "gate": None if objections is None else {"passed": not objections, "reasons": objections},
    }


def as_settled(summary: Summary, stopped: StoppedEarly) -> Summary:
    """Gives a gate that stopped early its own verdict, in place of tests on the cut scores."""
    for entry in summary["changes"]:
        if entry["candidate_health"]["stopped"]:
            entry |= dict.fromkeys(_OF_A_TEST) | {"verdict": "not tested"}
        if (entry["task"], entry["metric"]) == (stopped.score, stopped.metric):
            entry["verdict"] = "not worse" if stopped.verdict == "passed" else "worse"
    return summary


def _side(side: Side) -> dict[str, Any]:
    """Identifies a side by its last run, and lists all of its runs if it has several."""
    runs = list(map(_identity, side.runs))
    return runs[-1] | ({"pooled": runs, "seeds": len(side.seeds)} if runs[1:] else {})


def _identity(results: Results) -> dict[str, Any]:
    return {
        "model_name": results.model_name,
        "results_url": results.url,
        "model_sha": results.general.model_sha or None,
        "model_hash": results.general.model_hash or None,
    }


def _entry(comparison: Comparison, change: Change, tests: int) -> dict[str, Any]:
    tested, confidence = change.difference, comparison.rules.confidence
    worse, better = change.moved or (None, None)
    return {
        "task": change.task,
        "metric": change.metric,
        "higher_is_better": change.higher_is_better,
        "samples": change.samples,
        "baseline": change.baseline,
        "candidate": change.candidate,
        "difference": tested and tested.value,
        "interval": tested and tested.interval(confidence),
        "test": tested and tested.test,
        "p_value": tested and tested.p_value(),
        "corrected_p_value": change.corrected_p,
        "worse_samples": worse,
        "better_samples": better,
        "detectable_difference": tested and tested.detectable((1 - confidence) / tests),
        "verdict": comparison.verdict(change),
    }


def _health(change: Change, healths: Sequence[Sequence[Healths]]) -> dict[str, Any]:
    both = (Health.of_all(run[change.task, change.metric] for run in side) for side in healths)
    return {
        f"{role}_health": vars(side) | {"stopped": side.stopped and vars(side.stopped)}
        for role, side in zip(_ROLES, both, strict=True)
    }


def _health_in(entry: dict[str, Any], role: str) -> Health:
    told = entry[f"{role}_health"]
    return Health(told["counts"], told["unsound"], told["stopped"] and Stop(**told["stopped"]))


def _marked(entry: dict[str, Any], role: str) -> str:
    """Returns a side's score. It is of the paired samples, so either side's stop cuts it short."""
    health = _health_in(entry, role)
    if entry["test"]:
        both = Health.of_all(_health_in(entry, own) for own in _ROLES)
        health = replace(health, stopped=both.stopped)
    return health.mark(_shown(entry[role], ".4f"))


def opening(summary: Summary) -> Iterator[str]:
    """Yields the lines above the table, which name each side's models."""
    for role in _ROLES:
        for run in summary[role].get("pooled", [summary[role]]):
            weights, model = (run[key] or "not recorded" for key in ("model_sha", "model_hash"))
            yield f"{role.title()}: {run['model_name']}, weights {weights}, model hash {model}"


def closing(summary: Summary) -> Iterator[str]:
    """Yields the lines below the table: the notes, and the gate's verdict."""
    yield from (f"Note: {note}." for note in summary["notes"])
    if gate := summary["gate"]:
        yield "The gate passed." if gate["passed"] else "The gate failed."
        yield from gate["reasons"]


def cells(summary: Summary) -> list[dict[str, str]]:
    """Returns the table's rows, each as its texts by column."""
    rows = [
        {
            "Task": entry["task"],
            "Metric": entry["metric"],
            "Samples": str(entry["samples"]),
            **{role.title(): _marked(entry, role) for role in _ROLES},
            "Difference": _shown(entry["difference"], "+.4f"),
            f"{summary['confidence'] * 100:g}% interval": " to ".join(
                _shown(bound, "+.4f") for bound in entry["interval"] or ()
            ),
            "p": _shown(entry["p_value"], ".2g"),
            "Corrected p": _shown(entry["corrected_p_value"], ".2g"),
            "Worse": _shown(entry["worse_samples"], "d"),
            "Better": _shown(entry["better_samples"], "d"),
            "Detectable": _shown(entry["detectable_difference"], ".4f"),
            "Verdict": entry["verdict"],
        }
        for entry in summary["changes"]
    ]
    for role in _ROLES:
        told = [str(_health_in(entry, role)) for entry in summary["changes"]]
        if any(told):
            rows = [
                row | {f"{role.title()} health": text} for row, text in zip(rows, told, strict=True)
            ]
    return rows


def markdown(summary: Summary) -> str:
    rows = cells(summary)
    changes = table(list(rows[0]), (map(as_text, row.values()) for row in rows))
    before, after = (map(as_text, part(summary)) for part in (opening, closing))
    return "\n\n".join([*before, changes, *after])


def junit(summary: Summary) -> str:
    """Returns JUnit XML with a test for each score, and one for the gate."""
    suite = ElementTree.Element("testsuite", name=summary["candidate"]["model_name"])
    for row in cells(summary):
        case = ElementTree.SubElement(suite, "testcase", classname=row["Task"], name=row["Metric"])
        text = ", ".join(f"{header}: {cell}" for header, cell in row.items() if cell)
        if tag := {"worse": "failure", "not tested": "skipped"}.get(row["Verdict"]):
            ElementTree.SubElement(case, tag, message=text)
        ElementTree.SubElement(case, "system-out").text = text
    if gate := summary["gate"]:
        case = ElementTree.SubElement(suite, "testcase", classname="gate", name="passed")
        if not gate["passed"]:
            ElementTree.SubElement(case, "failure", message=" ".join(gate["reasons"]))
    ElementTree.SubElement(suite, "system-out").text = "\n".join(
        [*opening(summary), *closing(summary)]
    )
    for attribute, tag in ("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped"):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(suite)
    # XML has no way to hold these, even escaped.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", ElementTree.tostring(suite).decode())


def _shown(number: float | None, style: str) -> str:
    return "" if number is None else format(number, style)
