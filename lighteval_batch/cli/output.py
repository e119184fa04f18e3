"""What the commands print on stdout: tables, or one JSON value."""

import logging
from dataclasses import asdict
from datetime import timedelta

from lighteval_batch.cli.compare_command import print_comparison
from lighteval_batch.cli.printing import print_json, print_rows
from lighteval_batch.driver.loop import Outcome
from lighteval_batch.driver.status import Status
from lighteval_batch.results.score_table import print_scores, print_table
from lighteval_batch.runs.attempt import Attempt

logger = logging.getLogger(__name__)


def show_outcome(outcome: Outcome, *, as_json: bool) -> int:
    """Returns the exit code."""
    if as_json:
        errors = [str(error) for error in outcome.errors]
        models = [asdict(merged) for merged in outcome.merged]
        print_json({"models": models, "comparisons": outcome.comparisons, "errors": errors})
    else:
        for merged in outcome.merged:
            print(merged.model_name)
            print_scores(merged.results)
            print(f"Results: {merged.results_url}")
        for comparison in outcome.comparisons:
            print_comparison(comparison)
    for error in outcome.errors:
        logger.error("%s", error)
    return outcome.exit_code


def show_plans(attempts: list[Attempt], *, as_json: bool) -> None:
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


def show_statuses(attempts: list[Attempt], shard: int) -> None:
    print_json(
        [
            {"model": attempt.model.name} | status.model_dump(exclude={"format_version"})
            for attempt in attempts
            for status in attempt.statuses()
            if status.shard == shard
        ]
    )


def show_progress(rows: list[Status], *, as_json: bool) -> None:
    if as_json:
        print_json([asdict(row) for row in rows])
        return
    cells = (
        (
            row.model,
            row.job,
            row.state,
            "" if row.share_done is None else f"{row.share_done:.0%}",
            f"{row.requests_per_second:.1f}" if row.requests_per_second else "",
            timedelta(seconds=round(row.seconds_left)) if row.seconds_left else "",
            row.reason,
        )
        for row in rows
    )
    print_table(("Model", "Job", "State", "Done", "Requests/s", "Left", "Reason"), cells)


def show_logs(logs: list[dict[str, str]], *, as_json: bool) -> None:
    if as_json:
        print_json(logs)
    else:
        print("\n".join("==> {model}, {job} <==\n{log}".format_map(log) for log in logs))
