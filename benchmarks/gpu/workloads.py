"""Random models and made-up requests, of the sizes of real ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.shapes import END, Shape
from lighteval_batch.requests import Decoding, Request, Tokens


def _llama(width: int, mlp_width: int, layers: int, vocabulary: int = 128_256) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }


# Qwen3.5-2B's layers, and a third of gpt-oss-20b's.
_QWEN_3_5 = {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}
_GPT_OSS = {"num_attention_heads": 64, "num_local_experts": 32}
SHAPES = {
    "1B": Shape("llama", _llama(2048, 8192, 16)),
    "8B": Shape("llama", _llama(4096, 14336, 32), share=0.25),
    "hybrid": Shape("qwen3_5_text", _llama(2048, 6144, 24) | _QWEN_3_5, share=0.25),
    "experts": Shape("gpt_oss", _llama(2880, 2880, 8) | _GPT_OSS, share=0.25),
    "tiny": Shape("llama", _llama(64, 64, 1, vocabulary=300), share=0),  # for a CPU
}


@dataclass(frozen=True)
class Workload:
    """Prompts, and what is asked of each. Lengths are in tokens, and vary around these."""

    prompts: int
    shots: int  # what all prompts start with
    question: int
    choices: int = 0
    choice: int = 1
    answers: int = 0  # generated
    answer: int = 0
    batch_sizes: tuple[int, ...] = (256,)  # that the baselines try

    def requests(self, vocabulary: int, share: float) -> list[Request]:
        """In a plan's order. Answers are sampled: a random model would repeat itself if greedy."""
        random = np.random.default_rng(0)

        def text(length: int) -> Tokens:
            varied = round(length * random.uniform(0.6, 1.4))
            return random.integers(END + 1, vocabulary, varied, np.int32)

        shots, requests = text(self.shots), []
        for _ in range(max(round(self.prompts * share), 1)):
            prompt = np.concatenate([shots, text(self.question)])
            if self.choices:
                requests.append(Request(prompt, [text(self.choice) for _ in range(self.choices)]))
            for seed in random.integers(2**31, size=self.answers).tolist():
                decoding = Decoding(self.answer, stop=("Question:",), temperature=1, seed=seed)
                requests.append(Request(prompt, decoding=decoding))
        return sorted(requests, key=lambda request: request.context.tolist())


WORKLOADS = {
    "mmlu_mcf": Workload(2000, shots=450, question=70, choices=4, batch_sizes=(16, 64)),
    "mmlu": Workload(2000, shots=450, question=70, answers=1, answer=5),
    "arc_challenge": Workload(300, 0, question=950, choices=4, choice=6, batch_sizes=(8, 32)),
    "arc_easy": Workload(2400, 0, question=24, choices=4, choice=4, batch_sizes=(64, 256)),
    "hellaswag_cf": Workload(2000, 0, question=50, choices=4, choice=28, batch_sizes=(64, 256)),
    "gsm8k": Workload(256, 0, question=950, answers=1, answer=256),
    "many_samples": Workload(16, 0, question=950, answers=16, answer=256),
    "long_prompts": Workload(24, 0, question=1, choices=1, choice=5000, batch_sizes=(1, 4)),
}


def word_tokenizer(vocabulary: int) -> Any:
    """A word for each token, so that any tokens survive being written and read again."""
    words = {f"w{token}": token for token in range(vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token=f"w{END}"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=f"w{END}")
