"""What the commands print on stdout: tables, or one JSON value."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lighteval_batch.driver.loop import RunSummary
    from lighteval_batch.driver.status import Status
    from lighteval_batch.plan.estimate import Estimate, Range
    from lighteval_batch.results.reading import Results
    from lighteval_batch.runs.attempt import Attempt

logger = logging.getLogger(__name__)


def json_text(value: object, **options: Any) -> str:
    import json  # not for --help

    return json.dumps(value, **options)


def print_json(value: object) -> None:
    print(json_text(value, indent=2))


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    from lighteval_batch.results.score_table import print_table

    if rows:
        print_table([key[0].upper() + key[1:] for key in rows[0]], (row.values() for row in rows))


def print_comparison(summary: dict[str, Any]) -> None:
    from lighteval_batch.analysis.compare import formats

    print(*formats.opening(summary), sep="\n")
    print_rows(formats.cells(summary))
    for line in formats.closing(summary):
        print(line)


def print_side_by_side(runs: "list[Results]", raced: tuple[str, str] | None = None) -> None:
    from lighteval_batch.analysis.side_by_side import SideBySide
    from lighteval_batch.results.score_table import print_table

    scores = SideBySide(runs)
    header, *rows = scores.lines("{}*")
    print_table(header, rows)
    print("* is the best of the models.", *scores.notes(), sep="\n")
    if raced:
        print(scores.winner(*raced))


def show_summary(summary: "RunSummary", *, as_json: bool) -> int:
    """Prints the scores, the gate and the errors of a run, and returns its exit code."""
    from lighteval_batch.results.cost_line import cost_line
    from lighteval_batch.results.score_table import print_scores

    if as_json:
        errors = [str(error) for error in summary.errors]
        models = [asdict(merged) for merged in summary.merged]
        print_json({"models": models, "comparisons": summary.comparisons, "errors": errors})
    else:
        if len(summary.merged) > 1:
            print_side_by_side([merged.file for merged in summary.merged], summary.raced)
        elif summary.merged:
            print(summary.merged[0].model_name)
            print_scores(summary.merged[0].file.content)
        if line := cost_line([merged.file.content for merged in summary.merged]):
            print(line)
        for merged in summary.merged:
            print(f"Results: {merged.results_url}")
        for comparison in summary.comparisons:
            print_comparison(comparison)
    for error in summary.errors:
        logger.error("%s", error)
    return summary.exit_code


def show_plans(attempts: "list[Attempt]", *, as_json: bool) -> None:
    plans = [
        {
            "model": attempt.model.name,
            "requests": sum(unit.requests for unit in attempt.plan.units),
            "cached": sum(attempt.record.cached_requests.values()),
            "units": len(attempt.record.pending_units),
            "shards": attempt.shards,
            "run": attempt.run.url,
        }
        for attempt in attempts
    ]
    if as_json:
        print_json(plans)
    else:
        print_rows(plans)


def show_statuses(attempts: "list[Attempt]", shard: int) -> None:
    print_json(
        [
            {"model": attempt.model.name} | status.model_dump(exclude={"format_version"})
            for attempt in attempts
            for status in attempt.statuses()
            if status.shard == shard
        ]
    )


def show_progress(rows: "list[Status]", *, as_json: bool) -> None:
    if as_json:
        print_json([asdict(row) for row in rows])
        return
    print_rows([_progress_cells(row) for row in rows])


def _progress_cells(row: "Status") -> dict[str, object]:
    from datetime import timedelta

    return {
        "Model": row.model,
        "Job": row.job,
        "State": row.state,
        "Done": "" if row.share_done is None else f"{row.share_done:.0%}",
        "Requests/s": f"{row.requests_per_second:.1f}" if row.requests_per_second else "",
        "Left": timedelta(seconds=round(row.seconds_left)) if row.seconds_left else "",
        "Reason": row.reason,
    }


def show_logs(logs: list[dict[str, str]], *, as_json: bool) -> None:
    if as_json:
        print_json(logs)
    else:
        print("\n".join("==> {model}, {job} <==\n{log}".format_map(log) for log in logs))


def show_estimates(estimates: "list[Estimate]", *, has_judge: bool, as_json: bool) -> None:
    if as_json:
        print_json([asdict(estimate) for estimate in estimates])
    else:
        print_rows([_estimate_cells(estimate) for estimate in estimates])
    for estimate in estimates:
        if estimate.job_hours is None:
            logger.info(
                "%s: No run of such a model and such tasks has recorded its rate in this cache, "
                "so the hours are unknown. A run with a small max_samples records one.",
                estimate.model,
            )
    if has_judge:
        logger.info("The judge's requests depend on the answers, and are not counted.")


def _estimate_cells(estimate: "Estimate") -> dict[str, object]:
    tokens, fewest = estimate.prompt_tokens, estimate.fewest_prompt_tokens
    cost = {f"Cost, {estimate.currency}": _span(estimate.cost, ",.4f")} if estimate.currency else {}
    return {
        "Model": estimate.model,
        "Samples": _span((estimate.fewest_samples or estimate.samples, estimate.samples), ","),
        "Cached": f"{estimate.cached_share:.1%}",
        "Prompt tokens": _span(
            None if tokens is None else (tokens if fewest is None else fewest, tokens), ","
        ),
        "Generated tokens": _span(estimate.generated_tokens, ","),
        "Jobs": estimate.jobs,
        "GPUs": estimate.gpus,
        "Job-hours": _span(estimate.job_hours, ",.3f"),
        "GPU-hours": _span(estimate.gpu_hours, ",.3f"),
        **cost,
        "Rates from": ", ".join(estimate.rates_from),
    }


def _span(bounds: "Range | None", style: str) -> str:
    if bounds is None:
        return "unknown"
    return " to ".join(dict.fromkeys(format(bound, style) for bound in bounds))
