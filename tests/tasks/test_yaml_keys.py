"""A YAML task's `filter`, `extract`, `scores_by` and list of subsets."""

import json
import time

import pytest

from lighteval_batch import Doc, ModelResponse
from lighteval_batch.errors import InputError
from lighteval_batch.results.latest import latest_scores
from lighteval_batch.tasks import answer_pattern, checks
from lighteval_batch.tasks.answer_pattern import AnswerPattern
from tests.support.mock_server import chat, serving
from tests.tasks.test_derived import loaded

TABLE = """question,answer,Level,topic,hard,tags
a,1,1,sums,False,"['x', 'y']"
b,2,10,sums ,True,['xy']
c,3,9,,True,[]
d,4,,shapes,False,['x']
"""


@pytest.fixture
def server(project):
    yield from serving(project, 0)


@pytest.fixture
def table(project):
    project.write("table.csv", TABLE)
    project.say["dataset"] = "table.csv"
    return project


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("{{ level | int(0) >= 9 }}", "12"),
        ("1 < level | int(0) < 10", "2"),
        ("level in ['1', '9'] and hard == 'True'", "2"),
        ("not topic or topic.startswith('sh')", "23"),
        ("'x' in tags", "03"),
        ("tags", "013"),
        ("'um' in topic\n", "01"),
    ],
)
def test_a_filter_keeps_rows_with_their_numbers(table, condition, rows):
    table.say["filter"] = condition
    [task] = loaded(table, "say")
    assert sorted(doc.id for doc in task.docs) == list(rows)
    assert (task.available_docs, task.skipped_rows) == (len(rows), 0)


def test_a_filter_reads_typed_cells_and_applies_to_shots(project):
    rows = [{"question": f"q{n}", "answer": "a", "n": n or None, "ok": n < 4} for n in range(9)]
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    project.say["filter"] = "n and n > 1 and ok"
    [task] = loaded(project, "say|1")
    assert {doc.id: doc.fewshot_samples[0].id for doc in task.docs} == {"2": "3", "3": "2"}
    for condition, cause in ("n > 1", "stands for an empty cell"), ("n != '2'", "only one of them"):
        project.say["filter"] = condition
        with pytest.raises(InputError, match=cause):
            loaded(project, "say")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"filter": "level != 3"}, "only one of them is text"),
        ({"filter": "level not in [1, 2]"}, "only one of them is text"),
        ({"filter": "hard == false"}, "only one of them is text"),
        ({"filter": "level > '2'"}, "as texts"),
        ({"filter": "not hard"}, "would take for true"),
        ({"filter": "{{ topic }} == 'sums'"}, "must be one condition"),
        ({"filter": "topic = 'sums'"}, "not valid Jinja"),
        ({"filter": "false"}, "reads no column"),
        ({"filter": "topik == 'sums'"}, "Did you mean 'topic'"),
        ({"filter": "topic == 'none'"}, "that its filter keeps"),
        ({"filter": "topic.__class__.__name__"}, "unsafe"),
        ({"extract": "(a"}, "no regular expression"),
        ({"extract": "(A|B): (.)"}, "has 2 groups"),
        ({"extract": "\b(A)"}, "backspace"),
        ({"extract": ""}, "extract is empty"),
        ({"extract": "(?:(?:a{999}){999}){999}"}, "multiply to more"),
        ({"extract": "a", "metrics": ["word_perplexity"]}, "none of its metrics reads a reply"),
        ({"scores_by": "topik"}, "Did you mean 'topic'"),
        ({"scores_by": "question"}, "has 4 values, past the limit"),
        ({"subset": ["a", "b"]}, "is one table"),
        ({"subset": []}, "Give a name"),
        ({"dataset": "{{ subset }}.csv"}, "needs the key 'subset'"),
        ({"dataset": "{{ subset }}.csv", "subset": ["table"] * 2}, "defined twice"),
        ({"dataset": "{{ subset }}.csv", "subset": ["table", "lost"]}, "lost.csv does not exist"),
    ],
)
def test_a_mistake_is_found_in_planning(table, keys, cause, monkeypatch):
    monkeypatch.setattr(checks, "MAX_PARTS", 3)
    table.say |= keys
    with pytest.raises(InputError, match=cause):
        loaded(table, "say")


@pytest.mark.parametrize("dataset", ["data", "data/{{ subset }}.csv"])
def test_each_subset_is_a_task(project, dataset):
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}.csv"}]}
        for name in ("007", "b")
    ]
    project.write("data/README.md", f"---\n{json.dumps({'configs': configs})}\n---")
    for name in "007", "b":
        project.write(f"data/{name}.csv", f"question,answer\nin {name},1")
    project.say |= {"dataset": dataset, "subset": ["007", "b"]}
    tasks = loaded(project, "say")
    assert {t.name: t.docs[0].query for t in tasks} == {"say:007|0": "in 007", "say:b|0": "in b"}


@pytest.mark.parametrize(
    ("pattern", "reply", "answer"),
    [
        (r"Answer: (\w+)", "Answer: a. No, Answer: b.", "b"),
        (r"(?s)\A.*?Answer: (\w+)", "So\nAnswer: a. No, Answer: b.", "a"),
        (r"\d*", "12 or 13 apples", "13"),
        (r"is:(.*)", "It is: Paris \r\nBye", "Paris"),
        (r"\\boxed{(.*?)}", r"\boxed{5}", "5"),
        (r"Answer: (\w+)", "No idea", ""),
    ],
)
def test_a_pattern_finds_the_answer(pattern, reply, answer):
    response = ModelResponse(text=["<think>Answer: 99</think>"], text_post_processed=[reply])
    AnswerPattern(pattern).read(Doc(""), response)
    assert response.final_text == [answer]


def test_every_metric_scores_what_is_extracted(table, server):
    replies = iter([chat("[x = 2] or 3", "length"), chat("2"), chat("[3] or [2]"), chat("[2]")])
    server.reply = lambda body: next(replies) if "seed" in body else chat("a probe")
    metrics = ["em", "number", "maj@4", "pass@1"]
    table.write(
        "own.py",
        "from lighteval_batch import *\n"
        "from lighteval_batch.metrics.extraction.number_match import NUMBER_MATCH\n"
        "category, by = SamplingMethod.GENERATIVE, NUMBER_MATCH.sample_level_fn\n"
        "METRICS_TABLE = [SampleLevelMetric('number', True, category, by)]",
    )
    table.manifest["custom_tasks"].append("own.py")
    table.say |= {"gold": "2", "extract": r"\[(.+?)\]", "metrics": metrics, "temperature": 1}
    finished = table.run("max_samples=1", "models.0.model_args.concurrency=1")
    assert [finished.scores["say|0"][name] for name in metrics] == [0.5, 0.75, 1, 0.75]
    assert finished.file["summary_tasks"]["say|0"]["no_answer"] == 1
    assert "[3] or [2]" in finished.responses("say|0", "text_post_processed")[0]
    table.say["extract"] = "(3)"
    again = table.run("max_samples=1", "models.0.model_args.concurrency=1")
    assert (again.scores["say|0"]["em"], again.computed) == (0, 0)


def test_a_judge_gets_what_is_extracted(table, server):
    def reply(body):
        asked = body["messages"][0]["content"]
        return chat({"a": "It is [1]", "b": "It is 2"}.get(asked, "CORRECT"))

    server.reply = reply
    table.manifest["judge"] = table.manifest["models"][0]
    table.say |= {"extract": r"\[(.)\]", "metrics": ["judge"], "filter": "question < 'c'"}
    assert table.run().scores["say|0"]["judge"] == 0.5
    assert len(server.bodies) == 3
    assert "<answer>\n1\n</answer>" in server.bodies[2]["messages"][0]["content"]


def test_a_pathological_pattern_ends_the_merge(table, server, monkeypatch):
    monkeypatch.setattr(answer_pattern, "MAX_SECONDS", 0.05)
    server.reply = lambda body: chat("a" * 60 + "!")
    table.say["extract"] = "(a|aa)+$"
    finished = table.run()
    assert finished.code == 2 and "extract pattern takes too long" in finished.stderr
    assert not table.files("outputs/results/**/*.json")


def test_many_slow_replies_share_one_allowance(monkeypatch):
    monkeypatch.setattr(answer_pattern, "MAX_SECONDS", 0.2)
    pattern, start = AnswerPattern("(a|aa)+$"), time.process_time()
    with pytest.raises(InputError, match="takes too long"):
        for _ in range(1000):
            pattern.read(Doc(""), ModelResponse(text=["a" * 22 + "!"]))
    assert time.process_time() - start < 2


def test_scores_by_a_column(table, server):
    server.reply = lambda body: chat("1" if "a" in body["messages"][-1]["content"] else "3")
    table.say["scores_by"] = ["topic", "tags"]
    finished = table.run("tasks=say|1", "num_fewshot_seeds=2")
    expected = {
        "say|1": 0.5,
        "say[topic=]|1": 1,
        "say[topic=shapes]|1": 0,
        "say[topic=sums]|1": 0.5,
        "say[tags=]|1": 1,
        "say[tags=x]|1": 0.5,
        "say[tags=xy]|1": 0,
        "say[tags=y]|1": 1,
        "all": 0.5,
    }
    assert {key: scores["em"] for key, scores in finished.scores.items()} == expected
    assert finished.scores["say[topic=sums]|1"]["em_stderr"] == pytest.approx(0.5)
    assert finished.file["config_tasks"]["say|1"]["parts"]["say[topic=sums]|1"] == 2
    del table.say["scores_by"]
    assert table.run("tasks=say|0").code == 0
    [both] = latest_scores(str(table.folder / "outputs"))
    assert {score.task for score in both.scores} >= {*expected, "say|0"}


def test_an_accent_in_either_form_is_one_value(table):
    table.write("table.csv", "question,answer,topic\na,1,caf\xe9\nb,2,cafe\u0301")
    table.say["scores_by"] = "topic"
    assert loaded(table, "say")[0].parts == {"say[topic=caf\xe9]|0": [0, 1]}


def test_a_part_of_an_unsound_score_is_unsound(table, server):
    server.reply = lambda body: chat("Let me see", "length")
    table.say |= {"scores_by": "topic", "extract": r"\d"}
    assert table.run().code == 0
    [results] = latest_scores(str(table.folder / "outputs"))
    health = {score.task: str(score.health) for score in results.scores}
    assert health["say[topic=sums]|0"] == "measures the token budget"
