"""The commands that read results: `compare`, `report` and `export`."""

import logging
from argparse import Namespace

from lighteval_batch.cli.flags import (
    Commands,
    add_command,
    whole_number,
)
from lighteval_batch.cli.output import json_text
from lighteval_batch.cli.targets import stdout_reserved
from lighteval_batch.config.spellings import TARGETS
from lighteval_batch.errors import GateError, InputError, describe

logger = logging.getLogger(__name__)


def add_results(commands: Commands) -> None:
    compare = add_command(
        commands, "compare", compare_runs, "Test, sample by sample, how B differs from A."
    )
    compare.add_argument("baseline", metavar="A", help="a results file, or one model's folder")
    compare.add_argument("candidate", metavar="B")
    compare.add_argument("--format", choices=["table", "markdown", "json", "junit"])
    compare.add_argument("--fail-on-regression", action="store_true", help="exit 4 on a drop")
    compare.add_argument("--tolerance", help="a drop that passes, in the metric's units")
    compare.add_argument("--confidence", help="default: 0.95")
    compare.add_argument("--common-samples", action="store_true", help="pair what both runs have")
    compare.add_argument("--metric", action="append", help="only this one; may be repeated")
    compare.add_argument("--suite", action="append", help="only this one; may be repeated")
    compare.add_argument(
        "--last", metavar="N", type=whole_number, help="pool each side's last N checkpoints"
    )
    compare.add_argument("--seeds", action="store_true", help="pool each side's training runs")
    report = add_command(
        commands, "report", write_report, "Write one HTML file of scores and samples."
    )
    report.add_argument("--output", metavar="FILE", default="report.html")
    export = add_command(
        commands, "export", export_scores, "Write all scores as a table, or to a tracker."
    )
    export.add_argument("--to", action="append", required=True, metavar="TARGET", help=TARGETS)
    for command in report, export:
        command.add_argument("results", nargs="+", metavar="RESULTS", help="files or folders")


def compare_runs(options: Namespace) -> int:
    from lighteval_batch.cli.output import print_comparison, print_json
    from lighteval_batch.config.baseline import ComparisonRules

    keys = {key: getattr(options, key) for key in ("tolerance", "confidence", "common_samples")}
    chosen = {"metrics": options.metric, "suites": options.suite}
    rules = ComparisonRules.parse(keys | chosen, "compare")
    from lighteval_batch.analysis.compare.sides import find_sides, refuse_stopped

    locations = options.baseline, options.candidate
    baseline, candidate = find_sides(locations, options.last, has_seeds=options.seeds)
    if options.fail_on_regression:
        refuse_stopped(baseline, "a baseline")
        refuse_stopped(candidate, "gated by compare")
    from lighteval_batch.analysis.compare import formats
    from lighteval_batch.analysis.compare.comparison import compare

    comparison, objections = compare(baseline, candidate, rules), None
    if options.fail_on_regression:
        from lighteval_batch.runs import gate

        is_pooled = bool(options.last or options.seeds)
        objections = (
            gate.unfinished_checkpoints(candidate, options.candidate)
            if is_pooled
            else gate.unfinished_runs(candidate.last, options.candidate)
        ) + gate.objections(comparison)
    summary = formats.summary_of(comparison, objections)
    match "json" if options.json else options.format:
        case "json":
            print_json(summary)
        case "markdown":
            print(formats.markdown(summary))
        case "junit":
            print(formats.junit(summary))
        case _:
            print_comparison(summary)
    if objections:
        raise GateError(" ".join(objections))
    return 0


def write_report(options: Namespace) -> int:
    from lighteval_batch.analysis.report.page import render
    from lighteval_batch.config.parsing.text import absolute
    from lighteval_batch.config.policy.secrets import refuse_secret
    from lighteval_batch.results.latest import results_in
    from lighteval_batch.storage.folder import folder_and_name

    refuse_secret("--output", options.output)
    url = absolute(options.output)
    found = results_in(options.results)
    if any(file.url == url for results in found for file in results.files):
        raise InputError(f"--output would overwrite the results file {url}.")
    page = render(found)
    folder, name = folder_and_name(url)
    try:
        folder.write(name, page.html)
    except OSError as error:
        raise InputError(f"Cannot write {url}: {describe(error)}") from error
    for note in page.notes:
        logger.warning("%s", note)
    summary = {
        "report": url,
        "bytes": len(page.html),
        "models": page.labels,
        "samples": sum(task.kept for task in page.tasks),
        "samples_left_out": sum(task.total - task.kept for task in page.tasks),
        "notes": page.notes,
    }
    print(json_text(summary, indent=2) if options.json else f"Report: {url}")
    return 0


def export_scores(options: Namespace) -> int:
    from lighteval_batch.analysis.exports.exporters import check_installed, export, failure
    from lighteval_batch.cli.output import print_json
    from lighteval_batch.config.outputs import Target
    from lighteval_batch.results.latest import results_in

    targets = dict.fromkeys(map(Target.parse, options.to))
    check_installed(options.to)
    found = results_in(options.results)
    exported, errors = [], []
    for target in targets:
        try:
            with stdout_reserved():
                export(found, target)
            exported.append(str(target))
        except Exception as error:
            errors.append(failure(target, error))
            logger.error("%s", errors[-1])
    if options.json:
        urls = [file.url for results in found for file in results.files]
        messages = list(map(str, errors))
        print_json({"results": urls, "exported": exported, "errors": messages})
    elif exported:
        print("\n".join(exported))
    return min((error.exit_code for error in errors), default=0)
