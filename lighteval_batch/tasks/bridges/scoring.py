"""Another package's scoring, as a metric whose names are known once it has run."""

import contextlib
import copy
import logging
import math
import re
import socket
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, override

from lighteval_batch.errors import EvaluationError, InputError, describe
from lighteval_batch.metrics.metric import Aggregation, CorpusLevelComputation, Metric
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.tasks.seeding import seeded

logger = logging.getLogger(__name__)

_DOWNLOADER = re.compile(
    r"huggingface_hub\.(file_download|_snapshot_download|hf_api)|datasets\.|evaluate\.loading"
    r"|nltk\.downloader|tiktoken\.|(stanza|spacy)\."
)


class Aggregated(CorpusLevelComputation):
    """Applies a corpus function to the samples that have a value."""

    def __init__(self, function: Aggregation, most_draws: int | None = None) -> None:
        self.func, self.most_draws = function, most_draws

    @override
    def compute_corpus(self, items: list[Any]) -> float:
        return self.func([item for item in items if item is not None])


class BridgedMetric(Metric):
    rehearsed: dict[str, bool] | None = None  # whether higher is better, for each score it gave

    def scores(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        raise NotImplementedError

    def rule(self, name: str) -> tuple[bool, Any]:
        """Returns whether a higher score of this name is better, and its corpus function."""
        raise NotImplementedError

    def rehearse_on(self, doc: Doc) -> None:
        """Scores a made-up answer, to show what is not installed before any GPU is paid for."""
        raise NotImplementedError

    def _try_scoring(self, doc: Doc, response: Any) -> dict[str, Any] | None:
        scores = None
        try:
            # The warnings are about a corpus of one.
            with _ending_at_a_request(), warnings.catch_warnings(action="ignore"):
                [scores] = self.scores([replace(doc, specific=copy.copy(doc.specific))], [response])
                self.rehearsed = {name: bool(self.rule(name)[0]) for name in scores}
                for name, value in scores.items():
                    function = self.rule(name)[1]
                    getattr(function, "compute_corpus", function)([value])
        except Exception as error:
            cause = describe(error).strip()
            # NLTK reports missing data as a bare LookupError. Others may be the answer's fault.
            if isinstance(error, ImportError | OSError) or type(error) is LookupError:
                raise InputError(f"Its metrics cannot run here: {cause}") from error
            if scores is None:
                logger.warning("%s: A metric fails on a made-up answer: %s", doc.task_name, cause)
        return scores

    @override
    def compute_batch(self, docs: Sequence[Doc], responses: Sequence[Any]) -> list[dict[str, Any]]:
        with seeded():
            rows = self.scores(docs, responses)
        self.metric_name = list(dict.fromkeys(chain(*rows)))
        self.higher_is_better, self.corpus_level_fn = {}, {}
        for name in self.names:
            self.higher_is_better[name], function = self.rule(name)
            has_gaps = any(row.get(name) is None for row in rows)
            is_plain = not isinstance(function, CorpusLevelComputation)
            self.corpus_level_fn[name] = Aggregated(function) if has_gaps and is_plain else function
        return [{name: row.get(name) for name in self.names} for row in rows]


class _RequestError(BaseException):
    """Ends a rehearsal. It is no Exception, which a client would catch to try again."""


@contextlib.contextmanager
def _ending_at_a_request() -> Iterator[None]:
    """Ends the block before it reaches a server, which may be a paid judge. Downloads go on."""
    from unittest import mock  # slow to import

    connect = socket.socket.connect

    def guarded(connection: socket.socket, address: Any) -> None:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        if connection.family != socket.AF_UNIX and not any(map(_DOWNLOADER.match, callers)):
            connection.close()
            raise _RequestError
        connect(connection, address)

    with contextlib.suppress(_RequestError), mock.patch.object(socket.socket, "connect", guarded):
        yield


def refuse_nan(responses: Iterable[ModelResponse]) -> None:
    """Raises for a NaN log-probability, with which both packages would still pick a choice."""
    if any(math.isnan(logprob) for response in responses for logprob in response.logprobs):
        raise EvaluationError("A log-probability is NaN")


def made_up_response(choices: int, texts: int) -> ModelResponse:
    return ModelResponse(
        text=["The answer is 1."] * texts,
        logprobs=[-1.0] * choices,
        unconditioned_logprobs=[-1.0] * choices,
        argmax_logits_eq_gold=[False] * choices,
        output_tokens=[[0]] * max(choices, texts),
    )
