"""What an attempt's workers used, and about what its cached answers would have cost."""

import math
from collections import Counter

from lighteval_batch.results.schema import Totals, Worker
from lighteval_batch.runs.attempt import Attempt, units_by_task
from lighteval_batch.runs.costs import Rates, generated_tokens, generation_cost
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.samples import ModelResponse, SamplingMethod


class Usage:
    def __init__(self, attempt: Attempt, judging: Attempt | None) -> None:
        self._attempt, self._unreadable = attempt, 0
        self._generations: Counter[str] = Counter()
        self._generated_tokens: Counter[str] = Counter()
        self.statuses = self._readable_statuses(attempt)
        self.workers = _workers(attempt, self.statuses)
        if judging:
            self.workers += _workers(judging, self._readable_statuses(judging))

    def count(self, task_name: str, responses: dict[str, ModelResponse]) -> None:
        if response := responses.get(SamplingMethod.GENERATIVE):
            self._generations[task_name] += len(response.text)
            self._generated_tokens[task_name] += sum(
                map(generated_tokens, response.output_tokens, response.text)
            )

    def totals(self, devices: list[str]) -> Totals:
        """Sums the hours used and saved. `devices` gave the answers, also the cached ones."""
        gpus, saved = _gpus(self._attempt, devices), self._saved_hours()
        spans = [((w.end_time - w.start_time) / 3600, w.gpus) for w in self.workers]
        return Totals(
            gpus_per_worker=gpus,
            worker_hours=math.fsum(hours for hours, _ in spans),
            gpu_hours=math.fsum(hours * count for hours, count in spans),
            saved_worker_hours=saved,
            saved_gpu_hours=saved and saved * gpus,
            unreadable_workers=self._unreadable,
        )

    def _saved_hours(self) -> float | None:
        """Prices each task's cached share of its tokens at the recorded rates, if any."""
        plan, record = self._attempt.plan, self._attempt.record
        if not any(record.cached_requests.values()):
            return 0.0
        if not (pricing := Rates.of(self._attempt).pricing()).timings:
            return None
        seconds = 0.0 if record.pending_units else pricing.load_seconds
        for task, indexes in units_by_task(plan).items():
            units = [plan.units[index] for index in indexes]
            share = record.cached_requests.get(task, 0) / sum(unit.requests for unit in units)
            generated = self._generated_tokens[task]
            if share and not pricing.covers(generated):
                return None
            # A unit's cost holds a guess at its generations, whose true length is now known.
            limit = (plan.tasks[task].generation or {}).get("max_new_tokens")
            guessed = self._generations[task] * generation_cost(limit)
            prompts = max(sum(unit.cost for unit in units) - guessed, 0)
            seconds += share * pricing.seconds(prompts, generated)
        return seconds / 3600

    def _readable_statuses(self, attempt: Attempt) -> list[WorkerStatus]:
        try:
            found = attempt.status_files()
        except OSError:
            found = [None]
        self._unreadable += found.count(None)
        return sorted(filter(None, found), key=lambda s: (s.shard, s.replica, s.started_at))


def _workers(attempt: Attempt, statuses: list[WorkerStatus]) -> list[Worker]:
    # One that never loaded the model knows no device, and held what the others did.
    gpus = _gpus(attempt, [status.device for status in statuses])
    return [
        Worker(
            shard=status.shard,
            replica=status.replica,
            is_judge=attempt.record.is_judging,
            state=status.state,
            start_time=status.started_at,
            end_time=max(status.updated_at, status.started_at),
            load_seconds=status.load_seconds,
            busy_seconds=status.busy_seconds,
            device=status.device,
            gpus=gpus,
        )
        for status in statuses
    ]


def _gpus(attempt: Attempt, devices: list[str]) -> int:
    config = attempt.model.model_args
    is_on_cpu = config.device == "cpu" or set(devices) - {""} == {"cpu"}
    return 0 if is_on_cpu else config.gpus_per_replica
