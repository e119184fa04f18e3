"""Every Markdown page and example is true to the code. A new one is found by itself."""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import cache, reduce
from urllib.parse import unquote, urlsplit

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt

from lighteval_batch.cli.main import build_parser
from lighteval_batch.compat.command_lines import manifest_of
from lighteval_batch.compat.flags import BACKENDS
from lighteval_batch.config.fields import Config
from lighteval_batch.config.manifest import Manifest, ModelEntry, load_manifest
from lighteval_batch.config.parsing.overrides import apply_override
from lighteval_batch.tasks.custom.yaml_task import load_yaml_tasks
from lighteval_batch.tasks.registry import select_tasks
from schema.reference import reference
from tests.conftest import ROOT

PACKAGE = ROOT / "lighteval_batch"
CHART = ROOT / "charts/lighteval-batch"
GUIDE = ROOT / "docs/training.md"  # test_training_guide.py runs it
FOLDERS = "docs", "examples", "charts", "tests"
PAGES = sorted([*ROOT.glob("*.md"), *(p for f in FOLDERS for p in (ROOT / f).rglob("*.md"))])
EXAMPLES = sorted(
    p for p in (ROOT / "examples").rglob("*.y*ml") if "runs" not in p.relative_to(ROOT).parts
)
LEAST_MANIFEST = {"models": [{"model_args": "model_name=gpt2"}], "tasks": ["gsm8k|0"]}
PLACEHOLDER = re.compile(r"[A-Z]+…?|…")
OF_ANOTHER_PACKAGE = re.compile(r"\b(lighteval|lm_eval)/")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def each_page_with(find):
    """Make a case only of a page where `find` finds something, so that every case checks some."""
    return each([page for page in PAGES if find(page)])


@cache
def tokens(page):
    outer = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for parent in outer for token in (parent, *(parent.children or ()))]


def blocks(page, kind):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == kind]


def spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def split_script(script):
    lines = script.replace("\\\n", " ").replace("&&", "\n").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def commands(page):
    """All of the bash blocks, and the code in the text that starts with a known program."""
    inline = [span for span in spans(page) if " " in span and span.split()[0] in PROGRAMS]
    return [words for script in blocks(page, "bash") + inline for words in split_script(script)]


# The reference


def test_the_schema_and_the_reference_are_current():
    schema = Manifest.model_json_schema()
    assert json.loads((ROOT / "schema/manifest.json").read_text()) == schema, "run: make schema"
    assert (ROOT / "docs/reference.md").read_text() == reference(schema), "run: make schema"


def test_a_keys_description_gives_its_other_spellings():
    """The schema has only the first."""
    configs = [Config]
    for config in configs:
        configs += config.__subclasses__()
        for field in config.model_fields.values():
            for spelling in getattr(field.validation_alias, "choices", ())[1:]:
                assert f"`{spelling}`" in field.description, config


@pytest.mark.parametrize(
    ("model", "told"), [("Baseline", "'new' needs a docstring"), ("New", "leaves out keys of New")]
)
def test_the_reference_takes_no_bare_key_and_leaves_out_none(model, told):
    schema = Manifest.model_json_schema()
    schema["$defs"].setdefault(model, {"properties": {}})["properties"]["new"] = {"type": "string"}
    with pytest.raises(ValueError, match=told):
        reference(schema)


# Links and paths


def anchors(page):
    pairs = zip(tokens(page), tokens(page)[1:], strict=False)
    titles = [title.content for opening, title in pairs if opening.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def local_links(page):
    links = filter(None, (token.attrGet("href") or token.attrGet("src") for token in tokens(page)))
    return [url for link in links if not (url := urlsplit(unquote(link))).scheme]


@each_page_with(local_links)
def test_links_resolve(path):
    for url in local_links(path):
        target = path.parent / url.path if url.path else path
        assert target.exists(), url.geturl()
        assert not url.fragment or url.fragment in anchors(target), url.geturl()


def test_the_readme_links_every_page():
    linked = {token.attrGet("href") for token in tokens(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= linked


def named_files(page):
    """List the paths in a page's code that start with a folder of the repository or the package."""
    folders = {*FOLDERS, ".ci", "benchmarks", "docker", PACKAGE.name, "schema", "scripts", "slurm"}
    folders |= {package.parent.name for package in PACKAGE.glob("*/__init__.py")}
    code = "\n".join(spans(page) + blocks(page, "bash"))
    paths = re.findall(r"(?<![^\s=\"'])(([\w.]+)/[\w./*-]*)", code)
    return [name for name, folder in paths if folder in folders]


@each_page_with(named_files)
def test_the_repositorys_files_that_a_page_names_exist(path):
    assert not [name for name in named_files(path) if not [*ROOT.glob(name), *PACKAGE.glob(name)]]


def placed_names(page):
    """List each name that a page gives with its file, as in: `Doc` in `samples.py`."""
    return re.findall(r"`(\w+)`\s+in\s+`([\w/]+\.py)`", page.read_text())


@each_page_with(placed_names)
def test_a_name_is_defined_in_the_file_that_a_page_gives(path):
    for name, file in placed_names(path):
        source = (PACKAGE / file if (PACKAGE / file).exists() else ROOT / file).read_text()
        assert re.search(rf"(?m)^ *((class|def|type) {name}\b|{name}(:| =))", source), (name, file)


# Blocks and examples


def block_kinds(page):
    return {token.info for token in tokens(page) if token.type in ("fence", "code_block")}


@each_page_with(block_kinds)
def test_every_block_is_of_a_kind_that_is_checked(path):
    assert block_kinds(path) <= {"yaml", "python", "bash", "text"}
    for line in "".join(blocks(path, "text")).splitlines():
        assert line.lstrip("$ ").partition(" ")[0] not in PROGRAMS, "commands go in a bash block"


def check_manifest(file):
    schema = json.loads((ROOT / "schema/manifest.json").read_text())
    manifest = load_manifest(file)
    jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    check_tasks(manifest)


def check_tasks(manifest):
    own = [entry for entry in manifest.tasks if not OF_ANOTHER_PACKAGE.match(entry.task)]
    assert not own or select_tasks(own, manifest.custom_tasks)


def check_values(values):
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    jsonschema.validate(defaults | values, json.loads((CHART / "values.schema.json").read_text()))


def check_yaml(file):
    """With the loader of its kind, which its keys tell."""
    data = yaml.safe_load(file.read_text())
    keys = set(data[0] if isinstance(data, list) else data)
    if "model_parameters" in keys:
        backend = next((name for name in ("vllm", "sglang") if name in file.name), "transformers")
        ModelEntry.parse({"backend": backend, "model_args": str(file)}, file.name)
    elif "dataset" in keys:
        load_yaml_tasks(file, required=True)
    elif "jobs" in keys:  # a GitHub workflow, in .github/workflows/ of a project
        steps = [step for job in data["jobs"].values() for step in job["steps"]]
        for words in split_script("\n".join(step.get("run", "") for step in steps)):
            if "make" in words:
                check_make(words[words.index("make") + 1 :], file.parents[2])
            elif words[0] != "cat":
                check_command(words)
    elif keys & set(Manifest.model_fields):
        check_manifest(file)
    else:
        check_values(data)
        if "manifest" in data:
            file.with_name("inner.yaml").write_text(data["manifest"])
            check_manifest(file.with_name("inner.yaml"))


@each(EXAMPLES)
def test_an_example_loads(path):
    check_yaml(path)


@each_page_with(lambda page: blocks(page, "yaml"))
def test_yaml_blocks_load(path, tmp_path):
    """Beside the examples. A part of a manifest is given the required keys that it lacks."""
    file = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "block.yaml"
    for block in blocks(path, "yaml"):
        keys = yaml.safe_load(block)
        if isinstance(keys, dict) and "dataset" not in keys and keys.keys() & Manifest.model_fields:
            lacking = {key: value for key, value in LEAST_MANIFEST.items() if key not in keys}
            block += yaml.safe_dump(lacking) if lacking else ""
        file.write_text(block)
        check_yaml(file)


@pytest.mark.slow
def test_python_blocks_run(shared, tmp_path):
    """As one script, each page's in their order, so that torch is imported once."""
    examples = [code for page in PAGES if page != GUIDE for code in blocks(page, "python")]
    for dataset in (shared / "data/hub").iterdir():
        (tmp_path / dataset.name).symlink_to(dataset)
    mirror = "import lighteval_batch as L, functools as F\n"
    mirror += "L.PipelineParameters = F.partial(L.PipelineParameters, datasets_dir='.')\n"
    mirror += "L.TransformersModelConfig.model_fields['cache_dir'].default = 'cache'\n"
    script = mirror + "\n".join(examples)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(examples) >= 3 and list(tmp_path.glob("results/results/**/*.json"))


# Commands


def subcommands(parser):
    return next((a.choices for a in parser._actions if isinstance(a.choices, dict)), {})


PARSER = build_parser()


def is_mention(arguments):
    """Such as `lighteval-batch run`, in a sentence."""
    return len(arguments) == 1 and arguments[0] in subcommands(PARSER) and arguments != ["schema"]


def check_own(arguments):
    if is_mention(arguments):
        return
    options = PARSER.parse_args(arguments)
    if options.command in BACKENDS and not PLACEHOLDER.fullmatch(options.model_args):
        check_tasks(manifest_of(options))
    elif getattr(options, "set", None):
        manifest = json.loads(json.dumps(LEAST_MANIFEST))
        for override in options.set:
            apply_override(manifest, override)
        Manifest.parse(manifest, "--set")


def check_make(arguments, folder=ROOT):
    """By its text, since `make --dry-run` would start the clusters."""
    makefile = (folder / "Makefile").read_text()
    targets = re.findall(r"^([\w%-]+):", makefile, re.M)
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            assert any(re.fullmatch(t.replace("%", ".+"), name) for t in targets), name
            continue
        assert re.search(rf"\$\((value )?{name}[):]|^{name} \?=", makefile, re.M), name
        if name == "ARGS" and "eval" in arguments:
            check_own(["run", "MANIFEST", *shlex.split(value)])


def check_sbatch(arguments):
    parser = argparse.ArgumentParser("sbatch", allow_abbrev=False)
    for option in "array", "gres", "time", "partition", "account", "cpus-per-task", "mem":
        parser.add_argument(f"--{option}")
    parser.add_argument("script", choices=["slurm/eval.sbatch"])
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    assert options.rest, "the script needs a manifest"
    check_own(["slurm-task", *options.rest])


def check_helm(arguments):
    parser = argparse.ArgumentParser("helm", allow_abbrev=False)
    parser.add_argument("verb", choices=["install", "upgrade", "uninstall", "template"])
    parser.add_argument("release", nargs="?")
    parser.add_argument("chart", nargs="?", choices=[str(CHART.relative_to(ROOT))])
    parser.add_argument("--namespace")
    for option in "--set", "--set-file":
        parser.add_argument(option, action="append", default=[])
    options = parser.parse_args(arguments)
    listed = [pair.split("=", 1) for pairs in options.set for pair in pairs.split(",")]
    settings = [(key, int(value) if value.isdecimal() else value) for key, value in listed]
    settings += [pair.split("=", 1) for pair in options.set_file]
    assert not options.chart or "manifest" in dict(settings)
    for key, value in settings:
        names = [name.replace("\\", "") for name in re.split(r"(?<!\\)\.", key)]
        check_values(reduce(lambda inner, name: {name: inner}, reversed(names), value))


def check_pip(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert arguments[0] == "install"
    for requirement in (word for word in arguments[1:] if not word.startswith("-")):
        name, extras = re.match(r"([\w.-]+)(?:\[(.*)\])?", requirement).groups("")
        if name in (".", project["name"]):
            assert set(re.findall("[^, ]+", extras)) <= project["optional-dependencies"].keys()
        else:
            assert re.search(rf"'{name}[>=<\[']", str(project)), f"{name} is no dependency"


def check_python(arguments):
    if arguments == ["train.py"]:  # the guide's
        return
    assert arguments[0] == "-m"
    module = ROOT / arguments[1].replace(".", "/")
    assert module.with_suffix(".py").exists() or (module / "__main__.py").exists(), arguments


def check_source(arguments):
    assert arguments == [".venv/bin/activate"]


PROGRAMS = {
    "lighteval-batch": check_own,
    "make": check_make,
    "sbatch": check_sbatch,
    "helm": check_helm,
    "pip": check_pip,
    "python": check_python,
    "source": check_source,
}
# Their arguments are not ours, but for the repository's files.
OTHER_PROGRAMS = "kubectl", "pytest"


def check_command(words):
    if words[0] not in OTHER_PROGRAMS:
        assert words[0] in PROGRAMS, f"no check is known for: {shlex.join(words)}"
        PROGRAMS[words[0]](words[1:])


@each_page_with(commands)
def test_commands_parse(path):
    for words in commands(path):
        print(shlex.join(words))
        check_command(words)


def short_commands(page):
    """List the spans such as `work MANIFEST [--shard I]`, each with its parser."""
    found = []
    for span in spans(page):
        parser, words = PARSER, span.split()
        while words and words[0] in subcommands(parser):
            parser = subcommands(parser)[words.pop(0)]
        if parser is not PARSER and words and not span.startswith("vllm serve"):
            found.append((span, parser))
    return found


@each_page_with(short_commands)
def test_a_command_in_short_has_the_options_given(path):
    for span, parser in short_commands(path):
        assert not subcommands(parser), span
        assert set(re.findall(r"--[\w-]+", span)) <= parser._option_string_actions.keys(), span


def test_every_command_is_listed():
    listed = {word for span in spans(ROOT / "docs/commands.md") for word in span.split()}
    assert set(subcommands(PARSER)) - listed == {"slurm-task"}


def runs_here(arguments):
    """Without a cluster, an engine, the Hub or a real model."""
    if is_mention(arguments) or any(map(PLACEHOLDER.fullmatch, arguments)):
        return False
    options = PARSER.parse_args(arguments)
    return not (
        options.command in (*BACKENDS, "push")
        or getattr(options, "detach", False)
        or getattr(options, "target", "eval.yaml") != "eval.yaml"
        or OF_ANOTHER_PACKAGE.search(" ".join(arguments))
    )


def test_the_quick_commands_run(project, shared, monkeypatch):
    """In a folder with an eval.yaml, and the results that the pages speak of."""
    monkeypatch.chdir(project.folder)
    shutil.copytree(ROOT / "examples", "examples")
    for name, window in ("old", 2048), ("new", 1024):
        model = f"models.0.name=org/{name}", f"models.0.model_args.max_length={window}"
        for folder in name, "outputs":
            assert project.run(*model, f"output_dir={folder}").code == 0
    assert project.run().code == 0
    additions = {
        "render": ["--set=executor.kind=slurm"],
        "tasks show": [f"--datasets-dir={shared}/data/hub"],
    }
    pages = [page for page in PAGES if page != GUIDE]
    own = {tuple(w[1:]) for page in pages for w in commands(page) if w[0] == "lighteval-batch"}
    quick = sorted(arguments for arguments in own if runs_here(list(arguments)))
    for arguments in quick:
        added = additions.get(arguments[0]) or additions.get(" ".join(arguments[:2]), [])
        finished = project.cli(*arguments, *added)
        assert finished.code == 0, f"{shlex.join(arguments)}\n{finished.stderr}"
    assert {"run", "compare", "report", "export", "tasks"} <= {words[0] for words in quick}
