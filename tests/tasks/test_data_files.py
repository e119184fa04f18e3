"""Layouts, empty cells and golds: the right rows, or a message that says how to choose."""

import io
import json
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from lighteval_batch import InputError
from lighteval_batch.cli.main import build_parser
from lighteval_batch.compat.command_lines import manifest_of
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.tasks.custom.row_templates import RowTemplate
from lighteval_batch.tasks.loading import load_tasks

CLEAN = [("Why, though?", ["007"]), ("b", ["1.50"]), ("c", ["NA"])]
FRAME = pd.DataFrame([{"question": question, "answer": gold} for question, [gold] in CLEAN])
ROWS = FRAME.to_dict("records")
MCQ = {"template": "mcq", "language": "en", "formulation": "cf", "prompt": None, "gold": None}
COLUMNS = [" {{ a }}", " {{ b }}", "({{ c | trim }})"]


@pytest.fixture
def load(tmp_path):
    def docs(content, name="d.jsonl", **keys):
        if isinstance(content, list):
            content = "\n".join(json.dumps({"question": "q"} | row) for row in content)
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        task = {"name": "t", "dataset": name, "prompt": "{{ question }}", "gold": "{{ answer }}"}
        file = tmp_path / "t.yaml"
        file.write_text(yaml.safe_dump({k: v for k, v in (task | keys).items() if v is not None}))
        manifest = {"models": [{"model_args": "model_name=m"}], "tasks": "t"}
        [loaded] = load_tasks(Manifest.parse(manifest | {"custom_tasks": [str(file)]}, "m"))
        return sorted(loaded.docs, key=lambda doc: int(doc.id))

    return docs


def read(docs):
    return [(doc.query, doc.get_golds()) for doc in docs]


def golds(docs):
    return [gold.strip() for doc in docs for gold in doc.get_golds()]


def picks(options, *answers):
    return [{"options": options, "answer": answer} for answer in answers]


@pytest.fixture(params=["written", "template"])
def pick(request, load):
    def docs(content, name="d.jsonl", choices="{{ options }}", gold="{{ answer }}"):
        if request.param == "written":
            return load(content, name, choices=choices, gold=gold)
        fields = {"question": "{{ question }}", "choices": choices, "gold_idx": gold}
        return load(content, name, fields=fields, **MCQ)

    return docs


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_pandas_json(load, orient, indent):
    assert read(load(FRAME.to_json(orient=orient, indent=indent), "d.json")) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.jsonl", FRAME.set_axis([7, 2, 11]).to_json()),
        ("d.json", json.dumps(FRAME.to_dict("list"))),
        ("d.jsonl", json.dumps({"data": ROWS})),
        ("d.json", json.dumps({"quiz": ROWS})),
        ("d.json", '{"version": 1, "examples": [\n' + json.dumps(ROWS)[1:] + "}"),
    ],
)
def test_a_table_in_one_object(load, name, content):
    assert read(load(content, name)) == CLEAN


@pytest.mark.parametrize("name", ["d.json", "d.jsonl"])
def test_one_row_is_still_one_row(load, name):
    row = {"answer": ["x", "y"], "turns": [{"role": "user"}]}
    assert read(load([row], name)) == [("q", ["x", "y"])]


@pytest.mark.parametrize(
    ("name", "top", "cause"),
    [
        ("d.json", {"train": ROWS, "test": ROWS}, "several tables: train, test"),
        ("d.json", {"question": ["a", "b"], "answer": ["c"]}, "question has 2, answer has 1"),
        ("d.json", FRAME.set_axis(list("xyz")).to_dict(), "may name columns or rows"),
        ("d.jsonl", FRAME.to_dict("list"), "may be one row, or a list for each column"),
    ],
)
def test_an_ambiguous_object(load, name, top, cause):
    with pytest.raises(InputError, match=cause):
        load(json.dumps(top), name)


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_file(load, tmp_path, packing):
    file = tmp_path / f"d.csv.{packing}"
    FRAME.to_csv(file)
    assert read(load(None, file.name)) == CLEAN
    with pytest.raises(InputError, match=f"Cannot .*{file.name}"):
        load(file.read_bytes()[:30], file.name)


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("name", ["test.csv.gz", "test.jsonl.gz", "test.jsonl.zst"])
def test_compressed_cells_stay_as_typed(load, tmp_path, name, in_folder):
    text = FRAME.to_csv() if "csv" in name else FRAME.to_json(orient="records", lines=True)
    (tmp_path / "quiz").mkdir()
    with pa.output_stream(tmp_path / "quiz" / name) as file:
        file.write(text.replace('"1.50"', "1.50").encode())
    assert read(load(None, "quiz" if in_folder else f"quiz/{name}")) == CLEAN


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("rows", ['"Hi|1\nA 5"|2\n', '"Hi|1\nb|2\n\nc|5"\nd|4\n'])
def test_two_stray_quotes_do_not_merge_rows(load, delimiter, rows):
    with pytest.raises(InputError, match="line 3 has a stray quote"):
        load(f"question|answer\na|0\n{rows}".replace("|", delimiter), "d.tsv")


@pytest.mark.parametrize(
    ("header", "questions"),
    [
        ("question\tanswer", ["one\ntwo"]),
        ("question\tanswer", ["def f():\n\treturn"]),
        ("question,answer", ["Well, now\nwhat?"]),
        ("question,answer", ["f(a,b)\nis?", "one\ntwo"]),
        ('"question","answer"', ["f(a,b)\nis?"]),
    ],
)
def test_a_cell_may_have_several_lines(load, header, questions):
    delimiter = "," if "," in header else "\t"
    content = header + "".join(f'\n"{question}"{delimiter}1' for question in questions)
    assert [doc.query for doc in load(content, "d.csv")] == questions


def workbook(*rows, formats=None, merged=(), others=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
    for title in others:
        book.create_sheet(title).append(["Notes"])
    book.save(file)
    return file.getvalue()


def test_a_workbook_gives_what_its_cells_show(load):
    cells = ["007", 7, 1.5, 0.07, 0.1 + 0.2, 12.0, -3.14159, True, date(2027, 1, 31)]
    content = workbook(
        *(["Quiz"], [], ["Question", "Answer"], *(["q", cell] for cell in cells)),
        formats={"B5": "000", "B6": "0.00", "B7": "0%", "B10": "0.00"},
        merged=["A1:B1", "A4:A5"],
    )
    shown = ["007", "007", "1.50", "7%", "0.3", "12", "-3.14159", "TRUE", "2027-01-31"]
    assert read(load(content, "d.xlsx")) == [("q", [text]) for text in shown]


def test_a_workbook_is_not_guessed_at(load):
    header = ["question", "answer"]
    with pytest.raises(InputError, match="several sheets: Sheet, Notes"):
        load(workbook(header, ["q", 1], others=["Notes"]), "d.xlsx")
    assert golds(load(None, "d.xlsx", subset="Sheet")) == ["1"]
    with pytest.raises(InputError, match="formula in B2 has no saved result"):
        load(workbook(header, ["q", "=1+1"]), "d.xlsx")
    with pytest.raises(InputError, match="not an Excel workbook"):
        load("question,answer", "d.xlsx")


@pytest.mark.parametrize("empty", ["", " ", None])
@pytest.mark.parametrize("answer", [2, "C", "z"])
def test_an_empty_option_is_no_choice(pick, empty, answer):
    [doc] = pick(picks([" x", empty, " z"], answer))
    assert ([choice.strip() for choice in doc.choices], golds([doc])) == (["x", "z"], ["z"])


@pytest.mark.parametrize("empty", ["", None])
def test_text_around_an_empty_option_is_no_choice(pick, empty):
    row = {"a": "x", "b": "y", "c": empty, "answer": 1}
    assert [choice.strip() for choice in pick([row], choices=COLUMNS)[0].choices] == ["x", "y"]
    with pytest.raises(InputError, match="gold is a choice that is empty"):
        pick([row | {"answer": 2}], choices=COLUMNS)
    with pytest.raises(InputError, match="fewer than two choices"):
        pick([row | {"a": empty}], choices=COLUMNS)


@pytest.mark.parametrize(
    "prompt",
    [
        "Q: {{ question }}",
        "{{ a }}: {{ question | trim }}",
        "{{ question }}{% if a %}!{% endif %}",
        "Q: {{ item.stem.strip() }} A. {{ a }}",
    ],
)
def test_an_empty_question_is_an_error(load, prompt):
    row = {"question": " ", "item": {"stem": ""}, "a": "x", "b": "y", "c": "z", "answer": 0}
    with pytest.raises(InputError, match=r"Row 0 .* question is empty"):
        load([row], prompt=prompt, choices=COLUMNS)


def test_other_cells_may_be_empty(load):
    rows = [{"hint": "", "answer": "a"}]
    assert load(rows, prompt="{{ hint }}{{ question }}")[0].query == "q"
    assert load(rows, prompt="Q{{ hint or '' }}")[0].query == "Q"
    assert load(rows, prompt="{{ hint }}", gold=None, metrics=["word_perplexity"])


NESTED = {"m": {"x": None, "y": float("nan")}, "some": ["a", None], "turns": [{"content": "Hi"}]}


@pytest.mark.parametrize(
    "expression",
    [
        *("m.x | lower", "m['y'] | trim", "m.x | string", "some[1] | title", "'a' ~ m.x"),
        *("some | join(' ')", "some | map('upper') | list", "[m] | join(attribute='x')"),
        *("'%s' % m.x", "'%s' | format(m.x)", "'{}'.format(m.x)", "(m.x | trim) or 'a'"),
    ],
)
def test_a_nested_null_is_never_text(expression):
    with pytest.raises(InputError, match="is null"):
        RowTemplate("{{ " + expression + " }}").value(NESTED)


@pytest.mark.parametrize(
    "expression",
    ["turns", "turns[0]", "turns | trim", "'a' ~ turns", "turns | join", "some | select"],
)
def test_a_list_is_not_sent_in_pythons_notation(expression):
    with pytest.raises(InputError, match="where text is needed"):
        RowTemplate("{{ " + expression + " }}").text(NESTED)


def test_a_template_can_say_how_a_list_is_written():
    source = "{{ turns | string }} {{ turns | join(attribute='content') }} {{ [1, 2] }}"
    assert RowTemplate(source).text(NESTED) == "[{'content': 'Hi'}] Hi [1, 2]"


@pytest.mark.parametrize("options", [[1, 2, 3, 4], ["1", "2", "3", "4"]])
def test_an_integer_that_is_always_a_choice_too(pick, options):
    rows = picks(options, 2, 1)
    with pytest.raises(InputError, match=r"In every row.*\| int.*\| string"):
        pick(rows)
    with pytest.raises(InputError, match=r"\| int.*\| string"):
        pick(picks(options, 4))
    assert golds(pick(rows, gold="{{ answer | int }}")) == ["3", "2"]
    assert golds(pick(rows, gold="{{ answer | string }}")) == ["2", "1"]
    assert golds(pick(picks(options, 2, 0))) == ["3", "1"]
    assert golds(pick(picks([0, 1], 1, 0))) == ["1", "0"]


def test_a_letter_names_a_choice(pick):
    assert golds(pick(picks([" x", " y"], "A", "b", "(B)"))) == ["x", "y", "y"]
    assert golds(pick(picks([" B", " A"], "A"))) == ["A"]
    with pytest.raises(InputError, match="if all golds are letters"):
        pick(picks([" x", " y"], "A") + picks([" B", " A"], "A"))
    with pytest.raises(InputError, match="none of its choices"):
        pick(picks([" x", " y"], "C"))


@pytest.mark.parametrize("cell", ["['Paris', 'paris']", "['Paris' 'paris']", '["Paris","paris"]'])
def test_a_list_saved_in_a_csv(load, cell):
    content = pd.DataFrame({"question": ["q"], "answer": [cell]}).to_csv()
    for gold in "{{ answer }}", "{{ answer | lower }}", "{{ answer[0] }}", "{{ answer | join }}":
        with pytest.raises(InputError, match="parse_list"):
            load(content, "d.csv", gold=gold)
    assert golds(load(None, "d.csv", gold="{{ answer | parse_list }}")) == ["Paris", "paris"]
    assert golds(load(None, "d.csv", gold="{{ answer | string }}")) == [cell]
    assert golds(load(None, "d.csv", choices="answer", gold="B")) == ["paris"]
    assert golds(load([{"answer": cell}])) == [cell]


def test_an_interval_among_other_golds_is_text(load):
    content = 'question,answer\na,"[0, 1]"\n'
    assert golds(load(content + "b,2\n", "d.csv")) == ["[0, 1]", "2"]
    with pytest.raises(InputError, match=r"Every gold.*parse_list"):
        load(content, "d.csv")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("model_parameters: {model_name: m, dtype: 4bit}", "load_in_4bit: true"),
        ("model_parameters: {pretrained: m}", "'model_name' in place of 'pretrained'"),
        ("model_parameters: {model_name: m}\ngeneration: {top_p: 1}", "generation_parameters"),
        ("model: {model_name: m}", "under 'model_parameters'"),
    ],
)
def test_an_older_model_yaml_is_told_what_to_write(tmp_path, text, advice):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(InputError, match=advice):
        TransformersModelConfig.from_path(tmp_path / "m.yaml")


def test_an_empty_section_and_older_flags_are_accepted(tmp_path):
    file = tmp_path / "m.yaml"
    file.write_text("model_parameters: {model_name: m}\ngeneration: {start_space: null}")
    flags = ["--use-chat-template", "--system-prompt=Hi", "--override-batch-size=2"]
    options = build_parser().parse_args(["accelerate", str(file), "gsm8k", *flags])
    model = manifest_of(options).models[0].model_args
    assert (model.override_chat_template, model.system_prompt, model.batch_size) == (True, "Hi", 2)


@pytest.mark.parametrize(
    ("cells", "keys", "cause"),
    [
        ("q,False", {"gold": "{{ 'yes' if answer else 'no' }}"}, "takes for true"),
        ("q,#DIV/0!", {}, "in place of a value"),
        ("q,nan", {}, "in place of a value"),
        ("q,1.5", {"gold": "{{ answer | int }}", "choices": ["a", "b"]}, "whole number"),
        ("q,1", {"choices": ["1", "2", "3"]}, "also one of the choices"),
        ("\"[{'role': 'user', 'content': 'q'}]\",a", {}, "Python's notation"),
    ],
)
def test_a_csv_cell_that_would_be_misread_is_refused(load, cells, keys, cause):
    with pytest.raises(InputError, match=cause):
        load(f"question,answer\n{cells}\n", "d.csv", **keys)


@pytest.mark.parametrize(
    ("keys", "gold"),
    [
        ({"gold": "{{ 'yes' if answer != '0' else 'no' }}"}, "no"),
        ({"gold": "{{ answer if answer else 'none' }}"}, "0"),
        ({"gold": "{{ answer | string }}", "choices": ["1", "0"]}, "0"),
        ({"choices": ["0", "1"]}, "0"),
    ],
)
def test_a_csv_cell_whose_meaning_is_plain_is_read(load, keys, gold):
    assert golds(load("question,answer\nq,0\n", "d.csv", **keys)) == [gold]
