"""What an attempt's workers used, and about what its cached answers would have cost."""

import contextlib
import math
from collections import Counter

from lighteval_batch.config.prices import ModelPrices
from lighteval_batch.errors import EvaluationError
from lighteval_batch.merge.judging import Judging
from lighteval_batch.merge.tokens import Ledger
from lighteval_batch.results.paths import results_path
from lighteval_batch.results.schema import Spending, Totals, Worker
from lighteval_batch.runs.attempt import Attempt, units_by_task
from lighteval_batch.runs.costs import Rates, generated_tokens, generation_cost, gpus_held, money
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.samples import ModelResponse, SamplingMethod
from lighteval_batch.storage.folder import Folder


class Usage:
    """Collects the tokens, hours and money of one attempt while it is merged."""

    def __init__(self, attempt: Attempt, ledger: Ledger, judging: Judging) -> None:
        self._attempt, self._unreadable = attempt, 0
        self._ledger, self._judging = ledger, judging
        self._generations: Counter[str] = Counter()
        self._generated_tokens: Counter[str] = Counter()
        self._resumed = resumed_attempts(attempt)
        self.statuses = self._readable_statuses(attempt)
        self.workers = _workers(attempt, self.statuses)
        if asked := judging.attempt:
            self.workers += _workers(asked, self._readable_statuses(asked))

    def count(self, task_name: str, responses: dict[str, ModelResponse]) -> None:
        if response := responses.get(SamplingMethod.GENERATIVE):
            self._generations[task_name] += len(response.text)
            self._generated_tokens[task_name] += sum(
                map(generated_tokens, response.output_tokens, response.text)
            )

    def totals(self, devices: list[str]) -> Totals:
        """Sums the hours used and saved. `devices` gave the answers, also the cached ones."""
        gpus, saved = _gpus(self._attempt, devices), self._saved_hours()
        prices = self._attempt.manifest.prices
        model = self._spending(self._attempt, self._resumed, self._ledger, prices)
        judge = None
        if (asked := self._judging.attempt) and (ledger := self._judging.ledger):
            rounds = [
                round_
                for asker in (self._attempt, *self._resumed)
                for round_ in asker.with_rounds()[1:]
                if round_.folder.url != asked.folder.url
            ]
            judge = self._spending(asked, rounds, ledger, prices and prices.of_judge)
        parts = [model, judge] if judge else [model]
        costs = [part.cost for part in parts if part.cost is not None]
        return Totals(
            gpus_per_worker=gpus,
            worker_hours=math.fsum(part.worker_hours for part in parts),
            gpu_hours=math.fsum(part.gpu_hours for part in parts),
            saved_worker_hours=saved,
            saved_gpu_hours=saved and saved * gpus,
            unreadable_workers=self._unreadable,
            resumed_attempts=len(self._resumed),
            cost=math.fsum(costs) if len(costs) == len(parts) else None,
            currency=prices.currency if prices else None,
            model=model,
            judge=judge,
        )

    def _spending(
        self, attempt: Attempt, earlier: list[Attempt], ledger: Ledger, prices: ModelPrices | None
    ) -> Spending:
        workers = [w for w in self.workers if w.is_judge == attempt.record.is_judging]
        for other in earlier:
            with contextlib.suppress(OSError, EvaluationError):  # it was pruned meanwhile
                workers += _workers(other, self._readable_statuses(other))
        spans = [((w.end_time - w.start_time) / 3600, w.gpus) for w in workers]
        gpu_hours = math.fsum(hours * count for hours, count in spans)
        writers = {name for each in (attempt, *earlier) for name in _worker_names(each)}
        whole = ledger.tokens(writers)
        paid = whole.paid_tokens
        return Spending(
            tokens=whole.tokens,
            paid_tokens=paid,
            worker_hours=math.fsum(hours for hours, _ in spans),
            gpu_hours=gpu_hours,
            cost=money(attempt, prices, gpu_hours, paid.prompt, paid.generated),
            tasks={name: ledger.tokens(writers, name) for name in ledger.tasks},
        )

    def _saved_hours(self) -> float | None:
        """Prices each task's cached share of its tokens at the recorded rates, if any."""
        plan, record, rounds = self._attempt.plan, self._attempt.record, self._attempt.rounds
        if not any(record.cached_requests.values()):
            return 0.0
        if not (pricing := Rates.of(self._attempt).pricing()).timings:
            return None
        seconds = 0.0 if record.pending_units else pricing.load_seconds
        for task, indexes in units_by_task(plan).items():
            units = [plan.units[index] for index in indexes if plan.units[index].round in rounds]
            share = record.cached_in(task, rounds) / sum(unit.requests for unit in units)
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


def has_results(attempt: Attempt) -> bool:
    path = results_path(attempt.manifest, attempt.model.name, attempt.date)
    return Folder(attempt.manifest.output_dir).exists(path)


def resumed_attempts(attempt: Attempt) -> list[Attempt]:
    """Returns the attempts of its run since the last with results, whose cost no result holds."""
    resumed = []
    with contextlib.suppress(OSError, EvaluationError):  # no score rests on them
        for date in reversed((attempt.run / "attempts").folders()):
            earlier = Attempt(attempt.run, date)
            if date < attempt.date and earlier.is_stored:
                if has_results(earlier):
                    break
                resumed.append(earlier)
    return resumed


def _worker_names(attempt: Attempt) -> list[str]:
    """Returns the names under which an attempt's workers report, and sign their answers."""
    with contextlib.suppress(OSError):  # then they count as unreadable
        return [name.removesuffix(".json") for name in attempt.workers.files()]
    return []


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


def _gpus(attempt: Attempt, devices: list[str]) -> float:
    """Returns one worker's share of the GPUs that its job holds."""
    config = attempt.model.model_args
    held = gpus_held(attempt, is_on_cpu=set(devices) - {""} == {"cpu"})
    return held / config.dp_size if held % config.dp_size else held // config.dp_size
