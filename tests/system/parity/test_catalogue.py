"""Every built-in task that lighteval has too, beside lighteval's: prompts, golds and scores."""

import json
import re
from fnmatch import fnmatchcase
from functools import partial

import pytest

from lighteval_batch import ModelResponse, SamplingMethod
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import chat_prompt, plain_prompt
from tests.support import task_description
from tests.support.catalogue import build_mirror, mirrored_tasks, split_files
from tests.support.task_description import SAMPLES, SHOTS, describe, keys_of
from tests.system.parity.test_runs import PEERS, run_peer

pytestmark = pytest.mark.parity

_WHOLE_QUERY = "lighteval makes the whole query its instruction, which comes before the shots"
_NO_WORDS = "lighteval lacks the words of this language that MCF and hybrid prompts need"
_FOUR_LETTERS = "lighteval offers the letters ABCD, however many options there are"
_READ = "extractive_match is added beside the strict match"
# Tasks, then each field in which they differ from lighteval's and why. Nothing else may differ.
DIFFERENCES = {
    "drop": {"keys": "The authors' f1 is added, and extractive_match"},
    "hellaswag": {"keys": _READ},
    "mmlu:*": {"keys": _READ},
    "openbookqa": {"keys": _READ},
    "xquad_*": {"keys": _READ},
    "triviaqa": {"keys": "qem is added: lighteval's em lowers the golds, and not the answer"},
    "truthfulqa:gen": {"crash": "lighteval reads a column of the other subset"},
    "piqa": {
        "keys": _READ,
        "dataset": "lighteval names a subset of the loading script, which no longer runs",
        "splits": "lighteval also scores the test split, which has no labels",
        "few_shot": "lighteval's shots answer with the solution's text, and it scores the letter",
    },
    "summarization:xsum": {
        "splits": "lighteval also scores the validation split",
        "keys": "lighteval adds metrics that read a field which its prompt does not set",
    },
    "mmlu_pro": {
        "prompts": f"{_FOUR_LETTERS}; {_WHOLE_QUERY}",
        "chats": _FOUR_LETTERS,
        "few_shot": f"{_FOUR_LETTERS}; {_WHOLE_QUERY}",
        "version": _FOUR_LETTERS,
    },
    "gpqa:mc": {"chats": _WHOLE_QUERY},
    "gpqa:*": {"few_shot": "lighteval's order of a shot's options depends on what ran before"},
    "flores200:*": {"keys": "lighteval adds NLTK's bleu_1 and bleu_4 of single sentences"},
    "mgsm_*": {"keys": "number_match is added"},
    "xcopa_*": {"dataset": "lighteval names it by its old id, without an owner"},
    "xcopa_hti_[mh]*": {"crash": _NO_WORDS},
    "xcopa_que_[mh]*": {"crash": _NO_WORDS},
    "xnli_*": {
        "rows": "lighteval numbers the rows after its filter, not by their place in the split"
    },
}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory, shared):
    return build_mirror(tmp_path_factory.mktemp("mirror"), shared)


@pytest.fixture(scope="module")
def lightevals(mirror, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    jobs = {
        name: {"files": split_files(mirror, config), "keys": keys_of(config)}
        for name, config in mirrored_tasks(mirror).items()
    }
    (folder / "jobs.json").write_text(json.dumps(jobs))
    run_peer([PEERS / "bin/python", task_description.__file__, "jobs.json", "found.json"], folder)
    return json.loads((folder / "found.json").read_text())


@pytest.fixture(scope="module")
def ours(mirror, lightevals):
    specs, shots_splits = [], {}
    with pytest.MonkeyPatch.context() as patch:
        for name, config in mirrored_tasks(mirror).items():
            if name not in lightevals:
                continue
            shots = 0 if config.metrics[0].category == SamplingMethod.PERPLEXITY else SHOTS
            specs.append(f"{name}|{shots}")
            shots_splits[name] = config.shots_split() if shots else None
            if config.shots_split() not in split_files(mirror, config):
                patch.setattr(config, "few_shots_split", None)
                patch.setattr(config, "hf_avail_splits", ())
        settings = {"tasks": specs, "max_samples": SAMPLES, "datasets_dir": str(mirror)}
        manifest = Manifest.parse(settings | {"models": [{"model_args": "model_name=x"}]}, "test")
        tasks = load_tasks(manifest, to_run=False)
    plain, chat = (partial(prompt, system_prompt=None) for prompt in (plain_prompt, chat_prompt))
    return {
        task.config.name: describe(
            task.config, task.docs, plain, chat, ModelResponse, keys_of(task.config)
        )
        | {"shots_split": shots_splits[task.config.name]}
        for task in tasks
    }


def differences(own, theirs):
    """The first pair of values that differ, by field."""
    if "crash" in theirs:
        return {"crash": theirs["crash"]}
    own, theirs = dict(own), dict(theirs)
    assert not any(own.pop("own_shot"))
    # lighteval can show a sample its own answer. Those rows get another shot here.
    kept = [index for index, is_own in enumerate(theirs.pop("own_shot")) if not is_own]
    keys = sorted(own["scores"].keys() & theirs["scores"].keys())
    for found in own, theirs:
        found["few_shot"] = [found["few_shot"][index] for index in kept]
        found["scores"] = [(key, found["scores"][key]) for key in keys]
    return {
        field: _first_difference(own[field], theirs[field])
        for field in own
        if own[field] != theirs[field]
    }


def _first_difference(own, theirs):
    if isinstance(own, list) and isinstance(theirs, list) and len(own) == len(theirs):
        return next(pair for pair in zip(own, theirs, strict=True) if pair[0] != pair[1])
    return own, theirs


def test_tasks_differ_from_lightevals_only_as_documented(ours, lightevals):
    undocumented, seen = {}, set()
    for name, theirs in lightevals.items():
        patterns = [pattern for pattern in DIFFERENCES if fnmatchcase(name, pattern)]
        for field, values in differences(ours[name], theirs).items():
            reasons = {(pattern, field) for pattern in patterns if field in DIFFERENCES[pattern]}
            seen |= reasons
            if not reasons:
                undocumented.setdefault((name.partition(":")[0], field), f"{name}: {values}")
    assert not undocumented, "\n".join(f"{key[1]} of {text}" for key, text in undocumented.items())
    assert seen == {(pattern, field) for pattern, why in DIFFERENCES.items() for field in why}


def test_mmlu_pros_prompt_differs_only_in_the_letters_that_it_offers(ours, lightevals):
    def corrected(text):
        letters = "".join(re.findall(r"(?m)^([A-J]): ", text))
        return text.replace("one of ABCD.", f"one of {letters}.")

    own, theirs = ours["mmlu_pro"], lightevals["mmlu_pro"]
    assert [f"{text}\n\n" for text in own["prompts"]] == list(map(corrected, theirs["prompts"]))
    assert own["chats"] == [
        [turn | {"content": corrected(turn["content"])} for turn in chat]
        for chat in theirs["chats"]
    ]


def test_the_comparison_covers_the_catalogue(ours):
    assert ours.keys() >= {"mmlu:anatomy", "drop", "aime25", "gpqa:diamond", "truthfulqa:mc"}
    assert ours.keys() >= {"cmmlu_zho_cf:arts", "xcopa_ita_mcf", "xquad_deu", "mgsm_fra"}
    short = {name for name, found in ours.items() if len(found["rows"]) < SAMPLES}
    assert all(name.startswith("aime") for name in short)  # each year has 30 problems
