"""Each limit of docs/manifest.md is refused before the work is done, and in under 500 MB.

Processor time is compared with this machine's own, for the command's start and for a fixed loop.
"""

import json
import subprocess
import sys
import time
import tracemalloc

import pytest

from lighteval_batch import InputError
from lighteval_batch.tasks.custom.row_templates import RowTemplate
from tests.conftest import COMMAND

MAX_BYTES = 500_000_000
START_NOISE = 1.5
# In a process of its own, since a child's peak memory starts at its parent's.
MEASURE = """
import json, resource, subprocess, sys
done = subprocess.run(sys.argv[1:], stderr=subprocess.PIPE, text=True, timeout=600)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([done.returncode, done.stderr[-500:], used.ru_utime + used.ru_stime, peak]))
"""
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


def loop_seconds():
    """The time of a loop of 15 million turns, which is the unit of what a refusal may cost."""
    start = time.thread_time()
    sum(turn % 7 for turn in range(15_000_000))
    return time.thread_time() - start


def measure(*arguments):
    command = [sys.executable, "-c", MEASURE, *COMMAND, *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def assert_refused(cause, manifest, *options, baseline, loops=1):
    """`baseline` is a small manifest that the same stage refuses, so it costs only the start."""
    code, message, seconds, peak = measure("plan", manifest, *options)
    assert code == 2 and cause in message, message
    code, message, start, _ = measure("plan", baseline)
    assert code == 2, message
    allowed = START_NOISE * start + loops * loop_seconds()
    print(f"{seconds:.2f} s of {allowed:.2f} s, {peak / 1e6:.0f} MB")
    assert seconds < allowed and peak < MAX_BYTES


@pytest.fixture
def empty(project):
    """A manifest that is refused as soon as it is read."""
    return project.write("empty.yaml", "{}")


@pytest.fixture
def misspelt(project):
    """A manifest that is refused at its first prompt."""
    project.write("misspelt/rows.jsonl", '{"question": "a", "answer": "1"}')
    project.write("misspelt/tasks.yaml", json.dumps([project.say | {"prompt": "{{ querstion }}"}]))
    return project.write("misspelt/eval.yaml", json.dumps(project.manifest | {"tasks": ["say"]}))


MANIFESTS = {
    "size": ("#" * 1_000_001, "limit of 1,000,000 bytes"),
    "nesting": ("- " * 400_000, "limit of 32 levels"),
    "values": (f"[{'a,' * 490_000}]", "limit of 100,000 values"),
    "aliases": (ALIASES, "limit of 100,000 values"),
    "long aliases": (f"- &a {'x' * 500_000}\n" + "- *a\n" * 90_000, "10,000,000 characters"),
    "shards": ("shards: 10001", "less than or equal to 10000"),
    "samples": ("tasks: [{task: x, num_samples: 4097}]", "less than or equal to 4096"),
}


@pytest.mark.parametrize("limit", MANIFESTS)
def test_a_manifest_past_a_limit(project, empty, limit):
    text, cause = MANIFESTS[limit]
    assert_refused(cause, project.write("m.yaml", text), baseline=empty)


@pytest.mark.parametrize("limit", ["size", "nesting", "values"])
def test_a_manifest_too_large_is_never_built(project, monkeypatch, limit):
    text, cause = MANIFESTS[limit]
    monkeypatch.delattr("yaml.compose")
    assert cause in project.cli("plan", project.write("m.yaml", text)).stderr


def test_a_manifest_that_never_ends(empty):
    assert_refused("limit of 1,000,000 bytes", "/dev/zero", baseline=empty)


def test_looking_for_secrets_in_long_values_is_quick(project, empty):
    setup = ["a" * 300_000, "a://" + ":" * 200_000, "a://" + "?a" * 200_000]
    text = json.dumps({"executor": {"kind": "slurm", "setup": setup}})
    # Reading them takes about one loop. A search that starts anew at each place takes hundreds.
    manifest = project.write("m.yaml", text)
    assert_refused("models: This key is required", manifest, baseline=empty, loops=10)


def test_a_prompt_past_the_limit_with_its_shots(project, misspelt):
    rows = (json.dumps({"question": letter * 4_000_000, "answer": "1"}) for letter in "abc")
    project.write("rows.jsonl", "\n".join(rows))
    cause = "has 12,000,003 characters with its shots and choices, past the limit of 10,000,000"
    assert_refused(cause, project.save(), "--set=tasks=say|2", baseline=misspelt)


def test_a_template_past_the_limit(project, misspelt):
    project.say["prompt"] = "{{ question * 10**9 }}"
    cause = "'*' makes a text or list past the limit of 10,000,000"
    assert_refused(cause, project.save(), "--set=tasks=say", baseline=misspelt)


def test_other_ways_to_ask_for_too_many_samples_or_shards(project, monkeypatch):
    project.say |= {"metrics": ["pass@5000"], "temperature": 1}
    assert "5,000 samples of each row, past the limit" in project.run(command="plan").stderr
    assert "past the limit" in project.cli("work", project.save(), "--shards=10001").stderr
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "10001")
    assert "10,001 shards are past the limit" in project.cli("slurm-task", project.save()).stderr


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("{{ 'x' * 10**9 }}", "10,000,000 characters"),
        ("{{ 101 * long }}", "10,000,000 characters"),
        ("{{ 10**9 * [long] }}", "10,000,000 characters or items"),
        ("{% set n = 9 %}" + "{% set n = n * n %}" * 26, "300,000 bits"),
        ("{{ 9 ** (9 ** 9) }}", "300,000 bits"),
    ],
    ids=["constant", "cell", "list", "squares", "power"],
)
def test_a_product_or_power_is_refused_before_it_is_computed(source, limit):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"past the limit of {limit}"):
            RowTemplate(source).value({"long": "x" * 100_000})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{% for a, b in [(1, 2)] if a %}{{ loop.length ~ a * 3 ~ b ** 2 }}{% endfor %}", "134"),
        ("{{ words | map('upper') | join(', ') }} {{ '-'.join(words | reverse) }}", "A, B b-a"),
        ("{{ '%.2f' % 1.5 }} {{ '{:>3}'.format(10**9) }} {{ 7 % 4 }}", "1.50 1000000000 3"),
        ("{{ book | trim | replace('needle', '!' * 500) | length }}", "5000500"),
        ("{{ {'k': words}.k | tojson }}{{ 'x' | int(4) }}", '["a", "b"]4'),
    ],
)
def test_ordinary_templates_are_far_below_the_limit(source, text):
    template, row = RowTemplate(source), {"words": ["a", "b"], "book": "x" * 5_000_000 + "needle"}
    assert [template.text(row) for _ in range(5)] == [text] * 5
