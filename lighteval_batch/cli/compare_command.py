"""The compare command, and how a run prints its gate."""

from argparse import Namespace
from typing import Any

from lighteval_batch.cli.printing import print_json, print_rows
from lighteval_batch.config.baseline import ComparisonRules
from lighteval_batch.errors import GateError


def main(options: Namespace) -> int:
    keys = {key: getattr(options, key) for key in ("tolerance", "confidence", "common_samples")}
    rules = ComparisonRules.parse(keys | {"metrics": options.metric}, "compare")
    from lighteval_batch.results.finding import one_models_results

    baseline, candidate = map(one_models_results, (options.baseline, options.candidate))
    from lighteval_batch.analysis.compare import formats, gate
    from lighteval_batch.analysis.compare.comparison import compare

    comparison, objections = compare(baseline, candidate, rules), None
    if options.fail_on_regression:
        from lighteval_batch.runs.later_runs import unfinished_runs

        objections = unfinished_runs(candidate, options.candidate) + gate.objections(comparison)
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


def print_comparison(summary: dict[str, Any]) -> None:
    from lighteval_batch.analysis.compare import formats

    print(*formats.opening(summary), sep="\n")
    print_rows(formats.cells(summary))
    for line in formats.closing(summary):
        print(line)
