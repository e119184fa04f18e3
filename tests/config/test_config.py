import json
import subprocess
import sys

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.config.parsing.model_args import parse_model_args
from lighteval_batch.config.parsing.text import with_json_types
from lighteval_batch.config.task_entries import normalize_spec
from lighteval_batch.errors import InputError
from tests.conftest import ROOT

MINIMAL = "models: [{model_args: model_name=gpt2}]\ntasks: [gsm8k|0]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "eval.yaml").write_bytes(text.encode())
        return load_manifest(tmp_path / "eval.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            'generation_parameters={top_k:-1,stop_tokens:["},"]},dtype=auto',
            {"generation_parameters": {"top_k": -1, "stop_tokens": ["},"]}, "dtype": "auto"},
        ),
        ("base_url=http://h/v1?a=b", {"base_url": "http://h/v1?a=b"}),
        ('system_prompt="Hi, x=1"', {"system_prompt": "Hi, x=1"}),
        (" a = 1 , b='007', c=True, d=None,", {"a": 1, "b": "007", "c": True, "d": None}),
        (r'a={"stop": ["\n", x], n=0123}', {"a": {"stop": ["\n", "x"], "n": "0123"}}),
    ],
)
def test_model_args(source, expected):
    assert with_json_types(parse_model_args(source)) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gpt2", "expected '='"),
        ("a=1,a=2", "'a' is repeated"),
        ("a={b:1", "expected ',' or '}'"),
        ("a=[1,", "expected ']'"),
        ('a="x', "quote is not closed"),
        ("a=,b=1", "expected a value"),
        ("a=" + "[" * 5000, "nested deeper"),
    ],
)
def test_malformed_model_args(source, cause):
    with pytest.raises(InputError, match=cause):
        parse_model_args(source)


_keys = st.from_regex(r"[a-z_]{1,8}", fullmatch=True)
_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(_keys, _values, max_size=4))
def test_model_args_round_trip(arguments):
    source = ",".join(f"{key}={json.dumps(value)}" for key, value in arguments.items())
    assert with_json_types(parse_model_args(source)) == arguments


def test_the_three_forms_of_model_args_agree(load, tmp_path):
    settings = (
        "{model_name: gpt2, revision: 0123456, generation_parameters: {temperature: 0, seed: 0}}"
    )
    (tmp_path / "model.yaml").write_text(f"model_parameters: {settings}")
    manifest = load(f"""
models:
  - model_args: model_name=gpt2,revision=0123456,generation_parameters={{temperature:0,seed:0}}
  - model_args: {settings}
  - model_args: model.yaml
tasks: gsm8k|0
""")
    first, second, third = manifest.models
    assert first == second == third
    assert first.model_args.revision == "0123456"
    assert first.model_args.generation_parameters.chosen() == {"temperature": 0, "seed": 0}


@pytest.mark.parametrize("text", ["no", "2:30:00", "1.10", "1e3", "2027-01-02", "true"])
def test_text_stays_as_typed(load, text):
    assert load(f"name: {text}\n{MINIMAL}").name == text


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("mmlu", "mmlu|0"),
        (" arc:easy | 05 ", "arc:easy|5"),
        ("leaderboard|arc:challenge|25|0", "arc:challenge|25"),
        ("lighteval|gsm8k|5", "gsm8k|5"),
    ],
)
def test_task_specs(spec, expected):
    assert normalize_spec(spec) == expected


def test_task_lists(load, tmp_path):
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbf# mine\r\na|1\r\n\r\nb|2, c|3 # too\r\n")
    manifest = load(MINIMAL, "tasks=[list.txt, 'd|4,e|5']".replace("list", f"{tmp_path}/list"))
    assert [entry.task for entry in manifest.tasks] == ["a|1", "b|2", "c|3", "d|4", "e|5"]


def test_paths_are_relative_to_where_they_were_typed(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "weights").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    text = MINIMAL.replace("gpt2", "weights") + "cache_dir: c\n"
    manifest = load(text, "datasets_dir=hub", "models.0.model_args.dtype=float16")
    [model] = manifest.models
    assert (manifest.cache_dir, manifest.output_dir) == (f"{tmp_path}/c", f"{tmp_path}/outputs")
    assert manifest.datasets_dir == f"{tmp_path}/elsewhere/hub"
    assert (model.name, model.model_args.model_name) == ("weights", f"{tmp_path}/weights")
    assert model.model_args.dtype == "float16"


def test_a_manifest_as_windows_saves_it(load):
    assert load("\ufeff" + MINIMAL.replace("\n", "\r\n\r\n")) == load(MINIMAL)


def test_anchors_and_merges(load):
    text = "models:\n- model_args: &m {model_name: a, tp_size: 2}\n"
    text += "- model_args: {<<: *m, model_name: b}"
    second = load(text + "\ntasks: x").models[1]
    assert (second.name, second.model_args.tp_size) == ("b", 2)


_BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "max_sample: 3", "line 3: Unknown key 'max_sample'. Did you mean 'max_samples'"),
        (MINIMAL + "tasks: [x]", "line 3: The key 'tasks' is repeated"),
        (MINIMAL + "shards: many", "line 3: shards: Input should be a valid integer"),
        (MINIMAL + "shards: 99999", "less than or equal to 10000"),
        (MINIMAL.replace("gpt2", "gpt2, dtyp: x"), "line 1: Unknown key 'dtyp'"),
        (MINIMAL.replace("|0", "|five"), "line 2: Malformed task"),
        (MINIMAL.replace("|0", "|-1"), "line 2: Malformed task"),
        ("tasks: [x]", "models: This key is required"),
        ("models: [\n", "line 2: Not valid YAML"),
        ("", "must be a mapping"),
        ("a: &a [*a]", "past the limit"),
        pytest.param(_BOMB, "past the limit", id="aliases"),
        pytest.param("- " * 400_000, "nested deeper", id="nesting"),
        pytest.param("#" * 2_000_000, "larger than the limit", id="size"),
    ],
)
def test_bad_manifests(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "override",
    [
        "output_dir=s3://me:hunter2@b/out",
        "output_dir=s3://me:hunter2/x@b",
        "cache_dir=https://hunter2@h/c",
        "cache_dir=simplecache::ftp://me:hunter2@h",
        "cache_dir=az://c/x?sig=hunter2",
        "models.0.model_args.model_loading_kwargs.a.aws_secret_access_key=hunter2",
        "models.0.model_args.model_loading_kwargs.token=hunter2",
    ],
)
def test_secrets_are_refused_and_not_repeated(load, override):
    with pytest.raises(InputError, match="secret") as raised:
        load(MINIMAL, override)
    assert "hunter2" not in str(raised.value)


def test_the_published_schema_fits_the_examples():
    schema = json.loads((ROOT / "schema/manifest.json").read_text())
    examples = set(ROOT.glob("examples/*.yaml")) - set(ROOT.glob("examples/*_config.yaml"))
    assert ROOT / "examples/quickstart.yaml" in examples
    for path in examples:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
        assert load_manifest(path).name == path.stem
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(MINIMAL + "shard: 2"), schema)


def test_public_names_import_without_torch():
    code = "import sys; from lighteval_batch import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
