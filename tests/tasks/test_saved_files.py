"""Files as Windows, spreadsheets and pandas save them: the clean result, or the cause."""

import json

import pytest

from lighteval_batch.config.manifest import load_manifest

CLEAN = {"Why, though?": "007", "b": "1.50", "c": "NA", "d": "true"}
CSV = 'question,answer\n"Why, though?",007\nb,1.50\nc,NA\nd,true\n'
ROWS = [{"question": question, "answer": answer} for question, answer in CLEAN.items()]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
MANIFEST = (
    "models:\n  - model_args: model.yaml\ntasks: tasks.txt\nexecutor:\n  kind: slurm\n  time: 90\n"
)
MODEL = "model_parameters:\n  model_name: org/model\n  tp_size: 2\n"
TASK = "name: t\ndataset: d.csv\nprompt: |\n  Q: {{ question }}\n  A:\ngold: '{{ answer }}'\n"


def as_windows_saves(text):
    return "\ufeff" + f"\n{text}  \n\n".replace("\n", "\r\n")


def show(project, dataset, content=None, task="say", **keys):
    if content is not None:
        project.write(dataset, content)
    getattr(project, task).update(keys, dataset=dataset)
    project.save()
    return show_file(project, project.folder / "tasks.yaml", task)


def show_file(project, file, task):
    return project.cli("tasks", "show", task, "--samples=9", "--json", f"--custom-tasks={file}")


def golds(shown):
    assert shown.code == 0, shown.stderr
    return {row["prompt"]: row["golds"][0] for row in json.loads(shown.stdout)}


def test_a_manifest_its_model_and_its_task_list(project):
    files = {"m.yaml": MANIFEST, "model.yaml": MODEL, "tasks.txt": "# all\nmmlu | 5,\n\ngsm8k\n"}
    for name, text in files.items():
        project.write(name, as_windows_saves(text))
    manifest = load_manifest(project.folder / "m.yaml")
    assert [entry.task for entry in manifest.tasks] == ["mmlu|5", "gsm8k|0"]
    assert (manifest.models[0].name, manifest.models[0].model_args.tp_size) == ("org/model", 2)
    assert manifest.executor.time == 90


def test_a_yaml_task_gives_the_same_prompts(project):
    project.write("d.csv", CSV)
    shown = show_file(project, project.write("t.yaml", as_windows_saves(TASK)), "t")
    assert golds(shown) == {f"Q: {question}\nA:\n": gold for question, gold in CLEAN.items()}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.yaml", MANIFEST.replace("  kind", "\tkind"), "line 5: It has a tab"),
        ("m.yaml", f"```yaml\n{MANIFEST}```\n", "line 1: Remove the Markdown fence"),
        ("m.yaml", MANIFEST.replace("tasks:", "Tasks:"), "Did you mean 'tasks'"),
        ("m.yaml", MANIFEST.encode("utf-16"), "Save it as UTF-8"),
        ("model.yaml", MODEL.replace(": org", ":\xa0org"), "line 2: It has a no-break space"),
        ("model.yaml", "", "line 2: The model's YAML file is empty"),
    ],
)
def test_a_broken_yaml_file_names_its_cause(project, name, content, cause):
    files = {"m.yaml": MANIFEST, "model.yaml": MODEL, "tasks.txt": "gsm8k"} | {name: content}
    for file, text in files.items():
        project.write(file, text)
    finished = project.cli("render", project.folder / "m.yaml")
    assert finished.code == 2 and cause in finished.stderr


def test_an_empty_task_file_is_named(project):
    assert "t.yaml holds no task" in show_file(project, project.write("t.yaml", "\n"), "t").stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", as_windows_saves("Quiz;\n;\n QUESTION;Answer \n") + CSV[16:].replace(",", ";")),
        ("d.csv", 'Quiz\n\nquestion, answer,\n"Why, though?", 007\nb, 1.50\nc, NA\nd, true\n'),
        ("d.jsonl", json.dumps(ROWS, indent=2)),
        ("d.json", as_windows_saves(JSONL.replace('"answer"', '"Answer "'))),
    ],
    ids=["semicolons", "title and spaces", "a list as jsonl", "lines as json"],
)
def test_data_gives_the_clean_rows(project, name, content):
    assert golds(show(project, name, content.replace("Why;", "Why,"))) == CLEAN


def test_a_comma_in_the_title_does_not_strip_the_cells(project):
    shown = show(project, "d.csv", '"Quiz, part 2"\nquestion,answer\n a, 1\n b, 2\n')
    assert golds(shown) == {" a": " 1", " b": " 2"}


@pytest.mark.parametrize(("name", "content"), [("test.csv", CSV), ("test.jsonl", JSONL)])
def test_cells_stay_as_typed_in_a_folder(project, name, content):
    project.write(f"quiz/{name}", content.replace('"1.50"', "1.50"))
    assert golds(show(project, "quiz")) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("d.csv", CSV + "\ufeff" + CSV, "line 6 repeats the header"),
        ("d.csv", CSV + '"e,5\nf,6\n', "line 6 has a stray quote"),
        ("d.csv", CSV + '"Hi" he said,5\n', "line 6 has a stray quote"),
        ("d.json", f"[\n{json.dumps(ROWS[0])}\n{{}}]", "line 3 is not valid JSON"),
        ("d.json", "", "has no rows"),
        ("d.jsonl", "// rows\n" + JSONL, "line 1 is not valid JSON"),
    ],
    ids=["two files in one", "open quote", "inner quote", "no comma", "empty", "comment"],
)
def test_broken_data_names_its_line(project, name, content, cause):
    shown = show(project, name, content)
    assert shown.code == 2 and cause in shown.stderr


@pytest.mark.parametrize("cell", ["null", "NaN", '""', '" "'])
@pytest.mark.parametrize(
    ("task", "gold"),
    [
        ("say", "{{ answer }}"),
        ("say", "#### {{ answer }}"),
        ("say", "{{ answer | trim }}"),
        ("pick", "{{ answer | int }}"),
        ("pick", "{{ '01'.index(answer) }}"),
    ],
)
def test_a_row_with_no_gold_is_named(project, task, gold, cell):
    row = '{"question": "q", "options": [" x", " y"], "answer": %s}\n'
    shown = show(project, "d.jsonl", row % '"1"' + row % cell, task, gold=gold)
    assert shown.code == 2 and "Row 1 (counted from 0): Its gold is empty" in shown.stderr


def test_a_python_task_has_no_empty_gold_either(project):
    project.write("d.csv", CSV + "e,\n")
    task = (
        "from lighteval_batch import *\n"
        "ask = lambda row, name: Doc(row['question'], [row['answer']], 0)\n"
        "TASKS_TABLE = [LightevalTaskConfig('t', ask, 'd.csv', metrics=[Metrics.exact_match])]"
    )
    shown = show_file(project, project.write("t.py", task), "t")
    assert "Row 4 (counted from 0): Its gold is empty" in shown.stderr


@pytest.mark.parametrize(
    ("doc", "metric", "cause"),
    [
        ("row['question'], ['x'], 0", "exact_match", "Its question is empty"),
        ("'q', [' x', ' ' + row['answer']], 0", "loglikelihood_acc", "One of its choices is empty"),
    ],
)
def test_nor_an_empty_question_or_choice(project, doc, metric, cause):
    project.write("d.csv", "question,answer,id\na,b,1\n,,2\n")
    task = (
        "from lighteval_batch import *\n"
        f"ask = lambda row, name: Doc({doc})\n"
        f"TASKS_TABLE = [LightevalTaskConfig('t', ask, 'd.csv', metrics=[Metrics.{metric}])]"
    )
    shown = show_file(project, project.write("t.py", task), "t")
    assert f"Row 1 (counted from 0): {cause}" in shown.stderr


def test_a_letter_is_not_the_index_zero(project):
    keys = {"choices": ["x", "y"], "gold": "{{ answer | int }}"}
    assert golds(show(project, "d.csv", "question,answer\na,1\n", "pick", **keys)) == {"a": "y"}
    shown = show(project, "d.csv", "question,answer\na,B\n", "pick", **keys)
    assert "Row 0 (counted from 0): A template needs a number, and the cell is 'B'" in shown.stderr


def test_a_null_is_text_only_where_the_template_says_which(project):
    row = '{"question": null, "answer": null}'
    shown = show(project, "d.jsonl", row, prompt="{{ question | trim }}", gold="x")
    assert "Its cell 'question' is null" in shown.stderr
    shown = show(project, "d.jsonl", prompt="{{ question or '?' }}", gold="{{ answer or 'none' }}")
    assert golds(shown) == {"?": "none"}
