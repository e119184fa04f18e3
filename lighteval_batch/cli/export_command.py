"""`export`: scores from results files to tables and trackers."""

import logging
from argparse import Namespace

from lighteval_batch.analysis.exports.exporters import check_installed, export, failure
from lighteval_batch.cli.printing import print_json
from lighteval_batch.cli.targets import stdout_reserved
from lighteval_batch.config.export_targets import Target
from lighteval_batch.results.finding import results_in

logger = logging.getLogger(__name__)


def main(options: Namespace) -> int:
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
