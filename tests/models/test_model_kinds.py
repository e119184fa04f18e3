"""Checkpoints and loaded models that are not a plain causal model in one file."""

import json

import fsspec
import peft
import pytest
import torch
import transformers

from lighteval_batch.backends.selection import encoder_for, load_backend
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import open_checkpoint
from lighteval_batch.models.loaded import TransformersModel
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Decoding, Request
from tests.support.plain_answers import answers_of, assert_same, plain_answer, tokens
from tests.support.tiny_models import (
    VOCABULARY,
    WRAPPERS,
    byte_tokenizer,
    random_model,
    random_wrapper,
    save_model,
    save_tekken,
)

ASKED = [[{"role": "user", "content": "Hi"}]]


def files_of(folder, **settings):
    config = TransformersModelConfig(
        model_name=str(folder), device="cpu", dtype="float32", **settings
    )
    return config, ModelFiles(config, str(folder / "cache"))


def assert_answers_as(model, folder):
    """Padded generations come before and after scores: some models keep their rows' positions."""
    requests = [Request(tokens(range(5, n)), decoding=Decoding(3)) for n in (9, 20)]
    requests += [Request(tokens(range(5, 30)), [tokens([7]), tokens([8, 9])])]
    requests += [Request(tokens(range(5, n)), decoding=Decoding(3)) for n in (7, 12, 13)]
    expected = [plain_answer(model, request) for request in requests]
    assert_same(answers_of(load_backend(*files_of(folder)), requests), expected)


def save_adapter(folder, base, vocabulary=VOCABULARY, **settings):
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    settings = {"target_modules": ["q_proj", "down_proj"], "init_lora_weights": False} | settings
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    model.save_pretrained(folder, save_embedding_layers=vocabulary != VOCABULARY)
    return model.eval()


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


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_model_that_also_reads_images_answers_text(tmp_path, kind):
    model = random_wrapper(kind)
    model.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    assert_answers_as(model, tmp_path)


def test_a_processors_template_is_found_and_given_blocks(tmp_path):
    template = (
        "{% for m in messages %}<{% for b in m.content %}{{ b.text }}{% endfor %}>{% endfor %}"
    )
    (save_model(tmp_path) / "chat_template.json").write_text(
        json.dumps({"chat_template": template})
    )
    assert encoder_for(*files_of(tmp_path)).render_chat(ASKED) == ["<Hi>"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_dora": True, "modules_to_save": ["lm_head"]}, {"vocabulary": VOCABULARY + 6}],
)
def test_an_adapter_runs_on_its_base_model(tmp_path, tiny_model, settings):
    assert_answers_as(save_adapter(tmp_path, tiny_model, **settings), tmp_path)


def test_an_adapter_beside_a_whole_model_is_applied_once(tmp_path):
    assert_answers_as(save_adapter(tmp_path, save_model(tmp_path)), tmp_path)


def test_an_adapter_is_identified_with_its_base_and_keeps_its_own_tokenizer(tmp_path):
    base, adapter = save_model(tmp_path / "base"), tmp_path / "adapter"
    pins = {files_of(base)[1].pins()}
    for change in [lambda: save_adapter(adapter, base)] * 2 + [lambda: save_model(base, seed=1)]:
        change()
        pins.add(files_of(adapter)[1].pins())
    assert len(pins) == 4
    byte_tokenizer(chat_template="own").save_pretrained(adapter)
    assert files_of(adapter)[1].tokenizer.chat_template == "own"


def test_a_sweep_of_adapters_runs(project, tiny_model):
    for step in 1, 2:
        save_adapter(project.folder / f"steps/{step}", tiny_model)
    project.model_args["model_name"] = "steps/*"
    project.manifest["tasks"] = ["pick|0"]
    assert len(project.run().models) == 2


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/gone"}, "is an adapter for /gone"),
        ({"num_virtual_tokens": 4}, "cannot be evaluated"),
        ({"target_modules": ["q_proj"]}, "does not fit its base model"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(tmp_path, tiny_model, change, told):
    save_adapter(tmp_path, tiny_model)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=told):
        load_backend(*files_of(tmp_path))


def test_a_tekken_file_alone_gives_a_start_token_and_special_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: False
    )
    random_model("mistral").save_pretrained(tmp_path)
    save_tekken(tmp_path)
    with pytest.raises(InputError, match="override_chat_template=false"):
        encoder_for(*files_of(tmp_path))
    [(plain, _)] = encoder_for(*files_of(tmp_path, override_chat_template=False)).generation(
        ["Hi"], 1
    )
    (tmp_path / "chat_template.jinja").write_text("<s>[INST]{{ messages[0].content }}[/INST]")
    encoder = encoder_for(*files_of(tmp_path))
    [(chat, _)] = encoder.generation(encoder.render_chat(ASKED), 1)
    assert plain.context.tolist() == [1, 86, 119] and chat.context.tolist() == [1, 3, 86, 119, 4]


def test_a_tokenizer_is_read_again_only_when_its_files_have_changed(tmp_path):
    save_model(tmp_path)
    first = files_of(tmp_path)[1].tokenizer
    assert files_of(tmp_path)[1].tokenizer is first
    (tmp_path / "chat_template.jinja").write_text("Another")
    assert files_of(tmp_path)[1].tokenizer.chat_template == "Another"
