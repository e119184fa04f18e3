"""The second round: a judge's requests are planned, answered and cached like the model's."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import IncompleteError
from lighteval_batch.merge.answers import Answers
from lighteval_batch.merge.scoring import Sample, blaming
from lighteval_batch.metrics.judge import JudgeLLM, worth_judging
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.plan.model_plan import ensure_plan
from lighteval_batch.plan.pinning import pin_model
from lighteval_batch.plan.planner import record_of, save_attempt
from lighteval_batch.runs.attempt import ATTEMPT_FILE, JUDGING_FILE, Attempt, runs_folder
from lighteval_batch.samples import Doc, SamplingMethod
from lighteval_batch.tasks.task import Task
from lighteval_batch.tasks.task_config import LightevalTaskConfig

# For each task and metric, each sample's replies.
type Replies = dict[tuple[str, str], list[list[str]]]


class JudgingNeededError(IncompleteError):
    def __init__(self, judging: Attempt, gaps: IncompleteError) -> None:
        super().__init__(f"The judge has not answered everything. {gaps}")
        self.judging = judging


def judges_of(task: Task) -> list[Metric]:
    return [metric for metric in task.config.metrics if isinstance(metric.computation, JudgeLLM)]


def judged(attempt: Attempt, answers: Answers, tasks: list[Task]) -> tuple[Attempt | None, Replies]:
    """The judge's attempt and replies, where any task needs them."""
    rounds = {
        (task.name, metric.names[0]): _judge_task(task, metric, answers.samples(task))
        for task in tasks
        for metric in judges_of(task)
    }
    replies: Replies = {
        key: [[] for _ in range(task.available_docs)] for key, task in rounds.items()
    }
    if not (asked := {key: task for key, task in rounds.items() if task.docs}):
        return None, replies
    judging = _open(attempt, list(asked.values()))
    try:
        verdicts = Answers(judging)
    except IncompleteError as gaps:
        raise JudgingNeededError(judging, gaps) from None
    for key, task in asked.items():
        for verdict in verdicts.samples(task):
            reply = verdict.responses[SamplingMethod.GENERATIVE].final_text[0]
            replies[key][int(verdict.doc.id)].append(reply)
    verdicts.tidy()
    return judging, replies


def _judge_task(task: Task, metric: Metric, samples: Iterable[Sample]) -> Task:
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


def _open(attempt: Attempt, tasks: list[Task]) -> Attempt:
    """It has the date of the attempt that it judges, so that every merger finds the same one."""
    assert attempt.manifest.judge
    manifest = attempt.manifest.model_copy(update={"judge": None})
    judge = pin_model(attempt.manifest.judge, manifest)
    judging = Attempt(ensure_plan(runs_folder(manifest), judge, tasks), attempt.date)
    if not judging.folder.exists(ATTEMPT_FILE):
        moment = datetime.fromtimestamp(attempt.record.start_time, UTC)
        judging.record = record_of(judging, moment, manifest, judge, tasks)
        judging.record.is_judging = True
        save_attempt(judging)
    judging.hold_to(attempt.manifest)
    attempt.folder.write(JUDGING_FILE, judging.run_id.encode())
    return judging
