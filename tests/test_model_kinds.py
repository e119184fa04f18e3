"""Checkpoints and loaded models that are not a plain causal model in one file."""

import json

import fsspec
import pytest
import torch
import transformers

from lighteval_batch.backends.checkpoints import open_checkpoint
from lighteval_batch.backends.loaded import TransformersModel
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import InputError
from tests.tiny_models import VOCABULARY, byte_tokenizer, random_model


def test_a_masked_language_model_is_refused(project):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.RobertaConfig(vocab_size=VOCABULARY, num_attention_heads=1, **sizes)
    transformers.RobertaForMaskedLM(config).save_pretrained(project.folder / "masked")
    byte_tokenizer().save_pretrained(project.folder / "masked")
    refused = project.run(f"models.0.model_args.model_name={project.folder / 'masked'}")
    assert refused.code == 2 and "RobertaForMaskedLM" in refused.stderr


def test_a_wrapper_that_may_change_the_logits_is_refused():
    class Tempered(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = random_model("llama")

        def forward(self, tokens):
            return self.inner(tokens).logits / 2

    model = TransformersModel(Tempered(), TransformersModelConfig(model_name="tiny"))
    with pytest.raises(InputError, match="Tempered may change the logits"), model.offered():
        pass


def test_every_file_of_an_index_is_fetched(tmp_path):
    index = {"weight_map": {"a": "model-1.safetensors", "b": "mtp.safetensors"}}
    files = dict.fromkeys([*index["weight_map"].values(), "consolidated.safetensors"], b"")
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}": data for name, data in files.items()})
    checkpoint = open_checkpoint(url, "main", None, str(tmp_path))
    fetched = {file.name for file in checkpoint.local_folder(weights=True).iterdir()}
    assert fetched == files.keys() - {"consolidated.safetensors"}
