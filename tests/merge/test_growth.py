"""The ways in which plan and merge save time and memory change nothing that they write."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

from lighteval_batch.models.tokenizing import _WORD_PATTERNS, BatchTokenizer
from lighteval_batch.plan import model_plan
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from tests.support.tiny_models import save_model

PIECES = ["a", "b", "a b", " ", "  ", "\n", "'", "'s", "12", ".", "e\u0301", "\u0301", "語", "<s>"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre.ByteLevel(add_prefix_space=False)
LLAMA, QWEN = (pre.Sequence([pre.Split(Regex(p), "isolated"), BYTES]) for p in _WORD_PATTERNS)


class Shouting(PreTrainedTokenizerFast):
    def _encode_plus(self, text, **options):
        return super()._encode_plus([own.upper() for own in text], **options)


def trained(
    split, normalizer=None, added="<s>", template="<s> $A <s>", kind=PreTrainedTokenizerFast
):
    rust = Tokenizer(models.BPE())
    rust.pre_tokenizer, rust.normalizer = split, normalizer
    corpus = [first + second for first in PIECES for second in PIECES]
    rust.train_from_iterator(
        corpus, trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False)
    )
    rust.add_tokens([added])
    rust.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 0)])
    rust.enable_truncation(3)
    rust.enable_padding()
    return kind(tokenizer_object=rust)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"split": GPT2, "added": AddedToken("'s", lstrip=True)}, True),
        ({"split": pre.Sequence([pre.Digits(), GPT2]), "template": "$A $A"}, True),
        ({"split": LLAMA}, True),
        ({"split": QWEN, "normalizer": normalizers.NFC()}, True),
        ({"split": GPT2, "added": "a b"}, False),
        ({"split": GPT2, "added": AddedToken("b", rstrip=True)}, False),
        ({"split": GPT2, "normalizer": normalizers.Strip()}, False),
        ({"split": GPT2, "kind": Shouting}, False),
        ({"split": BYTES}, False),
        ({"split": pre.Metaspace(prepend_scheme="first")}, False),
        ({"split": None}, False),
    ],
)
def test_ids_are_those_of_the_whole_text(settings, shares):
    tokenizer = trained(**settings)
    batched = BatchTokenizer(tokenizer)
    assert batched.shares_prefixes == shares

    @given(TEXTS, TEXTS, st.lists(TEXTS, min_size=1, max_size=4), st.booleans())
    def check(before, after, rests, special):
        texts = [f"{before}a {after}{rest}" for rest in rests]
        found = [ids.tolist() for ids in batched.encode(texts, special=special)]
        assert found == tokenizer(texts, add_special_tokens=special)["input_ids"]

    check()


def test_small_blocks_and_batches_give_the_same_outputs(project, monkeypatch):
    project.pick["metrics"] = ["acc", "em"]
    project.pick["max_new_tokens"] = 2
    whole = project.run()
    for name, value in {
        "plan.task_requests.SAMPLES_AT_ONCE": 3,
        "plan.task_requests.BLOCK_TOKENS": 1,
        "plan.model_plan.MIN_UNIT_COST": 20,
        "merge.answers.ANSWERS_AT_ONCE": 5,
        "results.details.ROWS_AT_ONCE": 4,
        "storage.spool.IN_MEMORY_BYTES": 1,
        "storage.spool.LIGHT_ROW_BYTES": 0,
        "storage.pieces.PIECE_BYTES": 100,
        "cache.store.PIECE_BYTES": 100,
        "merge.merger.BYTES_AT_ONCE": 3000,
        "merge.responses._MANY_TOKENS": 1,
    }.items():
        monkeypatch.setattr(f"lighteval_batch.{name}", value)
    cut = project.run(f"output_dir={project.folder}/cut")
    assert (cut.computed, cut.scores) == (0, whole.scores)
    assert cut.file["summary_general"] | {"cached_requests": 0} == whole.file["summary_general"]
    for task in "pick|2", "say|0":
        assert cut.details(task) == whole.details(task)
    attempt = Attempt.at(str(project.files("cut/runs/*/plan.json")[0].parent))
    units = [index for index, unit in enumerate(attempt.plan.units) if unit.task == "pick|2"]
    assert len(units) > len(UnitReader(attempt.run).blocks(units)) >= 4


def test_a_sweep_tokenizes_once_for_each_tokenizer_and_window(project, monkeypatch):
    for step in 1, 2:
        save_model(project.folder / f"ckpt/step-{step}", seed=step)
    save_model(project.folder / "ckpt/step-3", max_position_embeddings=24)
    project.manifest["models"] = [{"model_args": "model_name=ckpt/step-*,device=cpu"}]
    loaded, encoder_for = [], model_plan.encoder_for

    def counting(config, files):
        loaded.append(config.model_name[-1])
        return encoder_for(config, files)

    monkeypatch.setattr(model_plan, "encoder_for", counting)
    assert project.run(command="plan").code == 0
    save_model(project.folder / "ckpt/step-4", seed=4)
    assert project.run(command="plan").code == 0
    requests = [file.read_bytes() for file in project.files("outputs/runs/*/requests.parquet")]
    assert (loaded, len(requests), len(set(requests))) == (["1", "3"], 4, 2)
