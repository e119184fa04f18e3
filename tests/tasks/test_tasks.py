import json
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lighteval_batch import Doc, InputError
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.tasks.few_shot import ShotPicker
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import chat_prompt, plain_prompt

SELECTIONS = ["balanced", "sequential", "random", "random_sampling", "random_sampling_from_train"]
CLEAN = {"Why, though?": "007", "b": "1.50", "c": "NA", "d": "true"}
CSV = 'question,answer\n"Why, though?",007\nb,1.50\nc,NA\nd,true\n'
JSONL = (
    '{"question": "Why, though?", "answer": "007"}\n{"question": "b", "answer": 1.50}\n'
    '{"question": "c", "answer": "NA"}\n{"question": "d", "answer": true}\n'
)
CARD = (
    "---\nconfigs:\n- config_name: main\n  data_files:\n  - {split: test, path: 'data/test-*'}\n---"
)


def tasks_of(project, *overrides):
    return load_tasks(load_manifest(project.save(), overrides))


def golds(project, dataset, content=None):
    if content is not None:
        project.write(dataset, content)
    project.say["dataset"] = dataset
    return {doc.query: doc.get_golds()[0] for doc in tasks_of(project, "tasks=say")[0].docs}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_sample_is_never_its_own_shot(selection):
    def docs():
        return [Doc(query, [query.upper()], 0) for query in "pqr"]

    picker = ShotPicker(docs(), 2, selection, random.Random(0))
    for sample in docs() * 5:
        assert {shot.query for shot in picker.pick(sample)} == set("pqr") - {sample.query}


def test_zero_is_a_label():
    pool = [Doc(str(n), ["x"], 0, fewshot_sorting_class=n // 2) for n in range(4)]
    shots = ShotPicker(pool, 2, "balanced", random.Random(0)).pick(Doc("other"))
    assert {shot.fewshot_sorting_class for shot in shots} == {0, 1}


def test_prompts():
    shot = Doc("Add. 1+1", [" 2 "], 0, instruction="Add. ")
    doc = Doc("Add. 2+2", instruction="Add. ", fewshot_samples=[shot])
    assert plain_prompt(doc, "Be brief.") == "Be brief.\n\nAdd. \n\n1+1 2\n\n2+2"
    turns = [(turn["role"], turn["content"]) for turn in chat_prompt(doc, "Hi")]
    assert turns == [("system", "Hi"), ("user", "Add. 1+1"), ("assistant", " 2 "), ("user", "2+2")]


def test_shots_from_another_file(project):
    project.write("shots.csv", "question,answer\nx,1\ny,2\nz,3\n")
    project.say |= {"few_shots_dataset": "shots.csv", "few_shots_select": "sequential"}
    [task] = tasks_of(project, "tasks=say|2")
    assert plain_prompt(task.docs[0], None).startswith("x 1\n\ny 2\n\n")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", CSV),
        ("d.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("d.csv", "question;answer\nWhy, though?;007\nb;1.50\n;\n\nc;NA\nd;true"),
        ("d.tsv", "question\tanswer\nWhy, though?\t007\nb\t1.50\nc\tNA\nd\ttrue\n"),
        ("d.csv", "My questions,\n,\n" + CSV.replace("question,answer", " Question , ANSWER")),
        ("d.csv", 'question, answer\n"Why, though?", 007\nb, 1.50\nc, NA\nd, true\n'),
        ("d[1].jsonl", JSONL),
        ("d.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("d.json", JSONL),
        ("d.json", f"[{','.join(JSONL.splitlines())}]"),
    ],
)
def test_files_as_people_save_them(project, name, content):
    assert golds(project, name, content) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "question,answer\na,1\nb,\n", "Row 1 .* gold is empty"),
        ("d.csv", "question,answer\na,1\nb,2\nc,d,3\n", "line 4 has more cells"),
        ("d.csv", "question,answer,answer\na,1,2\n", "'answer' is repeated"),
        ("d.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("d.csv", "", "no rows"),
        ("d.jsonl", JSONL + "{oops\n", "line 5"),
        ("d.jsonl", '{"question": null, "answer": 1}', "Row 0 .* is null"),
        ("d.jsonl", '{"question": "\\ud83d", "answer": 1}', "surrogate"),
        ("d.parquet", "not parquet", "Cannot read"),
    ],
)
def test_bad_files(project, name, content, message):
    with pytest.raises(InputError, match=message):
        golds(project, name, content)


@pytest.mark.parametrize("content", ["range\nhi\none; two\n", ",range\n0,hi\n1,one; two\n"])
def test_a_single_column_and_one_named_like_a_jinja_function(project, content):
    project.say |= {"prompt": "{{ range }}", "gold": "yes"}
    assert list(golds(project, "d.csv", content)) in (["hi", "one; two"], ["one; two", "hi"])


def test_a_signed_url_stays_out_of_errors(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match=r"d\.csv: .*501") as raised:
            golds(project, f"http://127.0.0.1:{server.server_port}/d.csv?sig=hunter2")
        server.shutdown()
    assert "hunter2" not in str(raised.value)


def test_a_row_is_not_its_own_shot_in_another_form():
    pool = [Doc(query, [" x"], 0, id=query) for query in "pq"]
    picker = ShotPicker(pool, 1, "sequential", random.Random(0), same_rows=True)
    assert picker.pick(Doc("p", ["x"], 0, id="p")) == pool[1:]


def test_an_integer_gold_is_an_index_and_a_string_is_text(project):
    rows = [{"question": str(a), "options": [" 1", " 0"], "answer": a} for a in (0, "0", [0, 1])]
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    docs = sorted(tasks_of(project, "tasks=pick")[0].docs, key=lambda doc: doc.id)
    assert [doc.gold_index for doc in docs] == [0, 1, [0, 1]]


def test_templates_are_sandboxed_and_cells_stay_text(project):
    assert golds(project, "d.csv", "question,answer\n{{ 7 * 7 }},a\n") == {"{{ 7 * 7 }}": "a"}
    project.say["prompt"] = "{{ question.__class__.__mro__ }}"
    with pytest.raises(InputError, match="unsafe"):
        golds(project, "d.csv")


def test_shuffled_choices_do_not_depend_on_other_tasks(project):
    project.manifest["custom_tasks"] = ["shuffled.py"]
    project.write(
        "shuffled.py",
        """
import random
from lighteval_batch import Doc, LightevalTaskConfig, Metrics
def prompt(row, name):
    options = random.sample("abcdefgh", 8)
    return Doc(row["question"], options, options.index("a"))
TASKS_TABLE = [
    LightevalTaskConfig(name, prompt, "rows.jsonl", metrics=[Metrics.loglikelihood_acc])
    for name in ("one", "two")
]""",
    )
    [alone], [_, after] = tasks_of(project, "tasks=two"), tasks_of(project, "tasks=one,two")
    assert alone.docs == after.docs
    assert len({doc.gold_index for doc in alone.docs}) > 1


def write_repository(folder):
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text(CARD)
    table = pa.table({"question": list(CLEAN), "answer": list(CLEAN.values())})
    pq.write_table(table[:2], folder / "data/test-0.parquet")
    pq.write_table(table[2:], folder / "data/test-1.parquet")


def test_a_dataset_in_the_hub_cache_is_pinned(project, monkeypatch):
    cached, commit = project.folder / "hub/datasets--org--quiz", "a" * 40
    write_repository(cached / "snapshots" / commit)
    project.write(cached / "refs/main", commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert golds(project, "org/quiz") == CLEAN
    assert tasks_of(project, "tasks=say")[0].entry.revision == commit
    project.pick |= {"few_shots_dataset": "org/quiz", "few_shots_split": "test"}
    project.pick |= {"choices": ["{{ answer }}", "other"]}
    [planned] = tasks_of(project, "tasks=pick|1")
    assert planned.entry.few_shots_revision == commit
    project.write(cached / "refs/main", "b" * 40)
    [merged] = tasks_of(project, f"tasks=[{{task: pick|1, few_shots_revision: {commit}}}]")
    assert merged.docs == planned.docs
    shutil.rmtree(cached)
    with pytest.raises(InputError, match="Cannot find the dataset 'org/quiz'"):
        golds(project, "org/quiz")


def test_a_folder_without_a_card_is_read_by_datasets(project):
    write_repository(project.folder / "mirror/org/quiz")
    (project.folder / "mirror/org/quiz/README.md").unlink()
    project.manifest["datasets_dir"] = "mirror"
    assert golds(project, "org/quiz") == CLEAN


def test_all_of_mmlu(project, shared):
    tasks = tasks_of(project, "tasks=mmlu|5,mmlu_mcf:*|5", f"datasets_dir={shared}/data/hub")
    generated, scored = tasks[:57], tasks[57:]
    assert sum(len(task.docs) for task in generated) == 14_042
    for first, second in zip(generated, scored, strict=True):
        assert plain_prompt(first.docs[0], None) == plain_prompt(second.docs[0], None)


HELPED = """
import sys
import lighteval_batch as own

def prompt(row, name):
    import {helper} as helper
    return own.Doc(helper.WORD or sys.exit(), [row["answer"]], 0)

metrics = [own.Metrics.exact_match]
TASKS_TABLE = [
    own.LightevalTaskConfig("{name}", prompt, "../rows.jsonl", "", metrics, generation_size=2)
]
"""


@pytest.mark.parametrize("helper", ["clashing", "clashing_package.words"])
def test_a_task_never_gets_the_helper_of_another_folder(project, helper):
    for name in "first", "second":
        project.write(f"{name}/tasks.py", HELPED.format(name=name, helper=helper))
        file = project.write(f"{name}/{helper.replace('.', '/')}.py", "WORD = 'same'")
    project.manifest |= {"tasks": "first,second", "custom_tasks": ["first", "second"]}
    assert set(project.run().responses("second|0", "input")) == {"same"}
    file.write_text("WORD = 'other'")
    refused = project.run()
    assert refused.code == 2 and "first/clashing" in refused.stderr


def test_a_task_that_exits_does_not_pass_for_a_finished_run(project):
    project.write("own/tasks.py", HELPED.format(name="own", helper="words"))
    project.write("own/words.py", "WORD = ''")
    project.manifest |= {"tasks": "own", "custom_tasks": "own"}
    finished = project.run()
    assert finished.code == 1 and "called exit()" in finished.stderr
    project.write("own/script.py", "import sys\nsys.exit(0)")
    finished = project.run()
    assert finished.code == 2 and "script.py, line 2: SystemExit" in finished.stderr


def test_random_shots_are_drawn_once_from_the_whole_pool():
    pool = [Doc(str(row), ["a"], 0) for row in range(1000)]
    first, second = (
        [
            int(shot.query)
            for shot in ShotPicker(pool, 5, "random", random.Random(n)).pick(Doc(text))
        ]
        for n, text in enumerate(["one", "other"])
    )
    assert first == second and max(first) > 500
