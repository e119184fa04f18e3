"""What `run --dry-run` prints."""

import logging
from dataclasses import asdict

from lighteval_batch.cli.printing import print_json, print_rows
from lighteval_batch.plan.estimate import Estimate, Range

logger = logging.getLogger(__name__)


def show_estimates(estimates: list[Estimate], *, has_judge: bool, as_json: bool) -> None:
    if as_json:
        print_json([asdict(estimate) for estimate in estimates])
    else:
        print_rows([_cells(estimate) for estimate in estimates])
    for estimate in estimates:
        if estimate.job_hours is None:
            logger.info(
                "%s: No run of such a model and such tasks has recorded its rate in this cache, "
                "so the hours are unknown. A run with a small max_samples records one.",
                estimate.model,
            )
    if has_judge:
        logger.info("The judge's requests depend on the answers, and are not counted.")


def _cells(estimate: Estimate) -> dict[str, object]:
    tokens = estimate.prompt_tokens
    return {
        "Model": estimate.model,
        "Samples": f"{estimate.samples:,}",
        "Cached": f"{estimate.cached_share:.1%}",
        "Prompt tokens": "unknown" if tokens is None else f"{tokens:,}",
        "Generated tokens": _span(estimate.generated_tokens, ","),
        "Jobs": estimate.jobs,
        "GPUs": estimate.gpus,
        "Job-hours": _span(estimate.job_hours, ",.3f"),
        "GPU-hours": _span(estimate.gpu_hours, ",.3f"),
        "Rates from": ", ".join(estimate.rates_from),
    }


def _span(bounds: Range | None, style: str) -> str:
    if bounds is None:
        return "unknown"
    return " to ".join(dict.fromkeys(format(bound, style) for bound in bounds))
