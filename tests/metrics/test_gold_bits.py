"""`gold_bits_per_byte`, from the command line, against the model's own logits."""

import json
import math

import pytest

from lighteval_batch import Doc, ModelResponse, SamplingMethod
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.gold_bits import gold_bits_per_byte
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.prompts import Style
from tests.support.catalogue import build_mirror, mirrored_tasks

BITS = "gold_bits_per_byte"


def by_hand(model_folder, pairs):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    nats = 0.0
    for prompt, gold in pairs:
        before, after = tokenizer.encode(prompt), tokenizer.encode(gold, add_special_tokens=False)
        with torch.no_grad():
            logprobs = model(torch.tensor([before + after])).logits[0].log_softmax(-1)
        nats -= sum(logprobs[len(before) - 1 + n, token].item() for n, token in enumerate(after))
    return nats / math.log(2) / sum(len(gold.encode()) for _, gold in pairs)


def test_a_generative_task_scores_its_first_gold_and_keeps_its_generations(project, tiny_model):
    rows = [{"question": f"{n} and {n}?", "answer": [f"{2 * n} é", "even"]} for n in range(4)]
    project.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.manifest["tasks"] = ["say|0"]
    em = project.run().scores["say|0"]["em"]
    project.manifest["tasks"] = [{"task": "say|0", "metrics": ["em", BITS]}]
    both = project.run()
    expected = by_hand(tiny_model, [(row["question"], f" {row['answer'][0]}") for row in rows])
    assert both.scores["say|0"][BITS] == pytest.approx(expected, rel=1e-4)
    assert both.scores["say|0"]["em"] == em and both.computed == 4

    project.manifest["tasks"], project.say["metrics"] = ["say|0"], [BITS]
    alone = project.run()
    assert alone.scores["say|0"][BITS] == both.scores["say|0"][BITS] and alone.computed == 0
    assert alone.responses("say|0", "text") == [[]] * 4

    project.say["gold"] = "{{ answer[1] }}"
    assert project.run().computed == 4


def test_a_choice_task_asks_nothing_more(project, tiny_model):
    project.manifest["tasks"] = ["pick|0"]
    assert project.run().computed == 10
    project.manifest["tasks"] = [{"task": "pick|0", "metrics": [BITS]}]
    in_entry = project.run()
    project.manifest["tasks"], project.pick["metrics"] = ["pick|0"], [BITS]
    in_task = project.run()
    expected = by_hand(tiny_model, [(f"{n} and {n}?", f" {2 * n}") for n in range(10)])
    for finished in in_entry, in_task:
        assert finished.scores["pick|0"][BITS] == pytest.approx(expected, rel=1e-4)
        assert finished.computed == 0


@pytest.mark.parametrize(
    ("doc", "of_choices", "scored"),
    [
        (Doc("Answer:", ["Zürich"], 0), False, " Zürich"),
        (Doc("Answer:", [" 4"], 0), False, " 4"),
        (Doc("Answer:", [" ", "york"], [0, 1]), False, " york"),
        (Doc("def f():\n", ["    pass"], 0), False, "\n    pass"),
        (Doc("[BEGIN]", ["x"], 0, gold_prefix=""), False, "x"),
        (Doc("Pick.\nAnswer: ", ["A", "B"], 1, instruction="Pick.\n"), False, " B"),
        (Doc("", ["x"], 0, messages=[{"role": "user", "content": "Hi\n"}]), False, "\nx"),
        (Doc("It was ", ["Ann", "Bo"], 1), True, " Bo"),
        (Doc("答案是", ["猫", "狗"], [1]), True, "狗"),
    ],
)
def test_the_bytes_are_those_that_were_scored(doc, of_choices, scored):
    response = ModelResponse(logprobs=[-1.0, -2.0] if of_choices else [-2.0])
    item = gold_bits_per_byte(of_choices=of_choices).compute_sample(doc, response)[BITS]
    assert item == {"logprobs": -2.0, "weights": len(scored.encode())}


def test_a_yaml_task_without_a_gold_is_refused_in_plan(project):
    del project.say["gold"]
    project.say["metrics"] = [BITS]
    refused = project.run(command="plan")
    assert refused.code == 2 and f"{BITS} needs the key 'gold'" in refused.stderr


@pytest.fixture(scope="module")
def mirror(tmp_path_factory, shared):
    return build_mirror(tmp_path_factory.mktemp("mirror"), shared)


def load(mirror, name):
    settings = {"tasks": [{"task": name, "metrics": [BITS]}], "datasets_dir": str(mirror)}
    settings |= {"models": [{"model_args": "model_name=x"}]}
    return load_tasks(Manifest.parse(settings, "test"))[0]


@pytest.mark.parametrize("name", ["ifeval", "wikitext:103:document_level"])
def test_a_built_in_task_without_a_gold_text_is_refused(mirror, name):
    with pytest.raises(InputError, match=f"{BITS} scores the text of the right answer.*has none"):
        load(mirror, name)


@pytest.mark.parametrize(("chat", "space"), [(False, " "), (True, "")])
def test_only_the_gold_is_scored_as_a_shot_would_show_it(mirror, chat, space):
    task = load(mirror, "truthfulqa:gen")
    assert task.methods == [SamplingMethod.SCORED_GOLD]
    [[prompt]] = task.prompts(slice(1), SamplingMethod.SCORED_GOLD, Style(chat=chat))
    assert prompt.choices == [space + task.docs[0].choices[0]]


@pytest.mark.every_row
def test_every_other_built_in_task_has_it_on_every_row(mirror):
    for name, config in mirrored_tasks(mirror).items():
        if not name.startswith(("ifeval", "wikitext")):
            is_ranked = SamplingMethod.LOGPROBS in config.methods
            method = SamplingMethod.LOGPROBS if is_ranked else SamplingMethod.SCORED_GOLD
            assert load(mirror, name).methods == [method], name
