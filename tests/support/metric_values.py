"""Scores cases with either library: python metric_values.py CASES VALUES runs lighteval."""

import json
import sys
from importlib import import_module

THEIR_MODULES = """tasks.requests models.model_output metrics.normalizations metrics.metrics_corpus
metrics.metrics_sample metrics.dynamic_metrics metrics.metrics metrics.utils.metric_utils"""


def names_in(modules):
    return {
        name: value for module in modules for name, value in vars(import_module(module)).items()
    }


def value(metric):
    return getattr(metric, "value", metric)


def values(expression, rows, names):
    """For each of the metric's keys, its value over the corpus and those of the samples."""
    metric = value(eval(expression, names | {"value": value}))
    scores = [
        metric.compute_sample(doc=names["Doc"](**doc), model_response=names["ModelResponse"](**r))
        for doc, r in rows
    ]
    result = {}
    for key, aggregate in metric.get_corpus_aggregations().items():
        column = [score[key] for score in scores]
        result[key] = {
            "corpus": float(aggregate(column)),
            "samples": [float(item) for item in column if hasattr(item, "__float__")],
        }
    return result


if __name__ == "__main__":
    import nltk

    nltk.download = lambda *_: None  # its BLEU fetches a tokenizer that it does not use
    their_names = names_in(f"lighteval.{module}" for module in THEIR_MODULES.split())
    with open(sys.argv[1]) as source, open(sys.argv[2], "w") as target:
        rows, cases = json.load(source)
        json.dump([values(case, rows[kind], their_names) for kind, case in cases], target)
