"""What a judge is asked about a model's answers, and what it has replied."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import IncompleteError
from lighteval_batch.merge.answers import Answers, AnswerSource
from lighteval_batch.merge.scoring import Sample, blaming
from lighteval_batch.merge.tokens import Ledger
from lighteval_batch.metrics.judge import JudgeLLM, worth_judging
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.runs.attempt import Attempt, Round
from lighteval_batch.samples import Doc, SamplingMethod
from lighteval_batch.tasks.task import Task
from lighteval_batch.tasks.task_config import LightevalTaskConfig


class Judging:
    """The questions to the judge of one attempt, and then its replies, by task and metric."""

    def __init__(self, judge: ModelEntry | None, tasks: list[Task], answers: AnswerSource) -> None:
        self._judge = judge
        questions = {
            (task.name, metric.names[0]): _judge_task(task, metric, answers.samples(task))
            for task in tasks
            for metric in _judged_metrics(task)
        }
        self._unasked = {key: task for key, task in questions.items() if task.docs}
        self._replies: dict[tuple[str, str], list[list[str]]] = {
            key: [[] for _ in range(task.available_docs)] for key, task in questions.items()
        }
        self.attempt: Attempt | None = None  # the judge's, once it has replied
        self.ledger: Ledger | None = None

    def next_round(self) -> Round | None:
        """Returns the questions that have no reply yet, if there are any."""
        if not self._unasked:
            return None
        assert self._judge  # loading a judged task without one is refused
        return Round(self._judge, list(self._unasked.values()))

    def receive(self, asked: Attempt) -> None:
        """Reads the replies of the attempt that was opened for `next_round`."""
        verdicts = Answers(asked)
        try:
            verdicts.check_complete()
        except IncompleteError as gaps:
            raise IncompleteError(f"The judge has not answered everything. {gaps}") from None
        for key, task in self._unasked.items():
            for verdict in verdicts.samples(task):
                reply = verdict.responses[SamplingMethod.GENERATIVE].final_text[0]
                self._replies[key][int(verdict.doc.id)].append(reply)
        verdicts.tidy()
        self.attempt, self.ledger, self._unasked = asked, verdicts.ledger, {}

    def with_replies(self, task: Task, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Gives each of a task's samples what the judge has said of it."""
        names = [metric.names[0] for metric in _judged_metrics(task)]
        for index, sample in enumerate(samples):
            sample.replies = {name: self._replies[task.name, name][index] for name in names}
            yield sample


def _judged_metrics(task: Task) -> list[Metric]:
    return [metric for metric in task.config.metrics if isinstance(metric.computation, JudgeLLM)]


def _judge_task(task: Task, metric: Metric, samples: Iterable[Sample]) -> Task:
    """Makes a task of the judge's prompts. A prompt's id is the index of its sample."""
    judge = metric.computation
    assert isinstance(judge, JudgeLLM)
    with blaming(metric, task.name):
        docs = [
            Doc(messages[-1]["content"], messages=messages, id=str(index))
            for index, sample in enumerate(samples)
            if (response := worth_judging(metric, sample.responses[metric.category])).text
            for messages in judge.requests(sample.doc, response)
        ]
    name = f"{task.name}:{metric.names[0]}".replace("|", ":")
    generative = replace(metric, category=SamplingMethod.GENERATIVE)
    config = LightevalTaskConfig(
        name, task.config.prompt_function, "", None, [generative], generation_size=judge.max_tokens
    )
    return Task(TaskEntry(task=f"{name}|0"), config, docs, available_docs=len(task.docs))
