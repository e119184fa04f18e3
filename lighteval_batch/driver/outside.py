"""Takes generations that were made elsewhere through the metrics, any judge, and into results."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from lighteval_batch.analysis.exports.exporters import check_installed, publish
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.loop import RunSummary
from lighteval_batch.driver.rounds import answer_round
from lighteval_batch.errors import InputError
from lighteval_batch.merge.judging import Judging
from lighteval_batch.merge.merger import Merged, score_tasks
from lighteval_batch.merge.outside import OutsideAnswers
from lighteval_batch.plan.planner import plan_round
from lighteval_batch.results.tracker import Tracker
from lighteval_batch.runs.attempt import DATE_FORMAT
from lighteval_batch.storage.folder import Folder
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.suites import pin_suites


def score_files(manifest: Manifest, urls: Sequence[str], columns: Mapping[str, str]) -> RunSummary:
    """Scores the answers in some files as those of the manifest's one model, and publishes them."""
    if manifest.baseline:
        raise InputError(
            "Only a run is gated. Add --set baseline=null, and gate the results with "
            "'lighteval-batch compare --fail-on-regression'."
        )
    check_installed(manifest.exports)
    start, [model], tasks = datetime.now(UTC), manifest.each_revision(), load_tasks(manifest)
    suites = pin_suites(manifest.suites, tasks)
    date = start.strftime(DATE_FORMAT)
    answers = OutsideAnswers(urls, columns, tasks, model.model_args)
    Folder(manifest.output_dir).check_writable()
    judging = Judging(manifest.judge, tasks, answers)
    while questions := judging.next_round():
        answer_round(plan_round(manifest, date, questions), judging.receive)

    tracker = Tracker(manifest)
    score_tasks(manifest, tasks, answers, judging, tracker)
    tracker.general_config_logger.log_outside_answers(model.name, answers.digest)
    tracker.general_config_logger.log_run_info("", start.timestamp(), manifest)
    tracker.sum_up(suites)
    merged = Merged(model.name, tracker.write(date, date), tracker.results)
    return RunSummary([merged], publish(manifest, merged.file))
