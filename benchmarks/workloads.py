"""What is measured, and the batch size at which each peer is fastest on two cores."""

from dataclasses import dataclass

SUBJECTS = ("anatomy", "astronomy", "marketing", "philosophy")


@dataclass(frozen=True)
class Workload:
    tasks: tuple[str, ...]
    shots: int
    samples: int
    target: float
    lighteval_batch_size: int | None = None
    lm_eval_tasks: tuple[str, ...] = ()
    lm_eval_batch_size: int = 1
    warm: bool = False

    @property
    def specs(self) -> list[str]:
        return [f"{task}|{self.shots}" for task in self.tasks]


def _mmlu(prefix: str) -> tuple[str, ...]:
    return tuple(prefix + subject for subject in SUBJECTS)


WORKLOADS = {
    "mmlu_mcf": Workload(_mmlu("mmlu_mcf:"), 5, 50, 5, None, _mmlu("mmlu_"), 8),
    "mmlu": Workload(_mmlu("mmlu:"), 5, 50, 4, 8),
    "arc_challenge": Workload(("arc:challenge",), 25, 30, 4, 1, ("arc_challenge",), 1),
    "arc_easy": Workload(("arc:easy",), 0, 500, 2.5, 32, ("arc_easy",), 16),
    "hellaswag_cf": Workload(("hellaswag_cf",), 0, 200, 2, None, ("hellaswag",), 32),
    "gsm8k": Workload(("gsm8k",), 5, 32, 2, 4, ("gsm8k",), 16),
    "startup": Workload(("arc:easy",), 0, 1, 1.5, 1, ("arc_easy",), 1),
    "warm": Workload(_mmlu("mmlu:"), 5, 50, 3, 8, warm=True),
}
