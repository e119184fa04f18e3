"""Fills the template, and inlines its style, scripts and samples."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from lighteval_batch.analysis.report.packing import PackedTask, pack_tasks
from lighteval_batch.analysis.report.scores import curves, labels, score_rows, unlike_tasks
from lighteval_batch.analysis.report.timeline import duration, timeline
from lighteval_batch.errors import some
from lighteval_batch.results.reading import Results
from lighteval_batch.results.stops import LEGEND

SAMPLES_BYTES = 25_000_000
_ASSETS = files(__package__) / "assets"
_SCRIPTS = "dom.js", "curves.js", "sample_card.js", "samples.js", "main.js"


@dataclass(frozen=True)
class Page:
    """A finished report, with what it holds."""

    html: bytes
    labels: list[str]
    tasks: list[PackedTask]
    notes: list[str]  # what it leaves out


def render(runs: list[Results], samples_bytes: int = SAMPLES_BYTES) -> Page:
    """Makes the report of these models, with at most `samples_bytes` of packed samples."""
    models = dict(zip(labels(runs), runs, strict=True))
    rows, lanes = score_rows(runs), timeline(_each_run(models))
    detailed = {
        label: run for label, run in models.items() if any(f.output_folder for f in run.files)
    }
    tasks = pack_tasks(list(detailed.values()), samples_bytes)
    notes = _notes(
        [label for label, run in _each_run(models).items() if not run.output_folder], tasks
    )
    if unlike := unlike_tasks(runs):
        notes.append(f"The models were scored on different samples of {some(unlike)}.")
    if any(cell and cell.health.stopped for row in rows for cell in row.cells):
        notes.append(f"{LEGEND} Its dot is hollow.")
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"duration": duration, "csp_hash": _csp_hash, "score": _score}
    html = environment.from_string(_asset("report.html.jinja")).render(
        models=models,
        detailed=detailed,
        rows=rows,
        curves=curves(runs, rows),
        tasks=tasks,
        timeline=lanes,
        notes=notes,
        style=style,
        script=script,
    )
    return Page(html.encode(errors="backslashreplace"), list(models), tasks, notes)


def _each_run(models: dict[str, Results]) -> dict[str, Results]:
    """Returns every file by label. Where a model has several, the label names their tasks."""
    runs = {}
    for label, model in models.items():
        for file in model.files:
            tasks = [task for task in file.tasks if model.source(task) is file]
            runs[label if file is model else f"{label} ({some(tasks, 2)})"] = file
    return runs


def _notes(undetailed: list[str], tasks: list[PackedTask]) -> list[str]:
    notes = []
    if undetailed:
        notes.append(f"No details were found for {some(undetailed)}, so only scores are shown.")
    if cut := [task for task in tasks if task.kept < task.total]:
        left_out = sum(task.total - task.kept for task in cut)
        kept = some([f"{task.name} keeps {task.kept:,} of {task.total:,}" for task in cut])
        notes.append(
            f"{left_out:,} of {sum(task.total for task in tasks):,} samples are left out, so that "
            f"the report opens quickly: {kept}. The scores count them too."
        )
    return notes


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _csp_hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _score(value: float, like: float | None = None) -> str:
    """Formats a number for the page. An error has the digits of the score that it is `like`."""
    size = abs(value if like is None else like)
    if size >= 1e6:
        return f"{value:.3g}"
    return f"{value:.4f}" if size < 10 else f"{value:,.2f}"
