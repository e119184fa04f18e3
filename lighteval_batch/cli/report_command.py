"""`report`: one HTML file from results and their details."""

import json
import logging
from argparse import Namespace

from lighteval_batch.analysis.report.page import render
from lighteval_batch.config.parsing.text import absolute
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.errors import InputError, describe
from lighteval_batch.results.finding import results_in
from lighteval_batch.storage.folder import folder_and_name

logger = logging.getLogger(__name__)


def main(options: Namespace) -> int:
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
    print(json.dumps(summary, indent=2) if options.json else f"Report: {url}")
    return 0
