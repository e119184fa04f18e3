"""What some results cost, in one line."""

from collections.abc import Iterable, Sequence

from lighteval_batch.results.schema import ResultsFile


def cost_line(files: Sequence[ResultsFile]) -> str:
    """Sums what the files' runs took. It leaves out what is unknown, and may so be empty."""
    usages = [usage for file in files if (usage := file.config_general.usage)]
    models = [usage.model for usage in usages if usage.model]
    if not models or len(models) < len(files):
        return ""
    judges = [usage.judge.tokens for usage in usages if usage.judge]
    paid = [part.paid_tokens for u in usages for part in (u.model, u.judge) if part]
    thought = _sum(model.tokens.thought for model in models)
    kind = "generated" if thought is None else "answer"
    counts = {
        "prompt": _sum(model.tokens.prompt for model in models),
        kind: _sum(getattr(model.tokens, kind) for model in models),
        "thought": thought,
        "judge": _sum(count for own in judges for count in (own.prompt, own.generated)),
    }
    tokens = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    spent = []
    if (new := _sum(count for own in paid for count in (own.prompt, own.generated))) is not None:
        spent.append(f"{new:,} tokens")
    if hours := sum(usage.gpu_hours for usage in usages):
        spent.append(f"{hours:,.3f} GPU-hours")
    cost = _sum(usage.cost for usage in usages)
    if cost is not None and len({usage.currency for usage in usages}) == 1:
        spent.append(f"{cost:,.{4 if 0 < cost < 1 else 2}f} {usages[0].currency}")
    parts = {"Tokens": tokens, "Paid for": ", ".join(spent)}
    return " ".join(f"{name}: {text}." for name, text in parts.items() if text)


def _sum(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if None in listed else sum(filter(None, listed))
