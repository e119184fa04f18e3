"""Tiny random models, and a tokenizer for them, made without a download."""

import base64
import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

BOS, EOS = 0, 1
VOCABULARY = 258
WINDOW = 512

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}
_LLAMA_LIKE = {"intermediate_size": 48, "max_position_embeddings": WINDOW}
_GROUPED = _LLAMA_LIKE | {"num_key_value_heads": 2}
_MIXED_LAYERS = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 128,
}
ARCHITECTURES = {
    "bloom": {},
    "cohere": _GROUPED | {"logit_scale": 1.0},
    "gemma": _GROUPED | {"head_dim": 16},
    "gemma2": _GROUPED | _MIXED_LAYERS | {"head_dim": 16, "attn_logit_softcapping": 0.5},
    "gemma3_text": _GROUPED | _MIXED_LAYERS | {"head_dim": 16},
    "gpt2": {"n_positions": WINDOW, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": _LLAMA_LIKE,
    "granite": _GROUPED | {"attention_multiplier": 0.3, "logits_scaling": 0.5},
    "gpt_oss": _GROUPED | _MIXED_LAYERS | {"head_dim": 16, "num_local_experts": 4},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "llama": _GROUPED,
    "mamba": {"state_size": 4},
    "mistral": _GROUPED | {"sliding_window": 9},
    "mixtral": _GROUPED | {"sliding_window": 9, "num_local_experts": 4},
    "olmo": _GROUPED,
    "olmo2": _GROUPED,
    "olmo3": _GROUPED | _MIXED_LAYERS,
    "olmoe": _GROUPED | _EXPERTS,
    "phi": _GROUPED,
    "phi3": _GROUPED | {"sliding_window": 9},
    "phi3+longrope": _GROUPED
    | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 128},
    "qwen2": _GROUPED | _MIXED_LAYERS | {"use_sliding_window": True},
    "qwen3": _GROUPED | _MIXED_LAYERS | {"use_sliding_window": True, "head_dim": 16},
    "qwen3_moe": _GROUPED | _EXPERTS | {"moe_intermediate_size": 16},
    "smollm3": _GROUPED | _MIXED_LAYERS | {"use_sliding_window": True, "no_rope_layers": [1, 0]},
    "starcoder2": _GROUPED | {"sliding_window": 9},
}
_TOWER = {"hidden_size": 16, "intermediate_size": 16}
_THREE_AXES = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
# Models that also read images: the settings of their text part, and of their tower.
WRAPPERS = {
    "mistral3": (
        {"model_type": "mistral"},
        _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 16},
    ),
    "qwen3_vl": (
        {"rope_parameters": _THREE_AXES},
        _TOWER
        | {"depth": 1, "num_heads": 1, "out_hidden_size": 32, "deepstack_visual_indexes": []},
    ),
}


def byte_tokenizer(*, adds_bos=False, chat_template=None):
    """One token a byte, after the start and end tokens."""
    symbols = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", BOS)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    )


def random_model(architecture, seed=0, **settings):
    """With eager attention, the model's own definition, which is what tests compare with."""
    settings = _COMMON | ARCHITECTURES[architecture] | settings
    config = transformers.AutoConfig.for_model(architecture.partition("+")[0], **settings)
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def random_wrapper(kind, **settings):
    text, tower = WRAPPERS[kind]
    text = _COMMON | _GROUPED | {"head_dim": 32} | text | settings
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=dict(tower))
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def save_tekken(folder):
    """Mistral's tokenizer file: 14 special tokens, and then one token a byte."""
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "<pad>", "[PREFIX]"]
    special += ["[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]"]
    special += ["[MIDDLE]", "[SUFFIX]"]
    sizes = {"default_vocab_size": 256 + len(special), "default_num_special_tokens": len(special)}
    tekken = {
        "config": sizes | {"pattern": r"\s+|\S+", "num_vocab_tokens": 256, "version": "v3"},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
            for n in range(256)
        ],
        "special_tokens": [
            {"rank": n, "token_str": text, "is_control": True} for n, text in enumerate(special)
        ],
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))


def save_model(folder, architecture="llama", seed=0, tokenizer=None, **settings):
    random_model(architecture, seed, **settings).save_pretrained(folder)
    (tokenizer or byte_tokenizer()).save_pretrained(folder)
    return folder
