"""What is measured, with the faster peer and the batch size that suits each on two cores."""

from dataclasses import dataclass, replace
from typing import Any

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
GPT2 = "openai-community/gpt2"
SUBJECTS = ("anatomy", "astronomy", "marketing", "philosophy")
LIGHTEVAL, LM_EVAL = "lighteval", "lm-eval"


@dataclass(frozen=True)
class Sampling:
    """Several answers to each prompt, which vote."""

    answers: int
    temperature: float
    max_new_tokens: int

    @property
    def task_entry(self) -> dict[str, Any]:
        return {
            "num_samples": self.answers,
            "temperature": self.temperature,
            "max_new_tokens": self.max_new_tokens,
            "metrics": [f"maj@{self.answers}"],
        }


@dataclass(frozen=True)
class Workload:
    tasks: tuple[str, ...]
    shots: int
    samples: int
    goal: float
    batch_sizes: dict[str, int]  # of the peers that have the task, the faster first
    lm_eval_tasks: tuple[str, ...] = ()
    model: str = SMOLLM  # or the name of a random one, in shapes.py
    dtype: str = "float32"
    is_warm: bool = False
    sampling: Sampling | None = None

    @property
    def is_bridged(self) -> bool:
        return self.tasks[0].startswith("lm_eval/")

    @property
    def specs(self) -> list[str]:
        return [f"{task}|{self.shots}" for task in self.tasks]

    def manifest(self, datasets_dir: object, **model_args: Any) -> dict[str, Any]:
        own = {"model_name": self.model, "dtype": self.dtype, "device": "cpu"}
        entry = self.sampling.task_entry if self.sampling else {}
        return {
            "models": [{"model_args": own | model_args}],
            "tasks": [{"task": spec, **entry} for spec in self.specs],
            "max_samples": self.samples,
            "datasets_dir": str(datasets_dir),
            "cache_dir": "cache",
        }


def _mmlu(prefix: str) -> tuple[str, ...]:
    return tuple(prefix + subject for subject in SUBJECTS)


FLOAT32 = {
    "mmlu_mcf": Workload(_mmlu("mmlu_mcf:"), 5, 50, 8, {LM_EVAL: 8}, _mmlu("mmlu_")),
    "mmlu": Workload(_mmlu("mmlu:"), 5, 50, 6, {LIGHTEVAL: 8}),
    "arc_challenge": Workload(
        ("arc:challenge",), 25, 30, 5.5, {LM_EVAL: 1, LIGHTEVAL: 1}, ("arc_challenge",)
    ),
    "arc_easy": Workload(("arc:easy",), 0, 500, 4, {LM_EVAL: 16, LIGHTEVAL: 32}, ("arc_easy",)),
    "hellaswag_cf": Workload(("hellaswag_cf",), 0, 200, 3, {LM_EVAL: 32}, ("hellaswag",)),
    "gsm8k": Workload(("gsm8k",), 5, 32, 3, {LM_EVAL: 16, LIGHTEVAL: 4}, ("gsm8k",)),
}
ARCHITECTURES = {
    name: Workload(_mmlu("mmlu_mcf:"), 5, 40, 6, {LM_EVAL: batch_size}, _mmlu("mmlu_"), model)
    for name, model, batch_size in [
        ("mmlu_mcf_hybrid", "qwen3_5_text", 8),
        ("mmlu_mcf_experts", "gpt_oss", 1),
    ]
}
SAMPLED = {
    "gsm8k_sampled": Workload(
        ("gsm8k",), 5, 2, 8, {LM_EVAL: 16}, ("gsm8k_sampled",), sampling=Sampling(16, 0.7, 128)
    ),
}
# Fewer samples: without instructions for bfloat16, the peers would take hours.
_FEWER = {
    "mmlu_mcf": 2,
    "mmlu": 2,
    "arc_challenge": 1,
    "arc_easy": 20,
    "hellaswag_cf": 8,
    "gsm8k": 1,
}
BFLOAT16 = {
    f"{name}_bfloat16": replace(FLOAT32[name], samples=samples, dtype="bfloat16")
    for name, samples in _FEWER.items()
}
STARTS = {
    "startup": Workload(("arc:easy",), 0, 1, 2.5, {LIGHTEVAL: 1, LM_EVAL: 1}, ("arc_easy",)),
    "warm": replace(FLOAT32["mmlu"], goal=5, is_warm=True),
}
# Nothing was tuned on these.
UNTUNED = {
    "gpt2": Workload(("winogrande",), 0, 200, 2, {LIGHTEVAL: 16}, model=GPT2),
    "chat": Workload(("arc:easy",), 0, 100, 2, {LIGHTEVAL: 16}, model=f"{SMOLLM}-Instruct"),
    "long_prompts": Workload(("wikitext",), 0, 2, 2, {LM_EVAL: 1}, ("wiki",)),
}


def _bridged(tasks: tuple[str, ...], shots: int, samples: int, batch_size: int) -> Workload:
    own = tuple(f"lm_eval/{task}" for task in tasks)
    return Workload(own, shots, samples, 2, {LM_EVAL: batch_size}, tasks)


# lm-eval's own tasks, so both tools get the same requests.
BRIDGED = {
    "lm_eval/mmlu": _bridged(("mmlu",), 5, 5, 8),
    "lm_eval/mmlu_subjects": _bridged(_mmlu("mmlu_"), 5, 50, 8),
    "lm_eval/hellaswag": _bridged(("hellaswag",), 0, 200, 32),
    "lm_eval/gsm8k": _bridged(("gsm8k",), 5, 32, 16),
}
WORKLOADS = FLOAT32 | ARCHITECTURES | SAMPLED | STARTS | BRIDGED | BFLOAT16 | UNTUNED
