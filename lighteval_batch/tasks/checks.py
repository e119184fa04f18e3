"""Checks, before any model runs, what a task's metrics need of the manifest and of each row."""

from collections import Counter
from collections.abc import Sequence

from lighteval_batch.config.generation import MAX_SAMPLES_PER_PROMPT
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.gold_bits import gold_text
from lighteval_batch.metrics.judge import JudgeLLM
from lighteval_batch.metrics.metric import CorpusLevelComputation, Metric
from lighteval_batch.samples import Doc, SamplingMethod, as_list
from lighteval_batch.tasks.custom.row_templates import MAX_PROMPT_CHARACTERS, NO_GOLD
from lighteval_batch.tasks.data.cells import is_blank, labels_of
from lighteval_batch.tasks.task_config import LightevalTaskConfig

MAX_PARTS = 1000


def check_metrics(metrics: Sequence[Metric], *, may_run_code: bool, has_judge: bool) -> None:
    """Raises InputError if one of a task's metrics cannot run, or two share a name."""
    [(name, uses)] = Counter(name for metric in metrics for name in metric.names).most_common(1)
    if uses > 1:
        raise InputError(f"Two of its metrics are named {name!r}, and its results have one key.")
    for metric in metrics:
        name, computation = metric.names[0], metric.computation
        if computation.runs_code and not may_run_code:
            raise InputError(
                f"The metric {name} runs programs that the model wrote, in a sandbox. "
                "Set allow_code_execution: true to allow that."
            )
        if isinstance(computation, JudgeLLM) and not has_judge:
            raise InputError(f"The metric {name} needs a model as judge. Name one under 'judge'.")
        computation.check()
        for aggregation in metric.get_corpus_aggregations().values():
            if isinstance(owner := getattr(aggregation, "__self__", None), CorpusLevelComputation):
                owner.check()


def check_docs(docs: list[Doc], metrics: Sequence[Metric]) -> None:
    """Raises InputError if a sample lacks what the metrics need, such as choices or a gold."""
    scoring = [metric for metric in metrics if metric.category == SamplingMethod.LOGPROBS]
    computations = [metric.computation for metric in metrics]
    needs_gold = any(computation.needs_gold for computation in computations)
    needs_unconditioned = any(computation.needs_unconditioned for computation in computations)
    of_gold = [metric for metric in metrics if metric.category == SamplingMethod.SCORED_GOLD]
    for doc in docs:
        if doc.images:
            raise InputError(f"Row {doc.id} (counted from 0) has images. Only text is supported.")
        if not (doc.specific is None or isinstance(doc.specific, dict)):
            raise InputError(f"Row {doc.id} (counted from 0): Its specific must be a dict.")
        if scoring and not (doc.choices and all(isinstance(c, str) and c for c in doc.choices)):
            raise InputError(
                f"Row {doc.id} (counted from 0) needs choices that are non-empty text."
            )
        if needs_unconditioned and doc.unconditioned_query is None:
            raise InputError(
                f"Row {doc.id} (counted from 0) needs an unconditioned_query, for PMI."
            )
        if of_gold and not _has_gold_text(doc):
            raise InputError(
                f"The metric {of_gold[0].names[0]} scores the text of the right answer, and row "
                f"{doc.id} (counted from 0) has none. Leave that metric out."
            )
        if needs_gold:
            check_gold(doc, "row")
        try:
            for computation in computations:
                computation.check_doc(doc)
        except InputError as error:
            raise InputError(f"Row {doc.id} (counted from 0): {error}") from error
    # A generative task's only choices are its golds, so the likeliest would always be right.
    ranking = [metric for metric in scoring if metric.computation.ranks_choices]
    if ranking and all(len(doc.choices or []) == len(as_list(doc.gold_index)) for doc in docs):
        raise InputError(
            f"The metric {ranking[0].names[0]} needs wrong choices beside the gold, and no row "
            "has any. Use em, or give the task choices."
        )


def _has_gold_text(doc: Doc) -> bool:
    if not (doc.choices and as_list(doc.gold_index)):
        return False
    check_gold(doc, "row")
    return bool(gold_text(doc))


def check_golds_filled(docs: list[Doc], metrics: Sequence[Metric]) -> None:
    """Refuses an empty gold, question or choice in the user's data.

    A published benchmark is scored as it is, gaps and all.
    """
    for doc in docs if any(metric.computation.needs_gold for metric in metrics) else ():
        if not any(gold.strip() for gold in doc.get_golds()):
            raise InputError(f"Row {doc.id} (counted from 0): {NO_GOLD}")
        asks = doc.query.strip() or doc.instruction or doc.messages
        if not asks and SamplingMethod.GENERATIVE in doc.sampling_methods:
            raise InputError(f"Row {doc.id} (counted from 0): Its question is empty. Fill it in.")
    gaps = [doc for doc in docs if any(map(is_blank, doc.choices or ()))]
    # In every row, white space is the task's own choice and not an empty cell.
    if 0 < len(gaps) < len(docs) and SamplingMethod.LOGPROBS in gaps[0].sampling_methods:
        raise InputError(
            f"Row {gaps[0].id} (counted from 0): One of its choices is empty. Leave that one out."
        )


def check_scores_by(docs: list[Doc], column: str) -> None:
    """Raises InputError unless a column sorts the samples into a readable number of parts."""
    labels: set[str] = set()
    for doc in docs:
        try:
            labels.update(labels_of((doc.specific or {})[column]))
        except (KeyError, InputError) as error:
            raise InputError(
                f"Row {doc.id} (counted from 0): scores_by needs its {column!r} to be a text, a "
                "number or a list of them."
            ) from error
    if len(labels) > MAX_PARTS:
        raise InputError(
            f"scores_by: {column!r} has {len(labels):,} values, past the limit of {MAX_PARTS:,}."
        )


def check_lengths(docs: list[Doc]) -> None:
    shots = {id(shot): shot for doc in docs for shot in doc.fewshot_samples}
    lengths = {key: _length(shot) for key, shot in shots.items()}  # most samples share them
    for doc in docs:
        length = _length(doc) + sum(lengths[id(shot)] for shot in doc.fewshot_samples)
        if length > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"Row {doc.id} (counted from 0) has {length:,} characters with its shots and "
                f"choices, past the limit of {MAX_PROMPT_CHARACTERS:,}."
            )


def _length(doc: Doc) -> int:
    turns = [turn.get("content") for turn in doc.messages or ()]
    texts = [*(turns or [doc.query]), doc.instruction, *(doc.choices or ())]
    return sum([len(text) for text in texts if isinstance(text, str)])


def check_num_samples(config: LightevalTaskConfig) -> None:
    """Refuses a task that needs too many answers to each row.

    A metric such as pass@k and a Python task can ask for samples, as a manifest can.
    """
    needs = [metric.computation.num_samples() for metric in config.metrics]
    if (most := max([*needs, *as_list(config.num_samples)])) > MAX_SAMPLES_PER_PROMPT:
        raise InputError(
            f"It needs {most:,} samples of each row, past the limit of {MAX_SAMPLES_PER_PROMPT:,}."
        )


def check_gold(doc: Doc, kind: str) -> None:
    indexes, count = as_list(doc.gold_index), len(doc.choices or [])
    if not indexes or not all(index in range(count) for index in indexes):
        raise InputError(
            f"The {kind} {doc.id} (counted from 0) has no gold: its gold index is "
            f"{doc.gold_index}, and it has {count} choices."
        )
    if not all(isinstance(gold, str) for gold in doc.get_golds()):
        raise InputError(f"The gold of the {kind} {doc.id} (counted from 0) must be text.")
