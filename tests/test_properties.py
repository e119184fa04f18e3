"""Laws that hold for any input. The prefix tree's is in test_transformers.py."""

import contextlib
import json
import tempfile
from dataclasses import astuple, fields, replace
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lighteval_batch import InputError
from lighteval_batch.cache.keys import request_key
from lighteval_batch.config.manifest import Manifest, ModelEntry, load_manifest
from lighteval_batch.plan import model_plan
from lighteval_batch.requests import Answer, Decoding, Request, common_prefix
from lighteval_batch.work.schedule import Schedule
from tests.fuzz import parsers


class SeededBackend:
    """Each answer depends on its request's seed, so a mix-up changes the scores."""

    engine = device = "seeded"
    answered = 0

    def answer(self, requests, deliver):
        for request in requests:
            self.answered += 1
            deliver(request, Answer([], text=" ".join("abcd"[: 1 + request.decoding.seed % 4])))

    def close(self):
        pass


@pytest.fixture
def unsharded(project, monkeypatch):
    backend = SeededBackend()
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", lambda *_: backend)
    model_args = {
        "model_name": "served",
        "base_url": "http://127.0.0.1:1/v1",
        "check_weights": False,
    }
    project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
    project.manifest |= {"tasks": ["say|0", "say|1"], "bootstrap_iters": 20}
    project.say |= {"gold": "a b", "num_samples": 2, "temperature": 1}
    project.say["metrics"] = ["em", "f1", "chrf"]
    project.write_rows(3)
    return project.run(), backend


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shards=st.integers(2, 9),
    unit_cost=st.sampled_from([1, 60, 200]),
    turns=st.lists(st.tuples(st.integers(0, 8), st.integers(1, 3)), min_size=1, max_size=3),
)
def test_any_sharding_merges_to_the_same_result(project, unsharded, shards, unit_cost, turns):
    """In each turn a shard takes a few units, and then the first shard takes what is left."""
    (clean, backend), claimed = unsharded, Schedule.claim
    backend.answered, folder = 0, tempfile.mkdtemp(dir=project.folder)
    places = f"cache_dir={folder}/cache", f"output_dir={folder}/out", f"shards={shards}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_plan, "MIN_UNIT_COST", unit_cost)
        patch.setattr(Schedule, "wait_for_work", lambda *_: False)
        [plan] = json.loads(project.run(*places, command="plan").stdout)
        for shard, units in [*turns, (0, None)]:
            left = repeat(True, units or 100)
            patch.setattr(
                Schedule, "claim", lambda own, _, n=left: next(n, False) and claimed(own, 0)
            )
            assert project.cli("work", plan["run"], f"--shard={shard % shards}").code == 0
    merged = project.cli("merge", plan["run"], "--json")
    assert backend.answered == 12
    for section in "results", "summary_tasks":
        assert merged.file[section] == clean.file[section]
    assert merged.details("say|1") == clean.details("say|1")


# Few values each, so that two requests are often equal or differ only in where a piece ends.
_PIECES = st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=3).map(np.int32)
_SETTINGS = {
    int: st.sampled_from([0, 1, 11, 2**62]),
    float: st.sampled_from([0.0, 1.0, 0.7, 0.7000001]),
    bool: st.booleans(),
    tuple[str, ...]: st.sampled_from([(), ("a", "b"), ("ab",), ("a,b",)]),
}
_FIELDS = {field.name: _SETTINGS[field.type] for field in fields(Decoding)}
del _FIELDS["may_think"]  # the first request to the model is the same
_REQUESTS = st.builds(Request, _PIECES, st.lists(_PIECES, min_size=1, max_size=2)) | st.builds(
    Request, _PIECES, decoding=st.builds(Decoding, **_FIELDS)
)


def what_the_model_gets(request):
    pieces = tuple(tuple(piece.tolist()) for piece in (request.context, *request.continuations))
    return pieces, request.decoding and astuple(request.decoding)


@given(_REQUESTS, _REQUESTS, st.fixed_dictionaries(_FIELDS))
def test_a_key_changes_exactly_when_the_request_does(request, other, changes):
    whole = np.concatenate([request.context, *request.continuations])
    requests = [request, other, replace(request, context=request.context.astype(np.int64))]
    requests += [replace(request, truncated=3)]
    requests += [Request(whole[:cut], [whole[cut:]]) for cut in range(1, len(whole))]
    for name, value in changes.items() if request.decoding else ():
        requests.append(replace(request, decoding=replace(request.decoding, **{name: value})))
    pairs = {(what_the_model_gets(each), request_key(each)) for each in requests}
    assert len(pairs) == len({given for given, _ in pairs}) == len({key for _, key in pairs})


def optional(**keys):
    return st.fixed_dictionaries({}, optional=keys)


_TRAPS = ["no", "0123456", "2:30:00", "1.10", "null", "None", "true", ".5", "a,b=c", "},"]
_TEXT = st.sampled_from([*_TRAPS, "~", " a\n", "<<", "\x85"]) | st.text(min_size=1, max_size=6)
_NUMBERS = st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
_FREE = st.dictionaries(
    st.sampled_from(["a", "no", "1", "b c"]),
    st.recursive(_TEXT | _NUMBERS | st.booleans(), st.lists, max_leaves=3),
    max_size=2,
)
_SAMPLING = {"temperature": st.floats(0, 2), "top_k": st.integers(-1, 9), "seed": st.integers(0)}
_COMMON = {
    "revision": _TEXT,
    "system_prompt": _TEXT,
    "chat_template_kwargs": _FREE,
    "generation_parameters": optional(**_SAMPLING, stop_tokens=st.lists(_TEXT, max_size=2)),
}
_ENGINE = {"tensor_parallel_size": st.integers(1, 8), "seed": st.integers(0, 9), "rope": _FREE}
_OWN = {
    "transformers": {"model_loading_kwargs": _FREE, "dtype": st.just("half")},
    "vllm": _ENGINE | {"quantization": _TEXT, "max_model_length": st.integers(2, 99)},
    "sglang": _ENGINE | {"mem_fraction_static": st.floats(0, 1), "lora_path": st.just("/a")},
    "endpoint": {"extra_body": _FREE, "timeout": st.floats(1, 99)},
}
_EXECUTORS = st.one_of(
    optional(gpus=st.integers(0, 8)),
    st.fixed_dictionaries({"kind": st.just("slurm"), "time": st.just("1-2:30")}),
    st.fixed_dictionaries({"kind": st.just("kubernetes"), "pod_spec": _FREE, "memory": _TEXT}),
)


def model_arguments(backend):
    required = {"model_name": "org/m"}
    if backend == "endpoint":
        required["base_url"] = "http://h/v1?a=b"
    return optional(**_COMMON, **_OWN[backend]).map(required.__or__)


@pytest.mark.parametrize("backend", parsers.BACKENDS)
@settings(max_examples=20)
@given(data=st.data())
def test_model_args_round_trip(backend, data):
    typed = data.draw(model_arguments(backend))
    config = ModelEntry(backend=backend, model_args=typed).model_args
    for mapping in typed, config.model_dump(mode="json"):
        line = ",".join(f"{key}={json.dumps(value)}" for key, value in mapping.items())
        again = type(config).from_args(line)
        assert again.model_dump_json() == config.model_dump_json()  # where 1 is not 1.0 or true


@pytest.mark.parametrize("backend", parsers.BACKENDS)
@settings(max_examples=20)
@given(data=st.data(), name=_TEXT, executor=_EXECUTORS, task=optional(**_SAMPLING, stop=_TEXT))
def test_manifests_round_trip(backend, data, name, executor, task):
    model = {"backend": backend, "model_args": data.draw(model_arguments(backend))}
    typed = {"name": name, "models": [model], "tasks": [task | {"task": "a|1"}], "judge": model}
    manifest = Manifest.parse(typed | {"executor": executor}, "manifest")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "saved.yaml")).write_bytes(manifest.to_yaml().encode())
        assert load_manifest(file).model_dump_json() == manifest.model_dump_json()
    assert Manifest.model_validate_json(manifest.model_dump_json()).to_yaml() == manifest.to_yaml()


@pytest.mark.parametrize("text", ["1e3", "-1.5E3", "tRuE"])
def test_text_that_only_json_reads_as_a_value_round_trips(project, text):
    project.model_args["chat_template_kwargs"] = {"a": text}
    saved = project.write("saved.yaml", Manifest.parse(project.manifest, "manifest").to_yaml())
    assert load_manifest(saved).models[0].model_args.chat_template_kwargs == {"a": text}


@pytest.mark.parametrize("parse", parsers.EXAMPLES)
@given(data=st.data(), noise=st.text(",=:|.{}[]\"'\\&*\0\udc80 a1", max_size=3))
def test_a_damaged_argument_raises_nothing_but_an_input_error(parse, data, noise):
    example = data.draw(st.sampled_from(parsers.EXAMPLES[parse]))
    start = data.draw(st.integers(0, len(example)))
    with contextlib.suppress(InputError):
        parse(example[:start] + noise + example[start + data.draw(st.integers(0, 3)) :])


@given(st.lists(st.text("ab", max_size=6), min_size=1), st.sampled_from([str, list, tuple]))
def test_the_common_prefix_is_the_longest_start_of_all(texts, kind):
    starts = (texts[0][:length] for length in range(len(texts[0]) + 1))
    longest = max((own for own in starts if all(text.startswith(own) for text in texts)), key=len)
    assert common_prefix([kind(text) for text in texts]) == kind(longest)
