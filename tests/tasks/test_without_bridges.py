"""What the bridges need of the rest, and how their absence is told. No peer is installed here."""

import pytest

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.encoding import PromptEncoder
from lighteval_batch.requests import Decoding
from lighteval_batch.results.groups import weights_in_groups
from lighteval_batch.results.schema import TaskConfig
from tests.support.tiny_models import BOS, EOS, byte_tokenizer

CONFIG = ModelConfig(model_name="none")


@pytest.mark.parametrize(
    ("keys", "extra"),
    [
        ({"tasks": "lighteval/gsm8k|5"}, "lighteval"),
        ({"tasks": "lm_eval/mmlu|5"}, "lm-eval"),
        ({"custom_tasks": "theirs.py"}, "lighteval"),
    ],
)
def test_a_missing_extra_is_named(project, keys, extra):
    project.write("theirs.py", "from lighteval.tasks.requests import Doc")
    project.manifest |= keys
    finished = project.run(command="plan")
    assert finished.code == 2 and f"lighteval-batch[{extra}]" in finished.stderr


def test_lm_evals_yaml_and_scripts_may_lie_beside_other_tasks(project):
    project.write("theirs.yaml", "task: theirs\ndoc_to_text: !function utils.text")
    project.write("generate.py", "raise RuntimeError")
    project.manifest["custom_tasks"] = "."
    assert project.run(command="plan").code == 0


@pytest.mark.parametrize(
    ("prompt", "context", "continuations"),
    [
        ("Answer:", ["Answer", ":"], [["t"], [" 12"]]),
        ("It is a ", ["It", " is", " a"], [[" t"], [" ", " 12"]]),
        ("It is a ca", ["It", " is", " a", " ca"], [["t"], [" 12"]]),  # " cat" spans the join
        ("x", ["x"], [["t"], [" 12"]]),  # and so does "xt"
    ],
)
def test_joint_tokens_are_the_whole_texts_unless_one_spans_the_join(prompt, context, continuations):
    from transformers import AutoTokenizer

    tokenizer, choices = AutoTokenizer.from_pretrained("openai-community/gpt2"), ["t", " 12"]
    [[request]] = PromptEncoder(tokenizer, 64, CONFIG).scoring([prompt], [choices], joint=True)
    pieces = [
        [tokenizer.decode([token]) for token in tokens]
        for tokens in (request.context, *request.continuations)
    ]
    assert pieces == [context, *continuations]


def test_a_stop_that_is_a_special_token_ends_the_generation():
    tokenizer = byte_tokenizer()
    rules, tokens = (
        StopRules(tokenizer, {EOS}, CONFIG),
        [*tokenizer.encode("a"), BOS, *tokenizer.encode("b")],
    )
    stopped, whole = (
        rules.replay(tokens, Decoding(9, stop=s), ended=False) for s in [("<s>",), ()]
    )
    assert (stopped.text, stopped.finish_reason, whole.text) == ("a", "stop", "ab")


def test_a_task_weighs_as_its_group_says():
    groups, plain = {"g|0": {"acc": True, "f1": False}}, TaskConfig(metrics=[])
    listed = TaskConfig(metrics=[], groups=groups, effective_num_docs=7)
    weights = weights_in_groups({"a::x|0": listed, "b:x|0": plain, "b:y|0": plain, "c|0": plain})
    assert [weights("a::x|0", metric).get("g|0") for metric in ("acc", "f1", "em")] == [7, 1, None]
    assert weights("b:x|0", "acc") == {"b:_average|0": 1, "all": 1}
    assert weights("c|0", "acc") == {"all": 1}
