"""CPU seconds to score many samples with each metric, aggregation and standard error included.

python -m benchmarks.metrics DATA [--samples 100000] [METRIC ...]

DATA has oracles/wmt22 and oracles/gsm8k_model_solutions. Texts are repeated to reach the count,
each with a number of its own at the end, so that no cache can answer for them.
"""

import argparse
import random
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import pyarrow.parquet as pq

from lighteval_batch.merge.scoring import Sample
from lighteval_batch.metrics.builtin import Metrics, find_metric
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.metrics.statistics import score_and_error
from lighteval_batch.metrics.text.normalizers import helm_normalizer
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod

ANSWERS = 8  # of a sample, for the metrics that take several
PARSED_SAMPLES = 2000
KEYS = """em f1 rouge1 rouge2 rougeL rougeLsum bleu bleu_zh chrf chrf++ ter ter_zh acc acc_norm
acc_norm_token acc_norm_pmi mrr recall truthfulqa_mc2 mcc f1_macro mf1 ppl word_perplexity
bits_per_byte extractive_match"""
METRICS = {key: find_metric(key) for key in KEYS.split()} | {
    "em_helm": Metrics.exact_match(
        dict.fromkeys(["normalize_gold", "normalize_pred"], helm_normalizer)
    ),
    "drop": Metrics.drop,
    "rouge_t5": Metrics.rouge_t5,
    "f1_score_macro": Metrics.f1_score_macro,
    "pass_at_k": Metrics.pass_at_k({"k": 4, "n": ANSWERS}),
    "maj_at_n": Metrics.maj_at_n({"n": ANSWERS}),
    "avg_at_n": Metrics.avg_at_n({"n": ANSWERS}),
}


def texts(data: Path, name: str, metric: Metric) -> Iterator[tuple[str, str]]:
    """Golds and answers: solutions for a parser, else translations."""
    if metric.computation.time_limit:
        rows = pq.read_table(data / "oracles/gsm8k_model_solutions/outputs.parquet").to_pylist()
        yield from ((row["ground_truth"], row["solution"]) for row in rows)
        return
    pair = "en-zh" if name.endswith("_zh") else "de-en"
    table = pq.read_table(data / "oracles/wmt22/outputs.parquet", filters=[("pair", "=", pair)])
    for number, row in enumerate(cycle(table.to_pylist())):
        yield f"{row['reference_A']} {number}", f"{row['hypothesis']} {number}"


def samples(data: Path, name: str, metric: Metric, count: int) -> Iterator[Sample]:
    draws = random.Random(0)
    for gold, text in islice(texts(data, name, metric), count):
        if metric.category == SamplingMethod.GENERATIVE:
            doc = Doc("", [gold], 0)
            response = ModelResponse(text=[text] * metric.computation.num_samples())
        else:
            doc = Doc(text, [" red", " green", " blue", " yellow"], draws.randrange(4))
            response = ModelResponse(
                logprobs=[-draws.expovariate(0.2) for _ in range(4)],
                unconditioned_logprobs=[-draws.expovariate(0.2) for _ in range(4)],
                output_tokens=[[1], [2, 3], [4], [5, 6]],
            )
        yield Sample(doc, {metric.category: response})


def cpu_seconds(metric: Metric, scored: list[Sample]) -> float:
    start = time.process_time()
    for sample in scored:  # in this process, so that all its time is counted
        sample.scores = metric.compute_sample(sample.doc, sample.responses[metric.category])
    for name, aggregation in metric.get_corpus_aggregations().items():
        score_and_error(aggregation, [sample.scores[name] for sample in scored])
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("metrics", nargs="*", help=f"of {', '.join(METRICS)}")
    parser.add_argument("--samples", type=int, default=100_000)
    arguments = parser.parse_intermixed_args()
    for name in arguments.metrics or METRICS:
        metric, count = METRICS[name], arguments.samples
        count = min(count, PARSED_SAMPLES) if metric.computation.time_limit else count
        seconds = cpu_seconds(metric, list(samples(arguments.data, name, metric, count)))
        print(f"{name:20} {count:7} samples {seconds:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
