"""The private names of torch and transformers that models/ reads. One that goes fails here."""

import pytest
import torch

from lighteval_batch.models import tokenizing
from tests.support.tiny_models import byte_tokenizer


@pytest.mark.parametrize("kind", ["forward", "forward_pre"])
def test_torch_lists_a_layers_hooks_where_a_loaded_model_looks(kind):
    layer = torch.nn.Identity()
    assert not getattr(layer, f"_{kind}_hooks")
    getattr(layer, f"register_{kind}_hook")(print)
    assert getattr(layer, f"_{kind}_hooks")


def test_a_tokenizer_without_one_of_its_methods_is_only_slower(monkeypatch):
    tokenizer, texts = byte_tokenizer(adds_bos=True), ["one two three", "one two four"]
    assert [name for name in tokenizing._ENCODING_METHODS if not hasattr(tokenizer, name)] == []
    quick = tokenizing.BatchTokenizer(tokenizer)
    monkeypatch.setattr(tokenizing, "_ENCODING_METHODS", (*tokenizing._ENCODING_METHODS, "_gone"))
    slow = tokenizing.BatchTokenizer(tokenizer)
    assert quick.shares_prefixes and not slow.shares_prefixes
    for batches in quick, slow:
        encoded = [ids.tolist() for ids in batches.encode(texts, special=True)]
        assert encoded == tokenizer(texts)["input_ids"]
