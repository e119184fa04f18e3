"""What a task asks and how it scores, in a form that both tools can give.

Run by lighteval's Python as `task_description.py JOBS OUTPUT`, it describes lighteval's tasks.
"""

import json
import pkgutil
import random
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from numbers import Real
from unittest import mock

SAMPLES, SHOTS = 50, 2


def describe(config, docs, plain, chat, response_class, scored_keys):
    scored = [m for m in config.metrics if set(_listed(m.metric_name)) & set(scored_keys)]
    kinds = sorted({metric.category.name for metric in config.metrics})
    bare = [replace(doc, fewshot_samples=[]) for doc in docs]
    generates, is_text = "GENERATIVE" in kinds, kinds == ["PERPLEXITY"]
    return {
        "dataset": [config.hf_repo, config.hf_subset],
        "splits": list(config.evaluation_splits),
        "version": config.version,
        "kinds": kinds,
        "keys": keys_of(config),
        "generation_size": max(config.generation_size or 0, 0) if generates else None,
        "stops": sorted(set(config.stop_sequence or ())) if generates else None,
        "rows": [doc.id for doc in docs],
        "prompts": [doc.query if is_text else plain(doc) for doc in bare],
        "chats": [None if is_text else chat(doc) for doc in bare],
        "few_shot": [None if is_text else [plain(doc), chat(doc)] for doc in docs],
        "own_shot": [any(_is_same(doc, shot) for shot in doc.fewshot_samples) for doc in docs],
        "choices": [list(doc.choices) if "LOGPROBS" in kinds else None for doc in docs],
        "golds": [None if is_text else doc.get_golds() for doc in docs],
        "scores": {} if is_text else _scores(scored, bare, response_class),
    }


def keys_of(config):
    return [key for metric in config.metrics for key in _listed(metric.metric_name)]


def _listed(names):
    return [names] if isinstance(names, str) else list(names)


def _is_same(doc, shot):
    return (doc.query, list(map(str.strip, doc.get_golds()))) == (
        shot.query,
        list(map(str.strip, shot.get_golds())),
    )


def _scores(metrics, docs, response_class):
    """Of made-up responses. Every other text is the row's gold, and the rest the row's before."""
    scores = {}
    for metric in metrics:
        function = metric.sample_level_fn
        if (getattr(function, "n", None) or 1) > 1 or getattr(function, "runs_code", False):
            continue
        for index, doc in enumerate(docs):
            draws, choices = random.Random(index), doc.choices or [""]
            text = (docs[index - index % 2].get_golds() or ["Yes."])[0] if doc.choices else "Yes."
            response = response_class(
                text=[text],
                logprobs=[-9 * draws.random() for _ in choices],
                unconditioned_logprobs=[-9 * draws.random() for _ in choices],
                output_tokens=[[7] * draws.randint(1, 4) for _ in choices],
            )
            if "pmi" in str(metric.metric_name) and __name__ == "__main__":
                response.logprobs += response.unconditioned_logprobs  # where lighteval reads them
            try:
                values = metric.compute_sample(doc=doc, model_response=response)
            except ImportError:  # lighteval's word tokenizers are not installed
                break
            for key, value in values.items():
                value = value.item() if hasattr(value, "item") else value
                if isinstance(value, Real):
                    scores.setdefault(key, []).append(round(float(value), 6))
    return scores


def _describe_lightevals(config, files, keys):
    import pyarrow.parquet as pq
    from lighteval.models.model_output import ModelResponse
    from lighteval.tasks.lighteval_task import LightevalTask
    from lighteval.tasks.prompt_manager import PromptManager

    config.num_fewshots = 0 if config.metrics[0].category.name == "PERPLEXITY" else SHOTS
    task = LightevalTask(config)
    shots_split = task.fewshot_split
    # Where the mirror lacks a split, both tools make do with those that it has.
    task.evaluation_split = [split for split in task.evaluation_split if split in files]
    task.fewshot_split = shots_split if shots_split in files else None
    task.dataset = {
        split: list(filter(config.hf_filter, pq.read_table(files[split]).to_pylist()))
        for split in {*task.evaluation_split, task.fewshot_split} - {None}
    }
    random.seed(1234)  # as its pipeline does
    docs, prompts = task.get_docs(SAMPLES), PromptManager()
    found = describe(
        config, docs, prompts.prepare_prompt, prompts.prepare_prompt_api, ModelResponse, keys
    )
    return found | {"shots_split": shots_split if config.num_fewshots else None}


def _lightevals_tasks():
    from lighteval.tasks.multilingual import tasks
    from lighteval.tasks.registry import Registry

    known = Registry.load_all_task_configs()
    # Its multilingual tasks ask for spaCy and Stanza at import, but their prompts use neither.
    with mock.patch("lighteval.utils.imports.raise_if_package_not_available"):
        for module in pkgutil.iter_modules(tasks.__path__):
            with suppress(ModuleNotFoundError):  # a few need the names of languages
                table = vars(import_module(f"{tasks.__name__}.{module.name}")).get(
                    "TASKS_TABLE", ()
                )
                known |= {config.name: config for config in table}
    return known


def main(jobs_file, output_file):
    known, found = _lightevals_tasks(), {}
    with open(jobs_file) as jobs:
        for name, job in json.load(jobs).items():
            if name in known:
                try:
                    found[name] = _describe_lightevals(known[name], **job)
                except Exception as error:
                    found[name] = {"crash": repr(error)}
    with open(output_file, "w") as output:
        json.dump(found, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
